"""`normal`, `detail`, `boxes` and regions over HTTP. What they find is tested in the core."""

import io
import json
import zipfile
from dataclasses import asdict

from PIL import Image

from fewsight import Classifier
from fewsight.datasets.export import MANIFEST
from fewsight.datasets.listing import digest_of
from fewsight.images import PLAIN, Decoder
from fewsight_service.example.plates import plate
from tests.drawing import encode
from tests.rounding import close, same
from tests.service.helpers import add, classify, create, files, ids, metric, ok, png, refused
from tests.zips import make_zip

BOX = [0.1, 0.2, 0.5, 0.75]


def plates(kind, seeds):
    return [(kind, (f"{kind}{seed}.png", encode(plate(kind, seed)[0]))) for seed in seeds]


def codes(episode):
    return [notice["code"] for notice in episode["warnings"]]


def test_it_answers_as_the_library_does_and_so_does_its_export(real, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path))
    client, queries = real.client, plates("pit", [9]) + plates("good", [9])
    path = create(client, plates("good", range(3)) + plates("pit", range(2)), normal="good", method="ipn")
    images = ids(ok(client.get(path)))
    episode = ok(client.patch(f"{path}/support/{images['pit0.png']}", json={"boxes": [plate("pit", 0)[1]]}))
    answers = classify(client, path, queries, regions=True)
    assert [(answer["label"], len(answer["regions"])) for answer in answers] == [("pit", 1), ("good", 0)]

    (tmp_path / "export.zip").write_bytes(export := client.get(f"{path}/export").content)
    classifier = Classifier.from_folder(tmp_path / "export.zip")
    for answer, (_, (_, data)) in zip(answers, queries, strict=True):
        expected = json.loads(json.dumps(asdict(classifier.classify(data, regions=True))))
        fields = ("label", "confidence", "familiarity", "anomaly", "regions", "heatmap")
        assert [answer[field] for field in fields] == close([expected[field] for field in fields])
    shown = ok(client.get(f"{path}/support/{images['pit1.png']}/regions"))
    assert shown == close(json.loads(json.dumps(asdict(classifier.regions(4)))))

    copy = ok(client.post("/episodes", content=export), 201)
    assert [copy[field] for field in ("normal", "classes")] == close(
        [episode[field] for field in ("normal", "classes")]
    )


def test_normal_can_be_set_changed_and_cleared_and_follows_a_rename(client):
    path = create(client, files(seeds=range(3)))
    plain = classify(client, path)
    assert (ok(client.get(path))["normal"], plain[0]["anomaly"]) == (None, None)
    assert ok(client.patch(path, json={"normal": " circle ", "detail": "high"}))["normal"] == "circle"
    assert classify(client, path)[0]["anomaly"] > 0
    assert (
        ok(client.patch(path, json={"rename_classes": {"circle": "cross", "cross": "circle"}}))["normal"]
        == "cross"
    )
    renamed = {"rename_classes": {"circle": "cross", "cross": "circle"}, "normal": "cross"}
    assert ok(client.patch(path, json=renamed))["normal"] == "cross"
    ok(add(client, path, "new", 1))
    ok(client.delete(f"{path}/support?label=new"))
    assert ok(client.patch(path, json={"normal": None}))["normal"] is None
    assert classify(client, path) == same(plain)


def test_mistakes_are_named_and_change_nothing(client):
    refused(client.put("/episodes/never?normal=good", files=files()), 422, "class_not_found")
    refused(client.get("/episodes/never"), 404, "episode_not_found")
    path = create(client, files(["ring"], [0]) + files(["grid"]), normal="ring")
    before = ok(client.get(path))
    only = f"{path}/support/{ids(before)['ring0.png']}"
    assert "'good'" in refused(client.patch(path, json={"normal": "good"}), 422, "class_not_found")["detail"]
    refused(client.patch(path, json={"detail": "ultra"}), 422, "invalid_body")
    refused(client.patch(only, json={}), 422, "invalid_body")
    for boxes in (
        [[0, 0, 1.01, 1]],
        [[-0.1, 0, 1, 1]],
        [[0.5, 0, 0.5, 1]],
        [[10, 10, 50, 50]],
        [[0, 0, 1]],
        [BOX] * 65,
    ):
        refused(client.patch(only, json={"boxes": boxes}), 422, "invalid_box")
    for response in (
        client.delete(f"{path}/support?label=ring"),
        client.delete(only),
        client.patch(only, json={"label": "grid"}),
    ):
        refused(response, 409, "normal_class_needed")
    refused(client.get(f"{path}/support/img_0/regions"), 404, "image_not_found")
    assert ok(client.get(path)) == before


def test_boxes_replace_the_guess_until_they_are_cleared(client):
    path = create(client, normal="circle")
    image = f"{path}/support/{ids(ok(client.get(path)))['cross0.png']}"
    guess = ok(client.get(f"{image}/regions"))
    assert ok(client.patch(image, json={"boxes": [BOX]}))["classes"][1]["support"][0]["boxes"] == [BOX]
    assert ok(client.get(f"{image}/regions"))["regions"] == [{"box": BOX, "score": 1}]
    ok(client.patch(image, json={"boxes": []}))
    assert ok(client.get(f"{image}/regions")) == same(guess)


def test_any_episode_has_regions(client):
    for support in (files(), files(["ring"], [0])):
        path = create(client, support)
        shown = ok(client.get(f"{path}/support/{min(ids(ok(client.get(path))).values())}/regions"))
        for heatmap in (shown["heatmap"], classify(client, path, regions=True)[0]["heatmap"]):
            assert (min(map(min, heatmap)), max(map(max, heatmap))) == (0, 1)


def test_a_change_studies_only_its_new_images(client):
    path = create(client, normal="circle")
    before = metric(client, "fewsight_images_encoded_total")
    ok(add(client, path, "circle", 1))
    ok(client.patch(path, json={"rename_classes": {"cross": "x"}}))
    assert metric(client, "fewsight_images_encoded_total") == before + 2  # as a whole, and patch by patch


LARGE = [("ring", (str(seed), png("ring", seed, 600))) for seed in range(2)]


def sides(client, path, name="support"):
    images = ok(client.get(f"{path}/{name}"))["images"]
    return [
        Image.open(io.BytesIO(client.get(f"{path}/{name}/{each['id']}").content)).width for each in images
    ]


def test_pictures_are_large_enough_for_a_normal_and_a_detail_that_are_named_later(client):
    path = create(client, LARGE)
    episode = ok(client.patch(path, json={"normal": "ring", "detail": "high"}))
    assert (sides(client, path), "small_pictures" in codes(episode)) == ([447] * 2, False)


def test_the_same_file_improves_a_small_picture_of_an_earlier_release(client):
    path, others = create(client, LARGE), [("ring", ("other", png("ring", 9, 600)))]
    ok(client.post(f"{path}/holdout", files=others))
    ok(client.patch(f"{path}/support/{ids(ok(client.get(path)))['0']}", json={"boxes": [BOX]}))
    with zipfile.ZipFile(io.BytesIO(client.get(f"{path}/export").content)) as export:
        members = {name: export.read(name) for name in export.namelist()}
    for name in [name for name in members if name.endswith(".png")]:
        large, members[name] = members[name], Decoder().picture(members[name], PLAIN)
        checksums = (digest_of(each).encode() for each in (large, members[name]))
        members[MANIFEST] = members[MANIFEST].replace(*checksums)
    path = client.post("/episodes?normal=ring&detail=high", content=make_zip(members)).headers["location"]
    before = ok(client.get(path))
    assert (sides(client, path), "small_pictures" in codes(before)) == ([320] * 2, True)

    after = ok(client.post(f"{path}/support", files=LARGE))
    assert (sides(client, path), {"small_pictures", "duplicate_image"} & set(codes(after))) == (
        [447] * 2,
        set(),
    )
    assert after["classes"][0]["support"][0]["boxes"] == [BOX]
    assert ok(client.post(f"{path}/support", files=LARGE))["version"] == after["version"]
    ok(client.post(f"{path}/holdout", files=others))
    assert sides(client, path, "holdout") == [447]

    assert ids(ok(client.post(f"{path}/versions/{before['version']}/restore"))) == ids(before)
    assert (sides(client, path), len(sides(client, path, "holdout"))) == ([320] * 2, 1)
    replaced = ok(client.post(f"{path}/support?replace=true", files=LARGE))
    assert (sides(client, path), replaced["classes"][0]["support"][0]["boxes"]) == ([447] * 2, [BOX])
