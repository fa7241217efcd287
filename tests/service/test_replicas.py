"""Several replicas on one Redis, with the same checkpoint and with another."""

import re
import threading
from itertools import takewhile

import pytest

from tests.rounding import same
from tests.servers import Service, wait_until
from tests.service.helpers import (
    ALWAYS_LOCAL,
    add,
    assert_same_answers,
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
    together,
    write_checkpoint,
)


@pytest.fixture(scope="module")
def twin(tmp_path_factory, tiny, valkey):
    """Its cache holds one episode and no patches, so it is cold as often as can be."""
    with Service(
        tmp_path_factory.mktemp("twin"), checkpoint=tiny, redis_url=valkey.url, cache_bytes=8
    ) as server:
        yield server


def test_a_second_replica_answers_alike_without_embedding_or_fitting(client, twin):
    def work_done():
        fits = metric(twin.client, "fewsight_step_duration_seconds_count", step="fit")
        return fits, metric(twin.client, "fewsight_images_encoded_total", purpose="rebuild")

    for method in ("icrl", "ipn"):
        path, before = create(client, method=method), work_done()
        assert ok(twin.client.get(path)) == same(ok(client.get(path)))
        for tau0 in (1, ALWAYS_LOCAL):
            assert classify(twin.client, path, tau0=tau0) == same(classify(client, path, tau0=tau0))
        assert work_done() == before


def test_a_warm_query_costs_one_small_read(client, valkey):
    path = create(client, files(seeds=range(20)))
    classify(client, path, tau0=1)
    wait_until(lambda: any(b"used:" in field for field in valkey.client.hkeys(min(keys_of(valkey, path)))))
    with valkey.client.monitor() as monitor:
        classify(client, path, tau0=1)
        valkey.client.echo("end")
        seen = takewhile(lambda each: each["command"] != "ECHO end", monitor.listen())
        commands = [each["command"] for each in seen if each["client_type"] != "lua"]
    id_ = path.rpartition("/")[2]
    # Activity and the cache's last use are written in the background.
    asked = [command for command in commands if id_ in command and not re.search("used:|seen:", command)]
    assert [command for command in asked if not command.startswith("HKEYS")] == [
        f"HMGET fewsight:{{default/{id_}}} head kept_queries kept_bytes"
    ]


def test_sixteen_clients_on_two_replicas_lose_no_change_and_see_no_stale_answer(client, twin):
    path, replicas = create(client), (client, twin.client)

    def work(number):
        here, there = replicas[number % 2], replicas[1 - number % 2]
        label, versions = f"class {number}", []
        for step in range(3):
            episode = ok(add(here, path, label, 10 * number + step))
            versions.append(episode["version"])
            answer = ok(there.post(f"{path}/classify?top_k=100", content=png("ring")))
            assert answer["version"] >= episode["version"]
            assert label in [score["label"] for score in answer["predictions"][0]["scores"]]
        versions.append(ok(there.delete(f"{path}/support/{ids(episode)[str(10 * number)]}"))["version"])
        assert str(10 * number) not in ids(ok(here.get(path)))
        return versions

    versions = together(work, range(16))
    assert sorted(version for some in versions for version in some) == list(range(2, 66))
    expected = {f"class {n}": [str(10 * n + 1), str(10 * n + 2)] for n in range(16)}
    assert expected.items() <= names(ok(client.get(path))).items()


def test_readers_never_see_half_of_a_replacement(client, twin):
    path, sets = "/episodes/flipping", [("circle", "cross"), ("grid", "ring")]
    ok(client.put(path, files=files(sets[0])), 201)
    done, seen = threading.Event(), set()

    def write():
        try:
            for turn in range(1, 13):
                version = ok(client.put(path, files=files(sets[turn % 2])))["version"]
                if turn % 3 == 0:  # readers that are left in peace must get through
                    wait_until(lambda: version in seen, 60)  # noqa: B023
        finally:
            done.set()

    def read():
        while not done.is_set():
            response = twin.client.post(f"{path}/classify?tau0={ALWAYS_LOCAL}", content=png("dots"))
            if response.status_code == 503:  # outrun ten times in a row
                refused(response, 503, "episode_busy")
                continue
            version, [answer] = ok(response)["version"], ok(response)["predictions"]
            assert {score["label"] for score in answer["scores"]} == {*sets[(version - 1) % 2]}
            seen.add(version)

    together(lambda work: work(), [write, read, read])
    assert seen >= {4, 7, 10, 13}


def test_another_backbone_serves_existing_episodes_beside_the_old_one(client, real):
    path, queries = create(client, files(seeds=range(3))), files(["circle", "cross", "ring"], [99])
    wait_until(lambda: real.client.get(path).status_code != 503)
    assert [answer["label"] for answer in classify(real.client, path, queries[:2])] == ["circle", "cross"]

    rebuilt = metric(real.client, "fewsight_images_encoded_total", purpose="rebuild")
    ok(client.post(f"{path}/support", files=files(["ring"], [0])))
    wait_until(lambda: real.client.get(path).status_code != 503)
    assert classify(real.client, path, queries[2:], tau0=ALWAYS_LOCAL)[0]["label"] == "ring"
    assert metric(real.client, "fewsight_images_encoded_total", purpose="rebuild") == rebuilt + 1

    ok(real.client.post(f"{path}/support", files=files(["grid"], [0])))
    wait_until(lambda: client.get(path).status_code != 503)
    copy = client.post("/episodes", content=client.get(f"{path}/export").content).headers["location"]
    assert_same_answers(classify(client, path, queries), classify(client, copy, queries))


def test_a_rebuild_is_a_503_until_it_is_done_and_then_unused_caches_go(tmp_path, client, twin, valkey):
    path = create(client, files(seeds=range(10)))
    answers = classify(twin.client, path, tau0=ALWAYS_LOCAL)
    image_key = max(keys_of(valkey, path))
    old_fields = set(valkey.client.hkeys(image_key))
    settings = {"rebuild_wait_seconds": 0.0001, "unused_cache_seconds": 1, "redis_url": valkey.url}
    with Service(tmp_path, checkpoint=write_checkpoint(tmp_path / "other", seed=1), **settings) as other:
        response = other.client.post(f"{path}/classify", files=files())
        refused(response, 503, "rebuilding")
        assert int(response.headers["retry-after"]) > 0
        wait_until(lambda: other.client.get(path).status_code == 200)
        assert metric(other.client, "fewsight_images_encoded_total", purpose="rebuild") == 20

        def only_the_picture_is_left():
            classify(other.client, path)
            return set(valkey.client.hkeys(image_key)) & old_fields == {b"picture"}

        wait_until(only_the_picture_is_left)

    # This replica still holds the state, and finds that the patches have gone.
    wait_until(lambda: twin.client.post(f"{path}/classify?tau0={ALWAYS_LOCAL}", files=files()).is_success)
    assert_same_answers(classify(twin.client, path, tau0=ALWAYS_LOCAL), answers)


def test_lowered_limits_leave_what_is_stored_readable(tmp_path, client, valkey):
    path = create(client)
    limits = {
        "max_image_bytes": 10,
        "max_declared_pixels": 10,
        "max_decoded_pixels": 10,
        "max_label_length": 1,
    }
    other = write_checkpoint(tmp_path / "other", seed=2)  # which must embed the pictures again
    with Service(tmp_path, checkpoint=other, redis_url=valkey.url, **limits) as strict:
        assert names(ok(strict.client.get(path))) == names(ok(client.get(path)))
        refused(add(strict.client, path, "x", 1), 422, "unreadable_images")
