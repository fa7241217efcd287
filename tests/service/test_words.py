"""Descriptions over HTTP. `real` has a text encoder, and `service`, on the same Redis, has none."""

import base64
import subprocess

import pytest

from fewsight_client import ApiError, Client
from tests.drawing import write_classes
from tests.servers import Service
from tests.service.helpers import (
    add,
    assert_same_answers,
    classify,
    create,
    files,
    ids,
    ok,
    png,
    refused,
)

SHAPES = {"a": "a black circle", "b": "a black triangle", "c": "horizontal stripes"}
QUERIES = files(("circle", "triangle", "stripes"), [99])


@pytest.fixture
def http(real):
    return real.client


def from_words(http, descriptions=SHAPES, **params):
    return http.post("/episodes", json={"descriptions": descriptions}, params=params).headers["location"]


def create_empty(http):
    return http.post("/episodes?empty=true").headers["location"]


def describe(http, path, label, description):
    return http.patch(f"{path}/classes", params={"label": label}, json={"description": description})


def classes(episode):
    assert episode["class_count"] == len(episode["classes"])
    return {group["label"]: (group["description"], len(group["support"])) for group in episode["classes"]}


def labels(http, path, **params):
    return [answer["label"] for answer in classify(http, path, QUERIES, **params)]


def test_an_episode_of_words_alone_classifies_and_is_measured(http):
    path = create_empty(http)
    for label, description in SHAPES.items():
        episode = ok(describe(http, path, label, description))
    assert classes(episode) == {label: (text, 0) for label, text in SHAPES.items()}
    assert sum(episode["views"].values()) == pytest.approx(1, abs=0.01)
    answers = classify(http, path, QUERIES, keep="all", regions=True)
    assert [(each["label"], each["evidence"]) for each in answers] == [(label, []) for label in SHAPES]
    assert all(each["encoders"] for each in answers)
    assert sorted(image["label"] for image in ok(http.get(f"{path}/pool"))["images"]) == list(SHAPES)
    assert ok(http.get(f"{path}/support?label=a"))["images"] == []
    assert [row["images"] for row in ok(http.get(f"{path}/report"))["classes"]] == [0, 0, 0]

    ok(
        http.post(
            f"{path}/holdout", files=[("a", ("1.png", png("circle", 5))), ("b", ("2.png", png("triangle")))]
        )
    )
    ok(http.patch(path, json={"rename_classes": {"a": "disc"}}))
    evaluation = ok(http.get(f"{path}/evaluation"))
    assert evaluation["accuracy"] == 1
    assert {row["label"] for row in evaluation["classes"] if row["images"]} == {"disc", "b"}


@pytest.mark.parametrize("method", ["icrl", "ipn"])
@pytest.mark.parametrize(
    "params", [{}, {"tau0": 1e9}, {"use_pool": True}, {"effort": "full", "regions": True}]
)
def test_a_class_of_words_competes_beside_classes_of_images(http, method, params):
    path = create(http, files(("circle", "triangle"), range(3)), method=method, words=True)
    ok(describe(http, path, "stripes", SHAPES["c"]))
    ok(http.post(f"{path}/pool", files=files(("circle", "stripes"), [7])))
    assert labels(http, path, **params) == ["circle", "triangle", "stripes"]


def test_names_alone_are_one_change_and_go_when_words_are_turned_off(http):
    path, names = create_empty(http), dict.fromkeys(["black_circle", "black-triangle", "stripes"])
    assert (
        "`words`" in refused(http.patch(path, json={"descriptions": names}), 422, "class_not_found")["detail"]
    )
    assert ok(http.patch(path, json={"descriptions": names, "words": True}))["version"] == 2
    assert labels(http, path) == list(names)
    ok(describe(http, path, "stripes", "lines"))
    episode = ok(http.patch(path, json={"words": False}))
    assert classes(episode) == {"stripes": ("lines", 0)}
    (notice,) = (each for each in episode["warnings"] if each["code"] == "classes_removed")
    assert "black_circle, black-triangle" in notice["message"]
    assert classes(ok(describe(http, path, "stripes", " \n"))) == {}
    refused(http.post(f"{path}/classify", files=QUERIES), 409, "empty_episode")


def test_a_tag_holds_words_still_and_a_restore_brings_them_back(http):
    path = from_words(http)
    ok(http.put(f"{path}/tags/live", json={"version": 1}))
    ok(http.patch(path, json={"descriptions": {"a": SHAPES["b"], "b": SHAPES["a"]}}))
    assert (labels(http, path), labels(http, path, version="live")) == (list("bac"), list("abc"))
    assert ok(describe(http, path, "c", SHAPES["c"]))["version"] == 2
    ok(http.post(f"{path}/versions/live/restore"))
    assert labels(http, path) == list("abc")


def test_words_follow_their_class(http):
    path = create(http, files(("circle", "cross"), [0]))
    ok(http.patch(f"{path}/classes?label=ring", json={"description": "a ring", "metadata": {"id": 1}}))
    image = ids(ok(describe(http, path, "circle", "a disc")))["circle0.png"]
    assert classes(ok(http.delete(f"{path}/support/{image}")))["circle"] == ("a disc", 0)
    assert classes(ok(add(http, path, "circle", 1)))["circle"] == ("a disc", 1)
    refused(http.patch(path, json={"rename_classes": {"cross": "ring"}}), 409, "class_exists")
    episode = ok(http.patch(path, json={"rename_classes": {"ring": "cross"}, "merge": True}))
    assert classes(episode) == {"cross": ("a ring", 1), "circle": ("a disc", 1)}
    assert episode["classes"][0]["metadata"] == {"id": 1}
    assert classes(ok(http.delete(f"{path}/support?label=cross&retire=true"))) == {"circle": ("a disc", 1)}
    ok(describe(http, path, "ring", "a ring"))
    assert classes(ok(http.put(path, files=files(["circle"])))) == {"circle": ("a disc", 2)}
    assert classes(ok(http.delete(f"{path}/support?label=circle"))) == {}


@pytest.mark.parametrize("images", [0, 1])
def test_an_export_gives_the_same_classes_and_answers(http, images):
    path = from_words(http, SHAPES | {"ring": None}, words=True)
    ok(http.patch(f"{path}/classes?label=c", json={"metadata": {"id": 3}}))
    for seed in range(images):
        ok(add(http, path, "dots", seed))
    copy = ok(http.post("/episodes", content=http.get(f"{path}/export").content), 201)
    original = ok(http.get(path))
    assert (copy["classes"], copy["words"]) == (original["classes"], True)
    assert_same_answers(classify(http, f"/episodes/{copy['id']}", QUERIES), classify(http, path, QUERIES))


def test_a_new_episode_takes_descriptions_beside_its_images(http):
    image = {"label": "a", "data": base64.b64encode(png("circle")).decode()}
    body = {"images": [image], "descriptions": {"a": "a disc", "b": "a cross"}}
    assert classes(ok(http.post("/episodes", json=body), 201)) == {"a": ("a disc", 1), "b": ("a cross", 0)}
    refused(http.post("/episodes?empty=true", json=body), 422, "invalid_parameter")
    refused(http.post("/episodes", json={"descriptions": {}}), 422, "no_images")
    key = {"Idempotency-Key": "words"}
    ok(http.post("/episodes?empty=true", json={"descriptions": SHAPES}, headers=key), 201)
    other = http.post("/episodes?empty=true", json={"descriptions": {"a": "else"}}, headers=key)
    refused(other, 422, "idempotency_key_reused")


def test_bad_words_change_nothing(http):
    path = from_words(http)
    assert "300" in refused(describe(http, path, "a", "x" * 301), 422, "invalid_description")["detail"]
    refused(describe(http, path, "a", 7), 422, "invalid_body")
    refused(describe(http, path, "x" * 201, "long"), 422, "invalid_label")
    refused(describe(http, path, "new", None), 422, "class_not_found")
    refused(http.patch(f"{path}/classes?label=a", json={}), 422, "invalid_body")
    refused(http.patch(f"{path}/classes?label=new", json={"metadata": {}}), 404, "class_not_found")
    refused(http.patch(path, json={"descriptions": {"d": "fine", "": "none"}}), 422, "invalid_label")
    many = {str(number): "a thing" for number in range(1998)}
    refused(http.patch(path, json={"descriptions": many}), 413, "too_many_classes")
    refused(http.patch(path, json={"normal": "a"}), 409, "words_with_normal")
    refused(http.post("/episodes?normal=circle&words=true", files=files()), 409, "words_with_normal")
    assert ok(http.get(path))["version"] == 1


def test_descriptions_count_in_the_quota(tmp_path, valkey):
    with Service(tmp_path, redis_url=valkey.url, api_keys="wordy:secret", quota_bytes=100_000) as service:
        service.client.headers["Authorization"] = "Bearer secret"
        many = {str(number): "x" * 300 for number in range(400)}
        refused(service.client.post("/episodes", json={"descriptions": many}), 413, "quota_exceeded")


def test_a_checkpoint_without_a_text_encoder_refuses_words(client):
    path = create(client)
    for response in (
        client.post("/episodes?words=true", files=files()),
        client.post("/episodes", json={"descriptions": SHAPES}),
        client.patch(path, json={"words": True}),
        describe(client, path, "circle", "a disc"),
    ):
        assert "`default`" in refused(response, 409, "words_unavailable")["detail"]
    assert ok(describe(client, path, "circle", None))["version"] == 1


def test_there_an_episode_with_words_does_not_answer_until_it_is_mended(http, client):
    path = create(http, words=True)
    ok(http.patch(path, json={"descriptions": {"circle": "a disc", "ring": "a ring"}}))
    ok(client.post(f"{path}/pool", files=QUERIES))
    refused(client.post(f"{path}/classify", files=QUERIES), 409, "words_unavailable")
    episode = ok(client.get(path))
    assert classes(episode) == {"circle": ("a disc", 2), "cross": (None, 2), "ring": ("a ring", 0)}
    assert (episode["views"], episode["warnings"][-1]["code"]) == ({}, "words_unavailable")
    assert [image["label"] for image in ok(client.get(f"{path}/pool"))["images"]] == [None] * 3
    assert client.get(f"{path}/export").content == http.get(f"{path}/export").content

    for patch in ({"words": False}, {"descriptions": {"ring": None}}):
        ok(client.patch(path, json=patch))
        refused(client.post(f"{path}/classify", files=QUERIES), 409, "words_unavailable")
    ok(describe(client, path, "circle", None))
    assert len(classify(client, path)) == 2
    refused(client.post(f"{path}/versions/1/restore"), 409, "words_unavailable")


def test_the_client_describes_classes(real):
    with Client(real.url) as api:
        episode = api.create(descriptions={1: SHAPES["a"]})
        episode.describe("stripes", SHAPES["c"])
        info = episode.update(words=True, descriptions={"triangle": None})
        assert [group.description for group in info.classes] == [SHAPES["a"], SHAPES["c"], None]
        assert info.words
        assert info.views
        answer = episode.classify(png("triangle"))
        assert (answer.label, bool(answer.encoders)) == ("triangle", True)
        with pytest.raises(ApiError, match="the limit is 300"):
            episode.describe("stripes", "x" * 301)


def test_the_client_sends_images_and_descriptions_as_one_version(real, tmp_path):
    folder, descriptions = (
        write_classes(tmp_path / "set", ["circle"], 1),
        {"circle": "a disc", "ring": "a ring"},
    )
    with Client(real.url) as api:
        api.create(folder).export(tmp_path / "set.zip")
        for images in (folder, tmp_path / "set.zip", {"circle": [png("circle")]}):
            episode = api.create(images, descriptions=descriptions)
            info = api.create(images, id=episode.id, descriptions=descriptions).info()
            assert classes(info.model_dump()) == {"circle": ("a disc", 1), "ring": ("a ring", 0)}
            assert info.version == 1


def test_push_describes_classes_with_a_support_or_without(real, tmp_path):
    def push(*arguments):
        command = [real.command[0], "push", *arguments, "--episode", "worded", "--url", real.url]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "version 1: 2 classes, 0 images" in push(
        "--words", "--describe", "ring", "--describe", "dots=spots"
    )
    folder = write_classes(tmp_path / "set", ["dots"], 1)
    assert "version 2: 2 classes, 1 images" in push(folder, "--describe", "grid=a grid")
    assert classes(ok(real.client.get("/episodes/worded"))) == {"dots": ("spots", 1), "grid": ("a grid", 0)}
