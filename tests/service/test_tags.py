"""A tag's callers see no later change, and restoring it puts every image back."""

import itertools
import json

import pytest

from tests.rounding import same
from tests.service.helpers import classify, create, files, ids, names, ok, png, refused

SHAPES = ("circle", "cross", "stripes")
SETS = ("support", "holdout", "pool", "rejects")
_TAU0 = (1.5 + n / 1000 for n in itertools.count())  # a new one each time, so that no kept promise is used


def listed(client, path, name):
    return ok(client.get(f"{path}/{name}?limit=1000"))["images"]


def sets(client, path):
    return {
        name: sorted((image["id"], name == "pool" or image["label"]) for image in listed(client, path, name))
        for name in SETS
    }


def move(client, path, images, **to):
    return ok(client.patch(f"{path}/images", json={"images": [{"id": each["id"], **to} for each in images]}))


def rename(client, path, **new):
    return ok(client.patch(path, json={"rename_classes": new, "merge": True}))


def merge(client, path):
    rename(client, path, circle="cross")


def swap(client, path):
    other = {"circle": "cross", "cross": "circle"}
    moves = [
        {"id": image["id"], "label": other[image["label"]]}
        for image in listed(client, path, "support")
        if image["label"] in other
    ]
    ok(client.patch(f"{path}/images", json={"images": moves}))


def rename_and_retire(client, path):
    rename(client, path, circle="round")
    ok(client.delete(f"{path}/support?label=round&retire=true"))


def rename_and_replace(client, path):
    rename(client, path, circle="round")
    ok(client.post(f"{path}/support?replace=true&label=round", files=files(["ring"])))


def teach_from_the_holdout(client, path):
    move(client, path, listed(client, path, "holdout")[::2])
    ok(client.delete(f"{path}/versions"))


def empty_the_sets(client, path):
    ok(client.delete(f"{path}/holdout"))
    ok(client.delete(f"{path}/pool"))


def mislabel_the_holdout(client, path):
    move(client, path, listed(client, path, "holdout"), label="cross", role="holdout")


@pytest.fixture(scope="module")
def tagged(real):
    """An episode that is tagged and then edited, and its twin, which is left alone."""
    client = real.client
    path = create(client, files(SHAPES, range(3)))
    ok(client.post(f"{path}/holdout", files=files(SHAPES, range(10, 16))))
    ok(client.post(f"{path}/pool", files=files(SHAPES, [20])))
    ok(client.put(f"{path}/tags/production", json={"version": 1}))
    return (
        client,
        path,
        client.post("/episodes", content=client.get(f"{path}/export").content).headers["location"],
    )


@pytest.mark.parametrize(
    "edit",
    [
        merge,
        swap,
        rename_and_retire,
        rename_and_replace,
        teach_from_the_holdout,
        empty_the_sets,
        mislabel_the_holdout,
    ],
)
def test_a_tag_keeps_its_promises_and_restoring_it_puts_every_image_back(tagged, edit):
    client, path, twin = tagged
    edit(client, path)
    asked = {"max_error": 0.2, "coverage": 0.8, "use_pool": True, "tau0": next(_TAU0)}
    queries = files(SHAPES, [99])
    expected = classify(client, twin, queries, **asked)
    assert (True, ["cross"]) in [(each["accepted"], each["labels"]) for each in expected]
    assert classify(client, path, queries, version="production", **asked) == same(expected)
    ok(client.post(f"{path}/versions/production/restore"))
    assert sets(client, path) == sets(client, twin)


@pytest.mark.parametrize("edit", [merge, swap, rename_and_retire, rename_and_replace])
def test_a_past_version_is_measured_on_todays_holdout_under_its_own_labels(client, edit):
    path = create(client, files(SHAPES))
    ok(client.post(f"{path}/holdout", files=files(SHAPES, range(10, 13))))
    before, evaluation = sets(client, path), ok(client.get(f"{path}/evaluation"))
    edit(client, path)
    assert ok(client.get(f"{path}/evaluation?version=1&tau0=1.5000001")) == same(evaluation)
    ok(client.post(f"{path}/versions/1/restore"))
    assert sets(client, path) == before


def test_a_tag_without_a_holdout_follows_todays_and_setting_it_again_pins_that(client):
    path = create(client)

    def promised():
        return client.post(f"{path}/classify?version=live&max_error=0.5", files=files(seeds=[99]))

    ok(client.put(f"{path}/tags/live", json={"version": 1}))
    refused(promised(), 409, "no_holdout")
    ok(client.post(f"{path}/holdout", files=files(seeds=[10])))
    ok(promised())
    ok(client.put(f"{path}/tags/live", json={"version": 1}))
    ok(client.delete(f"{path}/holdout"))
    ok(promised())
    assert ok(client.get(f"{path}?version=live"))["holdout_count"] == 2
    refused(client.get(f"{path}/evaluation?version=live"), 409, "no_holdout")


def test_a_restore_keeps_the_labelling_that_was_done_since(client):
    path = create(client)
    rename(client, path, circle="round")
    ok(client.post(f"{path}/holdout?label=round", files=files(["circle"], [10])))
    ok(client.post(f"{path}/versions/1/restore"))
    assert [image["label"] for image in listed(client, path, "holdout")] == ["circle"]


def test_a_classs_own_copy_is_back_when_the_image_that_was_moved_onto_it_leaves(client):
    path = create(client, [*files(), ("cross", ("copy.png", png("circle", 0)))])
    before = ok(client.get(path))
    image = f"{path}/support/{ids(before)['circle0.png']}"
    moved = ok(client.patch(image, json={"label": "cross"}))
    assert names(moved)["cross"] == ["cross0.png", "cross1.png", "circle0.png"]
    assert ("duplicate_image", "copy.png") in [(each["code"], each["name"]) for each in moved["warnings"]]
    ok(client.delete(f"{path}/versions"))
    back = ok(client.patch(image, json={"label": "circle"}))
    assert (ids(back), names(back)["cross"]) == (ids(before), names(before)["cross"])


def test_a_holdout_image_that_is_sent_under_another_label_is_corrected(client):
    path, image = create(client), {"content": png("circle", 10)}
    first = ok(client.post(f"{path}/holdout?label=cross", **image))
    again = ok(client.post(f"{path}/holdout?label=circle", **image))
    assert (again["added"], again["warnings"][0]["code"]) == (first["added"], "holdout_relabelled")
    assert [image["label"] for image in listed(client, path, "holdout")] == ["circle"]


def test_many_marks_are_one_version_and_move_nothing(client):
    path = create(client)
    ok(client.post(f"{path}/holdout", files=files(seeds=[10])))
    before, images = sets(client, path), listed(client, path, "support") + listed(client, path, "holdout")
    marks = {"boxes": [[0.1, 0.1, 0.5, 0.5]], "metadata": {"note": "x" * 1000}}
    assert move(client, path, images, **marks)["version"] == 2
    assert sets(client, path) == before
    assert {
        json.dumps({name: image[name] for name in marks}) for image in listed(client, path, "support")
    } == {json.dumps(marks)}


def test_classes_that_the_holdout_lacks_are_a_conflict(client, service):
    path = create(client, files(SHAPES))
    ok(client.post(f"{path}/holdout", files=files(["stripes"], [10])))
    logged = len(service.log)
    refused(client.get(f"{path}/evaluation?classes=circle&classes=cross"), 409, "no_holdout")
    assert "Traceback" not in service.log[logged:]
