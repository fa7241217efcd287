"""What the ledger counts is what the store holds, and kept queries cost the same whatever the pool's size."""

import secrets

from tests.servers import wait_until
from tests.service.helpers import classify, create, files, ids, keys_of, ok, png, together


def counted(valkey, path):
    return int(valkey.client.hget("fewsight:{default}:usage", path[10:]).split()[0])


def stored(valkey, path):
    return sum(len(value) for key in keys_of(valkey, path) for value in valkey.client.hvals(key))


def assert_is_counted(valkey, path):
    wait_until(lambda: stored(valkey, path) <= counted(valkey, path), 10)
    assert counted(valkey, path) < 1.1 * stored(valkey, path) + 40_000


def mark(client, path, image_ids):
    marks = [{"id": id_, "metadata": {"note": secrets.token_hex(2000)}} for id_ in image_ids]
    ok(client.patch(f"{path}/images", json={"images": marks}))


def test_versions_share_their_metadata_and_all_of_it_is_counted(client, real, valkey):
    path = create(client, files(seeds=range(10)))
    mark(client, path, image_ids := list(ids(ok(client.get(path))).values()))
    before = stored(valkey, path)
    for image_id in image_ids[:8]:
        mark(client, path, [image_id])
    assert stored(valkey, path) < before + 8 * 8_000  # a copy of all for each version would be 40,000 each
    assert_is_counted(valkey, path)
    assert ok(client.get(f"{path}?version=2"))["classes"][0]["support"][0]["metadata"]["note"]
    ok(client.delete(f"{path}/versions"))
    assert len([key for key in keys_of(valkey, path) if b":text_" in key]) == 20
    assert client.delete(path).status_code == 204
    assert keys_of(valkey, path) == []


def test_states_receipts_and_later_features_are_counted_until_they_go(client, valkey):
    path = create(client)
    plain = counted(valkey, path)
    ok(client.patch(path, json={"normal": "circle"}, headers={"Idempotency-Key": secrets.token_hex(8)}))
    assert_is_counted(valkey, path)
    assert counted(valkey, path) > 2 * plain
    ok(client.put(path, files=files(["ring", "grid"])))
    ok(client.delete(f"{path}/versions"))
    assert_is_counted(valkey, path)
    assert counted(valkey, path) < 1.5 * plain


def test_a_kept_query_rewrites_nothing_and_makes_no_view_stale(client, valkey):
    path = create(client, ttl_seconds=1000)
    key = min(keys_of(valkey, path))
    before, etag = valkey.client.hmget(key, "head", "history"), client.get(path).headers["etag"]
    kept = [each["id"] for each in classify(client, path, files(seeds=[50, 51, 50]), keep="all")]
    assert (len(set(kept)), kept[0]) == (4, kept[2])
    assert (valkey.client.hmget(key, "head", "history"), client.get(path).headers["etag"]) == (before, etag)
    assert {image["id"] for image in ok(client.get(f"{path}/pool"))["images"]} == set(kept)
    assert all(valkey.client.ttl(each) > 0 for each in keys_of(valkey, path))
    assert_is_counted(valkey, path)


def test_queries_that_are_kept_during_changes_are_neither_lost_nor_left_behind(client, valkey):
    path = create(client)

    def work(number):
        if number:
            queries = [[("q", png("dots", seed, 48))] for seed in range(10 * number, 10 * number + 10)]
            return [classify(client, path, query, keep="all")[0]["id"] for query in queries]
        for seed in range(10, 16):
            ok(client.post(f"{path}/pool", files=[("q", png("dots", seed, 48))]))
            ok(client.patch(path, json={"ttl_seconds": 1000 + seed}))
        return []

    kept = {id_ for some in together(work, range(3)) for id_ in some}
    assert {image["id"] for image in ok(client.get(f"{path}/pool"))["images"]} == kept
    assert ok(client.get(path))["pool_count"] == len(kept) == 20
    lasting = [key for key in keys_of(valkey, path) if b":rebuild:" not in key]
    assert len({valkey.client.pexpiretime(key) for key in lasting}) == 1
    assert client.delete(path).status_code == 204
    wait_until(lambda: keys_of(valkey, path) == [])
