"""What earlier releases wrote. If one of these fails, mend the code: the fixtures never change."""

import json
from pathlib import Path

import pytest
import redis

from fewsight.encoder.features import Features
from fewsight.images import Decoder
from fewsight.model import Model
from fewsight.results import Options
from tests.fixtures import golden, make
from tests.rounding import same
from tests.servers import Service, Valkey, wait_until
from tests.service.helpers import classify, ids, names, ok

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(make.__file__).parent.glob("v*")), ids=lambda folder: folder.name
)


def load(folder, name):
    return json.loads((folder / f"{name}.json").read_bytes())


def assert_classifies(client, path, episode):
    assert [answer["label"] for answer in classify(client, path, make.QUERIES)] == list(names(episode))


def assert_has_its_sets(client, path, expected):
    def boxes(episode):
        return [image.get("boxes", []) for group in episode["classes"] for image in group["support"]]

    episode = ok(client.get(path))
    assert (episode["normal"], boxes(episode)) == (expected.get("normal"), boxes(expected))
    for name in make.SETS:
        listed = [image["name"] for image in ok(client.get(f"{path}/{name}"))["images"]]
        assert listed == [name] * ("holdout_count" in expected)


def test_a_stored_episode_opens_under_the_current_checkpoint(folder, tmp_path, valkey):
    expected = load(folder, "episode")
    with (
        redis.Redis.from_url(url := f"{valkey.url}/9") as database,
        Service(tmp_path, redis_url=url, cpu_precision="float32") as service,
    ):
        database.flushdb()
        make.restore(database, load(folder, "redis"))
        client = service.client
        wait_until(lambda: client.get(make.PATH).status_code != 503)
        episode = ok(client.get(make.PATH))
        assert (names(episode), ids(episode)) == (names(expected), ids(expected))
        for field in ("name", "method", "version", "created_at", "expires_at"):
            assert episode[field] == expected[field]
        assert [listed["id"] for listed in ok(client.get("/episodes"))["episodes"]] == [expected["id"]]
        assert_classifies(client, make.PATH, expected)

        assert_has_its_sets(client, make.PATH, expected)
        if "holdout_count" in expected:
            assert names(ok(client.get(f"{make.PATH}?version=production"))) == names(expected)

        ok(client.put(f"{make.PATH}/tags/before", json={"version": episode["version"]}))
        ok(client.post(f"{make.PATH}/holdout", files=make.QUERIES))
        assert ok(client.get(f"{make.PATH}/evaluation"))["images"] >= 3
        assert ok(client.patch(make.PATH, json={"normal": "寿司"}))["normal"] == "寿司"
        assert_classifies(client, make.PATH, expected)

        changed = ok(client.post(f"{make.PATH}/support", files=make.SUPPORT + make.QUERIES))
        assert (changed["version"], changed["image_count"]) == (expected["version"] + 2, 9)
        assert ok(client.post(f"{make.PATH}/versions/before/restore"))["classes"] == same(episode["classes"])
        assert client.delete(make.PATH).status_code == 204
        assert database.keys() == []
        assert_golden(golden.of_the_stored_episode(client, url, folder), folder, "default")
        path = client.post("/episodes", content=(folder / "export.zip").read_bytes()).headers["location"]
        assert_golden(golden.numbers(client, path), folder, "default")


def test_an_export_imports(folder, real):
    response = real.client.post("/episodes", content=(folder / "export.zip").read_bytes())
    expected = load(folder, "episode")
    assert names(ok(response, 201)) == names(expected)
    assert_classifies(real.client, response.headers["location"], expected)
    assert_has_its_sets(real.client, response.headers["location"], expected)


def test_a_checkpoint_loads_and_answers_with_both_methods(folder):
    model, decoder = Model.load(folder / "checkpoint.safetensors", device="cpu"), Decoder()
    support = Features.join(list(model.embed(decoder.pixels(data, 32) for _, (_, data) in make.SUPPORT)))
    labels = [label for label, _ in make.SUPPORT]
    state = model.fit(support.embeddings, labels)
    for method in ("icrl", "ipn"):
        predictions = model.predict(state, support, lambda at: support.patches[at], Options(method=method))
        assert [prediction.label for prediction in predictions] == labels


def assert_golden(found, folder, checkpoint):
    """Processors sum in different orders, and features are then rounded for storing."""
    recorded = json.loads(golden.path_of(folder).read_bytes())
    # An inspection is measured against the spread of two or three images here, which magnifies the difference.
    tolerance = 2e-3 if load(folder, "episode").get("normal") else 5e-4
    assert found == {key: pytest.approx(recorded[f"{checkpoint}: {key}"], abs=tolerance) for key in found}


def test_a_stored_checkpoint_gives_the_golden_numbers(folder, tmp_path):
    with (
        Valkey(tmp_path / "redis") as valkey,
        Service(tmp_path, checkpoint=folder / "checkpoint.safetensors", redis_url=valkey.url) as service,
    ):
        client = service.client
        assert_golden(golden.of_the_stored_episode(client, valkey.url, folder), folder, "stored")
        path = client.post("/episodes", content=(folder / "export.zip").read_bytes()).headers["location"]
        assert_golden(golden.numbers(client, path), folder, "stored")
