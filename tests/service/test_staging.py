"""Uploads in parts, which commit as one change."""

import hashlib
import io
import secrets
import zipfile

import pytest

from tests.service.helpers import create, files, keys_of, names, ok, png, refused
from tests.zips import make_zip

DATA_SET = {
    f"set/{split}/{shape}/{seed}.png": png(shape, seed, 400 if seed == 0 else 48)
    for split, seeds in (("train", range(3)), ("val", [10]))
    for shape in ("circle", "cross")
    for seed in seeds
} | {"set/notes.txt": b"notes", "set/.hidden/1.png": b""}


def send(client, upload, contents, places):
    return ok(client.post(upload, files=[(str(place), ("file", contents[place])) for place in places]))


def stage(client, data, **more):
    """The upload's name, once all that it wants has been sent."""
    name = secrets.token_hex(4)
    opened = ok(client.put(f"/uploads/{name}", json={"files": [{"path": path} for path in data], **more}))
    send(client, f"/uploads/{name}", list(data.values()), opened["wanted"])
    return name


def contents(client, path):
    """All but the ids."""
    return [
        (
            name,
            image["label"],
            image["name"],
            image["digest"],
            client.get(f"{path}/{name}/{image['id']}").content,
        )
        for name in ("support", "holdout")
        for image in ok(client.get(f"{path}/{name}"))["images"]
    ]


def test_parts_go_to_any_replica_are_resumed_and_land_as_one_version(client, real, valkey):
    path, upload, data = create(client), f"/uploads/{secrets.token_hex(4)}", list(DATA_SET.values())
    listed, commit = {"files": [{"path": each} for each in DATA_SET]}, f"{path}?upload={upload[9:]}"
    assert ok(client.put(upload, json=listed))["wanted"] == list(range(8))
    send(real.client, upload, data, [5, 0, 1])
    send(client, upload, data, [1, 2])
    assert "4 of" in refused(client.put(commit), 409, "upload_incomplete")["detail"]
    assert ok(client.get(path))["version"] == 1
    send(client, upload, data, ok(real.client.put(upload, json=listed))["wanted"])

    episode = ok(client.put(commit))
    assert (episode["version"], episode["image_count"], episode["holdout_count"]) == (2, 6, 2)
    assert [each["name"] for each in episode["warnings"] if each["code"] == "not_an_image"] == [
        "set/notes.txt"
    ]
    assert keys_of(valkey, f"/~{upload[9:]}") == []
    refused(client.put(commit), 404, "upload_not_found")
    assert ok(client.post(f"{path}/versions/1/restore"))["holdout_count"] == 0


def test_images_that_the_episode_holds_are_not_sent_again_and_dropped_ones_are_named(client):
    path, upload = (
        client.post("/episodes", content=make_zip(DATA_SET)).headers["location"],
        secrets.token_hex(4),
    )
    before, data = contents(client, path), dict(DATA_SET)

    def push():
        listed = [{"path": name, "digest": hashlib.sha256(each).hexdigest()} for name, each in data.items()]
        return ok(client.put(f"/uploads/{upload}", json={"files": listed, "episode": path[10:]}))["wanted"]

    assert push() == []
    assert (ok(client.put(f"{path}?upload={upload}"))["version"], contents(client, path)) == (1, before)

    data["set/val/cross/0.png"] = data.pop("set/val/circle/10.png")
    data["set/val/circle/11.png"] = png("circle", 11, 48)
    ok(client.post(f"{path}/holdout", files=files(["circle"], [12])))
    send(client, f"/uploads/{upload}", list(data.values()), wanted := push())
    episode = ok(client.put(f"{path}?upload={upload}"))
    assert (wanted, episode["version"], episode["holdout_count"]) == ([len(data) - 1], 2, 3)
    assert "1 of" in next(each["message"] for each in episode["warnings"] if each["code"] == "images_removed")

    assert push() == []
    ok(client.delete(f"{path}/holdout"))
    ok(client.delete(f"{path}/versions"))
    refused(client.put(f"{path}?upload={upload}"), 409, "upload_incomplete")
    assert len(push()) == 3


def test_a_folder_and_its_zip_give_the_same_pictures_staged_or_not(client):
    archive = make_zip(DATA_SET)
    whole = client.post("/episodes", content=archive).headers["location"]
    for data, source in (
        (DATA_SET, "folder"),
        ({"set.zip": archive}, "picked"),
        ({"a/set.zip": archive}, "folder"),
    ):
        created = client.post(f"/episodes?upload={stage(client, data, source=source)}")
        assert contents(client, created.headers["location"]) == contents(client, whole)


def test_an_unpacked_export_keeps_its_ids_options_and_pictures(client):
    path = client.post("/episodes?normal=circle&name=Parts", content=make_zip(DATA_SET)).headers["location"]
    with zipfile.ZipFile(io.BytesIO(client.get(f"{path}/export").content)) as export:
        name = stage(client, {each: export.read(each) for each in export.namelist()})
    assert ok(client.get(f"/uploads/{name}/layout"))["is_export"]
    copy, original = ok(client.post(f"/episodes?upload={name}"), 201), ok(client.get(path))
    assert (copy["normal"], copy["name"], copy["classes"]) == ("circle", "Parts", original["classes"])
    assert contents(client, f"/episodes/{copy['id']}") == contents(client, path)


def test_the_layout_needs_only_the_label_files(client):
    data = {
        "a.png": png("circle", 0),
        "b.png": png("cross", 0),
        "mine.csv": b"file,label\na.png,x\nb.png,y\n",
    }
    upload = f"/uploads/{secrets.token_hex(4)}"
    opened = ok(client.put(upload, json={"files": [{"path": each} for each in data], "labels": "mine.csv"}))
    assert (opened["wanted"], opened["deciding"]) == ([2, 0, 1], 1)
    refused(client.get(f"{upload}/layout"), 409, "upload_incomplete")
    send(client, upload, list(data.values()), [2])
    assert [each["label"] for each in ok(client.get(f"{upload}/layout"))["images"]] == ["x", "y"]
    assert client.delete(upload).status_code == 204
    refused(client.get(f"{upload}/layout"), 404, "upload_not_found")


def test_unreadable_images_stop_the_change_unless_they_are_to_be_skipped(client):
    path, upload = create(client), f"/uploads/{secrets.token_hex(4)}"
    listed = [
        {"path": "same.png", "label": label, "metadata": {"of": label}} for label in ("ring", "grid", "bad")
    ]
    ok(client.put(upload, json={"files": listed, "source": "images"}))
    sent = send(client, upload, [png("ring", 0), png("grid", 0), b""], range(3))
    assert [(each["index"], each["code"]) for each in sent["unreadable"]] == [(2, "empty_file")]
    refused(client.post(f"{path}/support?upload={upload[9:]}"), 422, "unreadable_images")
    episode = ok(client.post(f"{path}/support?upload={upload[9:]}&skip_unreadable=true"))
    assert (list(names(episode))[2:], episode["warnings"][0]["code"]) == (
        ["ring", "grid"],
        "unreadable_image",
    )
    assert episode["classes"][2]["support"][0]["metadata"] == {"of": "ring"}


def test_deleting_an_episode_discards_the_uploads_that_were_for_it(client, valkey):
    path = create(client)
    name = stage(client, DATA_SET, episode=path[10:])
    assert client.delete(path).status_code == 204
    assert keys_of(valkey, f"/~{name}") == []
    assert not [field for field in valkey.client.hkeys("fewsight:{default}:usage") if name.encode() in field]


@pytest.mark.parametrize("field", ["8", "99", "-1", "x"])
def test_a_file_that_is_not_wanted_is_refused(client, field):
    upload = f"/uploads/{secrets.token_hex(4)}"
    ok(client.put(upload, json={"files": [{"path": each} for each in DATA_SET]}))
    refused(client.post(upload, files=[(field, files()[0][1])]), 422, "invalid_body")
