import io
import json
import zipfile
import zlib
from datetime import datetime
from operator import gt, le

import pytest
from PIL import Image

from tests.drawing import draw, encode
from tests.rounding import same
from tests.servers import wait_until
from tests.service.helpers import (
    ALWAYS_LOCAL,
    add,
    classify,
    create,
    files,
    ids,
    keys_of,
    metric,
    names,
    ok,
    png,
    refused,
)


def encoded(client):
    return metric(client, "fewsight_images_encoded_total")


def test_an_episode_is_read_back_as_it_was_created(client):
    parts = files(["ring"], [0]) + files(["cross"], range(3)) + files(["ring"], [1])
    response = client.post("/episodes?name=Shapes&method=ipn", files=parts)
    episode = ok(response, 201)
    assert ok(client.get(response.headers["location"])) == episode | {"added": None}
    assert set(episode["added"]) == set(ids(episode).values())
    assert list(names(episode).items()) == [
        ("ring", ["ring0.png", "ring1.png"]),
        ("cross", ["cross0.png", "cross1.png", "cross2.png"]),
    ]
    expected = {"name": "Shapes", "method": "ipn", "version": 1, "class_count": 2, "image_count": 5}
    assert expected.items() <= episode.items()
    assert episode["model"] == ok(client.get("/model"))["fingerprint"]
    for group in episode["classes"]:
        assert sum(image["weight"] for image in group["support"]) == pytest.approx(1, abs=1e-5)


def test_deleting_leaves_nothing_behind(client, valkey):
    path = create(client)
    classify(client, path)
    assert client.delete(path).status_code == 204
    assert keys_of(valkey, path) == []
    assert path.rpartition("/")[2].encode() not in valkey.client.hkeys("fewsight:{default}:usage")
    for response in (client.get(path), client.delete(path), client.post(f"{path}/classify", files=files())):
        refused(response, 404, "episode_not_found")


def test_put_creates_then_replaces_and_embeds_only_what_is_new(client, valkey):
    first = ok(client.put("/episodes/stable?name=one&ttl_seconds=1000", files=files()), 201)
    before = encoded(client)
    second = ok(client.put("/episodes/stable", files=files(["cross", "ring"])))
    assert encoded(client) - before == 2
    assert ids(second)["cross0.png"] == ids(first)["cross0.png"]
    assert (list(names(second)), second["version"], second["name"]) == (["cross", "ring"], 2, None)
    assert [valkey.client.ttl(key) for key in keys_of(valkey, "/stable")] == [-1] * 7  # the past's two stay
    refused(client.put("/episodes/stable", files=[("a", ("a.png", b"?"))]), 422, "unreadable_images")
    assert ok(client.get("/episodes/stable")) == second | {"added": None}


def test_an_id_that_could_not_be_chosen_is_refused(client):
    for id_ in ("a}b", "a%0A", "x" * 65):
        refused(client.put(f"/episodes/{id_}", files=files()), 422, "invalid_parameter")
        refused(client.get(f"/episodes/{id_}"), 404, "episode_not_found")


def test_adding_an_image_embeds_that_image_only_and_corrects_an_answer(client):
    path, query = create(client), files(["grid"], [0])
    before = encoded(client)
    episode = ok(client.post(f"{path}/support", files=query))
    assert (encoded(client) - before, episode["version"], episode["class_count"]) == (1, 2, 3)
    assert classify(client, path, query)[0]["label"] == "grid"

    again = ok(client.post(f"{path}/support", files=query))
    assert (again["version"], again["warnings"][0]["code"]) == (2, "duplicate_image")


def test_replace_swaps_the_classes_sent_and_keeps_their_place(client):
    episode = ok(client.post(f"{create(client)}/support?replace=true", files=files(["circle"], [5])))
    assert list(names(episode).items()) == [
        ("circle", ["circle5.png"]),
        ("cross", ["cross0.png", "cross1.png"]),
    ]


def test_relabelling_keeps_the_id_and_removing_takes_the_picture_too(client):
    path = create(client)
    image_id = ids(ok(client.get(path)))["circle0.png"]
    image = f"{path}/support/{image_id}"
    episode = ok(client.patch(image, json={"label": "cross"}))
    assert (names(episode)["cross"][-1], ids(episode)["circle0.png"]) == ("circle0.png", image_id)
    assert image_id not in ids(ok(client.delete(image))).values()
    for response in (client.get(image), client.delete(image), client.patch(image, json={"label": "x"})):
        refused(response, 404, "image_not_found")


def test_an_emptied_episode_survives_but_cannot_classify(client):
    path = create(client, files(["ring"]))
    refused(client.delete(f"{path}/support?label=Ring"), 404, "class_not_found")
    assert ok(client.delete(f"{path}/support?label=ring"))["classes"] == []
    refused(client.post(f"{path}/classify", files=files()), 409, "empty_episode")
    assert ok(client.get(f"{path}/report")) == {"accuracy": None, "classes": [], "confusions": []}
    ok(add(client, path, "new", 1))
    assert classify(client, path)[0]["label"] == "new"


def test_patch_changes_only_what_it_names(client):
    path = create(client, name="old", ttl_seconds=1000)
    before, fits = ok(client.get(path)), metric(client, "fewsight_step_duration_seconds_count", step="fit")
    assert ok(client.patch(path, json={"method": "ipn"})) == same(before | {"method": "ipn", "version": 2})
    assert ok(client.post(f"{path}/classify", files=files()))["method"] == "ipn"
    assert metric(client, "fewsight_step_duration_seconds_count", step="fit") == fits
    cleared = ok(client.patch(path, json={"name": None, "ttl_seconds": None}))
    assert (cleared["name"], cleared["expires_at"], cleared["method"]) == (None, None, "ipn")
    refused(client.patch(path, json={"method": None}), 422, "invalid_body")
    refused(client.patch(path, data={"name": "x"}), 415, "unsupported_media_type")


def test_a_rename_onto_an_existing_label_needs_merge(client):
    path, rename = create(client), {"rename_classes": {"circle": "cross"}, "name": "merged"}
    refused(client.patch(path, json=rename), 409, "class_exists")
    assert ok(client.get(path))["name"] is None
    assert list(names(ok(client.patch(path, json=rename | {"merge": True})))) == ["cross"]
    assert classify(client, path, unknown_below=0)[0]["scores"] == [{"label": "cross", "probability": 1}]


def test_the_stored_picture_is_reduced_upright_and_without_metadata(client):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "the photographer"
    photo = encode(draw("ring").resize((1600, 800)), "JPEG", exif=exif)
    path = create(client, [("a", ("a.jpg", photo))])
    response = client.get(f"{path}/support/{ids(ok(client.get(path)))['a.jpg']}")
    assert response.headers["content-type"] == "image/jpeg"
    assert b"photographer" not in response.content
    with Image.open(io.BytesIO(response.content)) as picture:
        assert picture.width < picture.height < 800


def test_an_export_imports_to_the_same_classes_images_and_answers(client):
    # Two files with one picture: they differ only in metadata, which the stored copies lack.
    twins = [("con", (f"{n}.png", encode(draw("ring"), dpi=(n, n), icc_profile=b"%d" % n))) for n in (1, 2)]
    labels = ["AC/DC", "..", "Cat", "cat", "寿司"]
    parts = twins + [(label, ("a.png", png("dots", seed, 300))) for seed, label in enumerate(labels)]
    path = create(client, parts)
    export = client.get(f"{path}/export")
    assert zipfile.ZipFile(io.BytesIO(export.content)).testzip() is None

    response = client.post("/episodes", content=export.content)
    copy = response.headers["location"]
    assert list(names(ok(response, 201)).items()) == list(names(ok(client.get(path))).items())
    assert client.get(f"{copy}/export").content == export.content
    first, second = (classify(client, each, parts, tau0=ALWAYS_LOCAL) for each in (path, copy))
    assert [answer["scores"] for answer in first] == same([answer["scores"] for answer in second])


def test_the_report_has_no_accuracy_for_a_class_of_one(client):
    report = ok(client.get(create(client, files(seeds=range(3)) + files(["ring"], [0])) + "/report"))
    assert [(group["label"], group["images"]) for group in report["classes"]] == [
        ("circle", 3),
        ("cross", 3),
        ("ring", 1),
    ]
    assert report["classes"][2]["accuracy"] is None
    assert report["accuracy"] == pytest.approx(1 - sum(item["count"] for item in report["confusions"]) / 6)


def test_all_of_an_episodes_keys_expire_together(client, valkey):
    path = create(client)
    expires_at = ok(client.patch(path, json={"ttl_seconds": 1000}))["expires_at"]
    ok(add(client, path, "later", 1))
    moments = [valkey.client.pexpiretime(key) for key in keys_of(valkey, path)]
    assert moments == moments[:1] * 6
    assert moments[0] // 1000 == datetime.fromisoformat(expires_at).timestamp()

    ok(client.patch(path, json={"ttl_seconds": 1}))
    wait_until(lambda: client.get(path).status_code == 404)
    refused(client.post(f"{path}/classify", files=files()), 404, "episode_not_found")
    assert keys_of(valkey, path) == []
    assert path.rpartition("/")[2] not in client.get("/episodes").text


@pytest.mark.parametrize("expires", [False, True])
def test_an_episode_that_is_gone_leaves_the_replicas_memory(client, expires):
    def cached():
        return [metric(client, "fewsight_cache_bytes", cache=name) for name in ("state", "patches", "truth")]

    before, path = cached(), create(client)
    ok(add(client, path, "later", 1))
    for version in (1, 2):
        classify(client, path, version=version, tau0=ALWAYS_LOCAL, effort="full")
    assert all(map(gt, cached(), before))
    (client.patch(path, json={"ttl_seconds": 1}) if expires else client.delete(path)).raise_for_status()
    wait_until(lambda: all(map(le, cached(), before)))


def test_pages_list_each_episode_once_newest_first(client):
    made = [create(client).rpartition("/")[2] for _ in range(5)]
    first = ok(client.get("/episodes?limit=2"))
    assert "classes" not in first["episodes"][0]
    create(client)
    client.delete(f"/episodes/{made.pop(2)}")
    listed, page = [], first
    while True:
        listed += [episode["id"] for episode in page["episodes"]]
        if not page["next_cursor"]:
            break
        page = ok(client.get("/episodes", params={"limit": 3, "cursor": page["next_cursor"]}))
    assert listed[:4] == made[::-1]
    assert len(set(listed)) == len(listed)


def test_an_image_that_the_store_lost_is_named_and_can_be_removed(client, valkey):
    path = create(client)
    lost = ids(ok(client.get(path)))["cross0.png"]
    valkey.client.delete(*(key for key in keys_of(valkey, path) if key.endswith(lost.encode())))
    for response in (add(client, path, "x", 1), client.get(f"{path}/export")):
        assert lost in refused(response, 409, "episode_damaged")["detail"]
    assert ok(client.delete(f"{path}/support/{lost}"))["image_count"] == 3


def test_stored_fields_that_a_later_release_adds_are_ignored(client, valkey):
    path = create(client)
    before, key = ok(client.get(path)), min(keys_of(valkey, path))
    header = json.loads(valkey.client.hget(key, "head"))
    manifest, *rest = json.loads(
        zlib.decompress(valkey.client.hget(key, f"support-{header['labels_revision']}"))
    )
    manifest = [
        [label, [[*image[:4], {"later": 1}, 2] for image in images], {}] for label, images in manifest
    ]
    header |= {"later": 1, "labels_revision": "0" * 24}  # another revision, so that the manifest is read
    support = zlib.compress(json.dumps([manifest, *rest, "later"]).encode())
    valkey.client.hset(
        key, mapping={"head": json.dumps(header), f"support-{header['labels_revision']}": support}
    )
    assert ok(client.get(path)) == before


def test_an_episode_of_a_newer_format_is_left_alone(client, valkey):
    valkey.client.hset("fewsight:{default/future}", "head", '{"format": 99}')
    refused(client.put("/episodes/future", files=files()), 409, "newer_format")
    assert valkey.client.delete("fewsight:{default/future}") == 1
