"""An episode with a past, as format 2's release stored it, beside what that release answered of it."""

import json
from pathlib import Path

import pytest

from tests.fixtures import make
from tests.servers import wait_until
from tests.service.helpers import files, keys_of, ok, together

PATH = "/episodes/history"
STORED = json.loads(Path(make.__file__).with_name("history-v2.json").read_bytes())


@pytest.fixture
def client(service, valkey):
    hashes = {key: fields for key, fields in STORED["redis"]["hashes"].items() if "/history}" in key}
    make.restore(valkey.client, {"hashes": hashes, "sorted_sets": {}})
    yield service.client
    assert service.client.delete(PATH).status_code == 204
    wait_until(lambda: keys_of(valkey, PATH) == [])


def shown(client, name):
    return sorted((image["name"], image["label"]) for image in ok(client.get(f"{PATH}/{name}"))["images"])


def test_every_version_opens_whole_under_the_same_etag(client, real):
    expected = STORED["answers"]
    for response in together(lambda replica: replica.get(f"{PATH}/versions"), [client, real.client] * 2):
        pairs = zip(ok(response)["versions"], expected["versions"], strict=True)
        assert [{name: now[name] for name in then} for now, then in pairs] == expected["versions"]
        assert response.headers["etag"] == expected["etag"]
    for version, classes in expected["classes"].items():
        found = ok(client.get(PATH, params={"version": version}))["classes"]
        assert [
            [each["label"], each["metadata"], [image["id"] for image in each["support"]]] for each in found
        ] == classes
        assert client.get(f"{PATH}/export", params={"version": version}).is_success


def test_its_tag_pins_the_holdout_that_it_had_at_the_upgrade(client):
    ok(client.delete(f"{PATH}/holdout"))
    ok(client.post(f"{PATH}/classify?version=production&max_error=0.5", files=files()))
    ok(client.post(f"{PATH}/versions/production/restore"))
    assert shown(client, "holdout") == [("circle10.png", "circle"), ("cross10.png", "cross")]


def test_a_restore_undoes_its_rename_and_returns_its_image_to_the_pool(client):
    ok(client.post(f"{PATH}/versions/1/restore"))
    assert shown(client, "holdout") == [("circle10.png", "circle"), ("cross10.png", "cross")]
    assert [name for name, _ in shown(client, "pool")] == ["grid0.png", "ring0.png", "ring1.png"]
