"""What an export carries besides its pictures."""

import io
import zipfile

import pytest

from fewsight import Classifier, FewsightError
from fewsight.datasets.export import MANIFEST
from tests.rounding import same
from tests.servers import wait_until
from tests.service.helpers import classify, create, files, ids, names, ok, refused
from tests.zips import make_zip

CARRIED = ("name", "method", "expires_at", "classes")


def exported(client, **options):
    path = create(client, **options)
    return ok(client.get(path)), client.get(f"{path}/export").content


def imported(client, export, **params):
    return ok(client.post("/episodes", content=export, params=params), 201)


def edited(export, old, new):
    with zipfile.ZipFile(io.BytesIO(export)) as archive:
        members = {path: archive.read(path) for path in archive.namelist()}
    assert old.encode() in members[MANIFEST]
    return make_zip(members | {MANIFEST: members[MANIFEST].replace(old.encode(), new.encode())})


def test_it_carries_the_options_and_the_ids(client):
    original, export = exported(client, name="Größe", method="ipn", ttl_seconds=1000)
    copy = imported(client, export)
    assert [copy[field] for field in CARRIED] == same([original[field] for field in CARRIED])
    assert classify(client, f"/episodes/{copy['id']}") == same(
        classify(client, f"/episodes/{original['id']}")
    )


def test_explicit_parameters_win_even_when_they_are_the_defaults(client):
    original, export = exported(client, name="Old", method="ipn", ttl_seconds=1000)
    copy = imported(client, export, name="New", method="icrl", ttl_seconds=5000)
    assert (copy["name"], copy["method"], ids(copy)) == ("New", "icrl", ids(original))
    assert copy["expires_at"] > original["expires_at"]


def test_an_export_outlives_its_episode(client):
    original, export = exported(client, ttl_seconds=3)
    wait_until(lambda: client.get(f"/episodes/{original['id']}").status_code == 404)
    copy = imported(client, export)
    assert copy["expires_at"] is None
    assert "expiry_passed" in [notice["code"] for notice in copy["warnings"]]


def test_an_emptied_episode_imports(client, tmp_path):
    path = create(client, files(["ring"]), name="Empty", method="ipn")
    ok(client.delete(f"{path}/support?label=ring"))
    export = client.get(f"{path}/export").content
    copy = imported(client, export)
    assert (copy["name"], copy["method"], copy["classes"]) == ("Empty", "ipn", [])
    refused(client.post(f"{path}/classify", content=export), 422, "no_images")
    (tmp_path / "empty.zip").write_bytes(export)
    with pytest.raises(FewsightError, match="at least one class"):
        Classifier.from_folder(tmp_path / "empty.zip")


def test_restoring_over_the_episode_brings_its_ids_back(client):
    original, export = exported(client)
    path, first = f"/episodes/{original['id']}", ids(original)
    ok(client.patch(f"{path}/support/{first['circle0.png']}", json={"label": "cross"}))
    ok(client.delete(f"{path}/support/{first['cross0.png']}"))
    ok(client.post(f"{path}/support", files=files(["cross"], [0])))
    assert ok(client.put(path, content=export))["classes"] == same(original["classes"])
    assert client.get(f"{path}/export").content == export


def test_an_id_that_is_in_use_is_never_given_to_a_second_image(client):
    original, export = exported(client)
    path, moved = f"/episodes/{original['id']}", ids(original)["circle0.png"]
    ok(client.patch(f"{path}/support/{moved}", json={"label": "moved"}))
    episode = ok(client.post(f"{path}/support", content=export))
    every_id = [image["id"] for group in episode["classes"] for image in group["support"]]
    assert (len(set(every_id)), every_id[-1]) == (5, moved)

    other, _ = exported(client, support=files(["ring"], [0]))
    path, held = f"/episodes/{other['id']}", ids(other)["ring0.png"]
    episode = ok(client.put(path, content=edited(export, moved, held)))
    assert (names(episode), held in ids(episode).values()) == (names(original), False)


@pytest.mark.parametrize(
    ("old", "new"), [('"icrl"', '"knn"'), ('"img_', '"../'), ('"name": null', '"name": 7')]
)
def test_a_manifest_with_bad_values_is_refused(client, old, new):
    refused(client.post("/episodes", content=edited(exported(client)[1], old, new)), 422, "bad_manifest")


def test_fields_that_a_later_release_adds_are_ignored(client):
    original, export = exported(client)
    assert ids(imported(client, edited(export, '"name"', '"later": [1], "name"'))) == ids(original)


def test_the_library_answers_by_the_exports_method(client, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path))
    original, export = exported(client, method="ipn")
    (tmp_path / "export.zip").write_bytes(export)
    classifier = Classifier.from_folder(tmp_path / "export.zip", checkpoint=tiny)
    assert {image.name: image.id for image in classifier.support} == ids(original)
    with pytest.raises(FewsightError, match="Only the icrl method"):
        classifier.classify_many([], transductive=True)
    assert list(classifier.classify_many([], transductive=True, method="icrl")) == []
