import pytest
import redis

from tests.deploy.containers import Store
from tests.drawing import png
from tests.rounding import same

SUPPORT = [(shape, (f"{seed}.png", png(shape, seed))) for shape in ("circle", "cross") for seed in range(2)]


def test_the_store_keeps_every_write_and_asks_for_its_password(store):
    with redis.Redis.from_url(store.url) as client:
        assert client.config_get("appendonly", "appendfsync", "maxmemory-policy") == {
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory-policy": "noeviction",
        }
    without = store.url.replace("secret", "")
    with redis.Redis.from_url(without, retry=None) as client, pytest.raises(redis.AuthenticationError):
        client.ping()


def test_a_restore_brings_back_the_episodes_of_the_backup_under_running_replicas(store, replicas):
    first, second = (replica.client for replica in replicas)

    def classify(client):
        return client.post("/episodes/kept/classify", content=png("circle", 9)).raise_for_status().json()

    episode = first.put("/episodes/kept", files=SUPPORT).raise_for_status().json()
    answer = classify(first)
    backup = store.script("backup").stdout
    first.delete("/episodes/kept/support", params={"label": "circle"}).raise_for_status()
    first.put("/episodes/later", files=SUPPORT).raise_for_status()
    assert classify(first) != same(answer)

    store.restore(backup)

    for client in (first, second):
        assert client.get("/episodes/kept").json()["classes"] == same(episode["classes"])
        assert classify(client) == same(answer)
        assert client.get("/episodes/later").status_code == 404
    assert list(store.folder.glob("replaced-*/appendonlydir/*.manifest"))


def test_a_backup_restores_onto_a_new_volume_and_survives_a_crash(tmp_path):
    with Store(tmp_path / "old") as old, redis.Redis.from_url(old.url) as client:
        client.set("before", 1)
        backup = old.script("backup").stdout
    with Store(tmp_path / "new") as new:
        new.restore(backup)
        with redis.Redis.from_url(new.url) as client:
            client.set("after", 2)
        new.kill()
        with redis.Redis.from_url(new.start().url) as client:
            assert client.mget("before", "after") == [b"1", b"2"]


@pytest.mark.parametrize("length", [0, 40, -1])
def test_a_truncated_backup_is_refused_and_changes_nothing(store, length):
    refused = store.script("restore", store.script("backup").stdout[:length])

    assert refused.returncode == 1
    assert b"Nothing was changed" in refused.stderr
    assert store.script("ready").returncode == 0
    assert not [*store.folder.glob("*.rdb"), *store.folder.glob("transfer-*")]
