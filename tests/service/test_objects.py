"""Objects, `box` and `crop` over HTTP and through the client. What is found is tested in the core."""

import json
import zipfile
from base64 import b64encode
from dataclasses import asdict

import pytest

from fewsight import Classifier
from fewsight_client import ApiError, Client, Example
from tests import data_sets as sets
from tests.frames import frame
from tests.rounding import close
from tests.service.helpers import classify, create, files, ids, keys_of, ok, refused
from tests.service.test_data_sets import write
from tests.service.test_staging import stage

LEFT, RIGHT = [0.0, 0.1, 0.4, 0.6], [0.5, 0.3, 0.9, 0.9]
QUERY = [("query", ("query.jpg", frame("query").image))]


def marked(*labels):
    return [{"label": label, "box": box} for label, box in zip(labels, (LEFT, RIGHT), strict=False)]


def body(**frames):
    images = [
        {"name": name, "data": b64encode(frame(name).image).decode(), "objects": objects}
        for name, objects in frames.items()
    ]
    return {"images": images}


def support_of(episode):
    return {each["label"]: [(e["name"], e["box"]) for e in each["support"]] for each in episode["classes"]}


def labels_in(frames):
    return {each["name"]: [e["label"] for e in each["objects"]] for each in frames}


@pytest.fixture
def path(client):
    sent = body(one=marked("nut", "gear"), two=marked("gear"), bare=[])
    return "/episodes/" + ok(client.post("/episodes", json=sent), 201)["id"]


@pytest.fixture
def api(service):
    with Client(service.url, on_warning=lambda notice: None) as client:
        yield client


def test_it_answers_and_measures_as_the_library_does_and_so_does_its_export(client, path, tiny, tmp_path):
    ok(client.patch(f"{path}/classes", params={"label": "gear"}, json={"metadata": {"bin": 4}}))
    episode = ok(client.post(f"{path}/holdout", json=body(held=marked("gear", "nut"), one=marked("nut"))))
    assert (episode["task"], episode["image_count"], episode["class_count"]) == ("objects", 3, 2)
    assert support_of(episode) == {"nut": [("one", LEFT)], "gear": [("one", RIGHT), ("two", LEFT)]}
    assert labels_in(episode["frames"]) == {"one": ["nut", "gear"], "two": ["gear"], "bare": []}

    (tmp_path / "export.zip").write_bytes(export := client.get(f"{path}/export").content)
    classifier = Classifier.load(tmp_path / "export.zip", checkpoint=tiny)
    (answer,) = classify(client, path, QUERY, min_score=0, box="0,0,0.8,1")
    expected = classifier.classify(frame("query").image, min_score=0, box=(0, 0, 0.8, 1))
    fields = ("box", "score", "label", "decision", "confidence", "familiarity", "metadata")
    objects = json.loads(json.dumps([[getattr(each, name) for name in fields] for each in expected.objects]))
    assert objects
    assert [[each[name] for name in fields] for each in answer["objects"]] == close(objects)
    assert (answer["counts"], answer["evidence"][0]["id"] in ids(episode).values()) == (expected.counts, True)

    scores, expected = (
        ok(client.get(f"{path}/evaluation")),
        json.loads(json.dumps(asdict(classifier.evaluate()))),
    )
    fields = ("images", "objects", "ap50", "mean_ap50", "counting_error", "classes")
    assert [scores[name] for name in fields] == close([expected[name] for name in fields])
    assert (scores["objects"], scores["leaks"][0]["repeats"]) == (2, "one")

    copy = ok(client.post("/episodes", content=export), 201)
    assert (copy["frames"], copy["classes"]) == close((episode["frames"], episode["classes"]))


def test_objects_follow_their_classes_through_versions(client, path, valkey):
    ok(client.post(f"{path}/holdout", json=body(held=marked("gear", "nut"))))
    swapped = ok(client.patch(path, json={"rename_classes": {"nut": "gear", "gear": "cog"}}))
    assert support_of(swapped) == {"gear": [("one", LEFT)], "cog": [("one", RIGHT), ("two", LEFT)]}
    assert labels_in(ok(client.get(f"{path}/holdout"))["images"]) == {"held": ["cog", "gear"]}
    scored = ok(client.get(f"{path}/evaluation", params={"version": 1}))
    assert {each["label"]: each["images"] for each in scored["classes"]} == {"gear": 1, "nut": 1}

    refused(client.delete(f"{path}/support", params={"label": "cog", "retire": True}), 409, "is_a_frame")
    removed = ok(client.delete(f"{path}/support", params={"label": "cog"}))
    assert labels_in(removed["frames"]) == {"one": ["gear"], "two": [], "bare": []}
    emptied = ok(client.delete(f"{path}/support", params={"label": "gear"}))
    assert (emptied["task"], emptied["classes"], len(emptied["frames"])) == ("classify", [], 3)
    refused(client.post(f"{path}/classify", files=QUERY), 409, "empty_episode")

    restored = ok(client.post(f"{path}/versions/1/restore"))
    assert (restored["task"], labels_in(restored["frames"])["one"]) == ("objects", ["nut", "gear"])
    assert labels_in(ok(client.get(f"{path}/holdout"))["images"]) == {"held": ["gear", "nut"]}
    assert client.delete(path).status_code == 204
    assert not keys_of(valkey, path)


def test_a_frame_is_corrected_by_its_id_or_by_sending_it_again(api, path):
    episode = api.episode(path.rpartition("/")[2])
    kept = episode.classify(Example(frame("query").image, "query"), keep="all").id
    assert [(each.id, each.label) for each in episode.images("pool")] == [(kept, None)]
    info = episode.set_objects(kept, marked("bolt"))
    assert ([each.label for each in info.classes], info.pool_count) == (["nut", "gear", "bolt"], 0)
    assert episode.regions(kept).regions[0].box == tuple(LEFT)
    with pytest.raises(ApiError, match="is a frame"):
        episode.move({kept: "nut"})
    info = episode.add([Example(frame("query").image, objects=marked("nut", "nut"))])
    assert (info.added, [each.label for each in info.frames[-1].objects]) == ([kept], ["nut", "nut"])


def test_boxes_without_normal_are_objects_of_their_class(client):
    path = create(client)
    image = f"{path}/support/{ids(ok(client.get(path)))['circle0.png']}"
    episode = ok(client.patch(image, json={"boxes": [LEFT, RIGHT]}))
    assert support_of(episode)["circle"] == [
        ("circle0.png", LEFT),
        ("circle0.png", RIGHT),
        ("circle1.png", None),
    ]
    assert "images_without_boxes" in [each["code"] for each in episode["warnings"]]
    assert ok(client.patch(path, json={"normal": "cross"}))["task"] == "inspect"
    refused(client.patch(image, json={"objects": marked("nut")}), 422, "objects_with_normal")
    refused(client.get(f"{path}/export", params={"format": "coco"}), 409, "no_objects")


def test_a_data_set_is_pushed_and_exported_as_coco(api, client, tmp_path):
    data_set = sets.images() | sets.voc()
    direct = ok(client.post("/episodes", content=sets.zipped(data_set)), 201)
    encoded = {name: data.encode() if isinstance(data, str) else data for name, data in data_set.items()}
    pushed = api.create(write(tmp_path / "voc", encoded))
    assert support_of(ok(client.get(f"/episodes/{pushed.id}"))) == support_of(direct)
    pushed.export(tmp_path / "coco.zip", format="coco")
    document = json.loads(zipfile.ZipFile(tmp_path / "coco.zip").read("train/_annotations.coco.json"))
    assert [each["name"] for each in document["categories"]] == ["gear", "hex nut"]
    assert len(document["annotations"]) == sum(map(len, support_of(direct).values()))


@pytest.mark.parametrize(
    ("objects", "status", "code"),
    [
        ([{"label": "nut", "box": [0, 0, 40, 40]}], 422, "invalid_box"),
        (marked("nut") * 301, 413, "too_many_objects"),
    ],
)
def test_a_faulty_frame_is_named(client, objects, status, code):
    assert "odd" in refused(client.post("/episodes", json=body(odd=objects)), status, code)["detail"]


def test_a_crop_is_cut_from_every_original_by_every_way_in(api, client, tmp_path):
    crop = [0.25, 0.0, 1.0, 0.5]
    path = create(client, crop="0.25,0,1,0.5")
    folder = write(tmp_path, {f"{label}/{name}": data for label, (name, data) in files()})
    pushed, whole = api.create(folder, crop=crop), ok(client.get(path))
    assert (whole["crop"], list(pushed.info().crop)) == (crop, crop)
    pictures = {client.get(f"{path}/support/{id_}").content for id_ in ids(whole).values()}
    assert {pushed.picture(each.id) for each in pushed.support()} == pictures
    (own,), (given,) = (
        classify(client, path, files(["ring"], [7]), **box) for box in ({}, {"box": "0.25,0,1,0.5"})
    )
    assert own == close(given)
    assert (
        pushed.add(write(tmp_path / "more", {"ring/a.png": files(["ring"], [7])[0][1][1]})).image_count == 5
    )

    exported = ok(client.post(f"{path}/classify", content=client.get(f"{path}/export").content))[
        "predictions"
    ]
    assert [e["confidence"] for e in exported] == close(
        [e["confidence"] for e in classify(client, path, files())]
    )
    refused(client.patch(path, json={"crop": None}), 409, "crop_needs_originals")
    staged = stage(client, {f"{label}/{name}": data for label, (name, data) in files()})
    refused(client.put(path, params={"upload": staged, "crop": "0,0,1,0.5"}), 409, "crop_needs_originals")
    refused(client.post(f"{path}/classify", files=QUERY, params={"box": "0,0,2,1"}), 422, "invalid_box")
    replaced = ok(client.put(path, files=files()))
    assert replaced["crop"] is None
    assert not pictures & {client.get(f"{path}/support/{id_}").content for id_ in ids(replaced).values()}
