"""Redis down, frozen, restarted, emptied and full."""

import asyncio
import signal

import pytest

from fewsight_service.problems import UnavailableError
from fewsight_service.store.connection import Connection
from tests.rounding import same
from tests.servers import Service, Valkey, wait_until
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
    refused,
)
from tests.service.proxy import relay

COMMIT, STAGE = b"return 'lapsed'", b"'staged', 1"


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def link(redis):
    with relay(redis.port) as server:
        yield server


@pytest.fixture(scope="module")
def client(tmp_path_factory, tiny, link):
    with Service(tmp_path_factory.mktemp("service"), checkpoint=tiny, redis_url=link.url) as server:
        yield server.client


def recover(client):
    wait_until(lambda: client.get("/readyz").is_success)


def test_while_redis_is_down_it_is_a_503_and_afterwards_all_is_as_it_was(client, redis):
    path = create(client)
    answers = classify(client, path)
    redis.kill()
    for response in (
        client.get("/readyz"),
        client.get("/episodes"),
        client.post("/episodes", files=files()),
        client.post(f"{path}/classify", files=files()),
        client.delete(path),
    ):
        refused(response, 503, "store_unavailable")
        assert int(response.headers["retry-after"]) > 0
    ok(client.get("/healthz"))
    assert metric(client, "fewsight_store_up") == 0

    redis.start()
    recover(client)
    assert classify(client, path) == same(answers)
    assert metric(client, "fewsight_store_up") == 1


def test_a_frozen_redis_makes_the_replica_unready(client, redis):
    redis.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: client.get("/readyz").status_code == 503)
        ok(client.get("/healthz"))
    finally:
        redis.process.send_signal(signal.SIGCONT)
    recover(client)


def test_a_store_that_does_not_answer_is_waited_for_once():
    async def connections_made():
        made = []
        async with await asyncio.start_server(
            lambda _, writer: made.append(writer), "127.0.0.1", 0
        ) as silent:
            store = Connection(f"redis://127.0.0.1:{silent.sockets[0].getsockname()[1]}", 0.2)
            with pytest.raises(UnavailableError):
                await store.call("GET", "key")
            await store.close()
            for writer in made:
                writer.close()
        return len(made)

    assert asyncio.run(connections_made()) == 1


def test_a_replica_does_not_answer_from_memory_for_an_episode_that_redis_lost(client, redis):
    ok(client.put("/episodes/reborn", files=files()), 201)
    redis.client.flushall()
    assert ok(client.put("/episodes/reborn", files=files(["ring"])), 201)["version"] == 1
    assert classify(client, "/episodes/reborn")[0]["label"] == "ring"


def test_a_full_redis_refuses_growth_but_serves_and_lets_room_be_made(client, redis):
    path, spare = create(client), create(client)
    before, keys = ok(client.get(path)), redis.client.dbsize()
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] + 200_000)
    try:
        response = client.post(f"{path}/support", files=files(["dots"], range(200)))
        refused(response, 507, "store_full")
        assert (ok(client.get(path)), redis.client.dbsize()) == (before, keys)

        redis.client.config_set("maxmemory", 1)
        for growing in (
            client.post("/episodes", files=files()),
            client.post("/episodes?empty=true"),
            client.patch(f"{path}/classes?label=cross", json={"metadata": {"sku": 1}}),
            client.put("/uploads/more", json={"files": [{"path": "a/1.png"}]}),
        ):
            assert "DELETE …/versions" in refused(growing, 507, "store_full")["detail"]
        assert (
            ok(client.post(f"{path}/classify?keep=all", files=files()))["warnings"][0]["code"] == "store_full"
        )
        assert ok(client.delete(f"{path}/support/{ids(before)['cross0.png']}"))["image_count"] == 3
        assert len(classify(client, path, tau0=ALWAYS_LOCAL)) == 2
        ok(client.delete(f"{path}/versions"))
        assert client.delete(spare, headers={"Idempotency-Key": "on a full store"}).status_code == 204
        ok(client.get("/episodes"))
        ok(client.get("/readyz"))
    finally:
        redis.client.config_set("maxmemory", 0)
    ok(add(client, path, "more", 1))


@pytest.mark.parametrize("command", [STAGE, COMMIT], ids=["stage", "commit"])
def test_a_change_whose_reply_is_lost_lands_once(client, link, redis, command):
    path = create(client)
    link.lose_reply_to = command
    episode = ok(add(client, path, "new", 1))
    assert link.lose_reply_to is None
    assert (episode["version"], names(episode)["new"], episode["warnings"]) == (2, ["1"], [])
    assert [redis.client.ttl(key) for key in keys_of(redis, path)] == [-1] * 6


def test_a_swap_or_a_deletion_whose_reply_is_lost_happens_once(client, link):
    path = create(client)
    link.lose_reply_to = COMMIT
    episode = ok(client.patch(path, json={"rename_classes": {"circle": "cross", "cross": "circle"}}))
    assert names(episode)["cross"] == ["circle0.png", "circle1.png"]
    link.lose_reply_to = COMMIT
    assert client.delete(path).status_code == 204
    assert link.lose_reply_to is None


def test_an_acl_that_denies_scripts_is_named_and_is_not_to_be_retried(client, redis):
    path = create(client)
    redis.client.execute_command("ACL", "SETUSER", "default", "-eval")
    try:
        response = client.post(f"{path}/classify?tau0={ALWAYS_LOCAL}", files=files())
        wait_until(lambda: "ACL denies" in client.get("/readyz").text)
    finally:
        redis.client.execute_command("ACL", "SETUSER", "default", "+eval")
    assert "ACL denies" in refused(response, 500, "store_refused")["detail"]
    assert "retry-after" not in response.headers


def test_a_script_that_fails_is_named(client, redis):
    redis.client.set("fewsight:{default}:usage", "not a hash")
    try:
        assert "WRONGTYPE" in refused(client.post("/episodes", files=files()), 500, "store_refused")["detail"]
    finally:
        redis.client.flushall()


def test_too_few_replicas_is_an_outage_and_says_so(client, redis):
    redis.client.config_set("min-replicas-to-write", 1)
    try:
        response = client.post("/episodes", files=files())
    finally:
        redis.client.config_set("min-replicas-to-write", 0)
    assert "NOREPLICAS" in refused(response, 503, "store_unavailable")["detail"]


@pytest.mark.parametrize("pipelined", [False, True])
def test_a_call_that_is_cancelled_at_any_step_does_not_return(redis, pipelined):
    async def run():
        store = Connection(redis.url, 60)
        for steps in range(12):
            await store.call("PING")
            task = asyncio.create_task(store.pipeline([("PING",)]) if pipelined else store.call("PING"))
            for _ in range(steps):
                await asyncio.sleep(0)
            was_cancelled = task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() == was_cancelled, steps
        await store.close()

    asyncio.run(run())
