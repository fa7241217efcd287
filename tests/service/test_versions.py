"""Versions, undo, tags and If-Match."""

import random
import threading

import httpx

from tests.rounding import same
from tests.servers import Service, wait_until
from tests.service.helpers import (
    ALWAYS_LOCAL,
    add,
    classify,
    create,
    files,
    ids,
    keys_of,
    names,
    ok,
    png,
    refused,
    together,
)


def kept(client, path):
    return [each["version"] for each in ok(client.get(f"{path}/versions"))["versions"]]


def stored_ids(valkey, path):
    return {key.decode().rpartition(":")[2] for key in keys_of(valkey, path) if b":img_" in key}


def test_a_tagged_version_answers_alike_while_its_episode_is_edited(client, tmp_path, tiny, valkey):
    path = create(client)
    before, episode = classify(client, path, tau0=ALWAYS_LOCAL), ok(client.get(path))
    assert ok(client.put(f"{path}/tags/production", json={"version": 1})) == {
        "tag": "production",
        "version": 1,
    }
    ok(client.put(path, files=files(["grid", "ring"])))
    for seed in range(21):
        ok(add(client, path, "dots", seed))
    assert kept(client, path) == [*range(23, 3, -1), 1]
    assert "no longer kept" in refused(client.get(f"{path}?version=2"), 404, "version_not_found")["detail"]
    refused(client.get(f"{path}/report?version=staging"), 404, "tag_not_found")

    with Service(tmp_path, checkpoint=tiny, redis_url=valkey.url) as restarted:
        for replica in (client, restarted.client):
            assert classify(replica, path, tau0=ALWAYS_LOCAL, version="production") == same(before)
            assert ok(replica.get(f"{path}?version=production"))["classes"] == same(episode["classes"])
    export = client.get(f"{path}/export?version=production").content
    assert ids(ok(client.post("/episodes", content=export), 201)) == ids(episode)


def test_undo_is_a_new_version_with_the_old_support_and_options(client):
    path = create(client, name="first")
    first, answers = ok(client.get(path)), classify(client, path)
    ok(client.delete(f"{path}/support?label=cross"))
    ok(client.patch(path, json={"name": "second", "method": "ipn"}))
    restored = ok(client.post(f"{path}/versions/1/restore"))
    assert (restored["version"], restored["name"], restored["method"]) == (4, "first", "icrl")
    assert (restored["classes"], classify(client, path)) == same((first["classes"], answers))


def test_forgetting_the_past_deletes_the_pictures_that_only_it_held(client, valkey):
    path = create(client)
    first = set(ids(ok(client.get(path))).values())
    ok(client.put(f"{path}/tags/first", json={"version": 1}))
    ok(client.put(path, files=files(["grid", "ring"])))
    last = set(ids(ok(client.put(path, files=files(["dots", "square"])))).values())
    assert len(stored_ids(valkey, path)) == 12
    ok(client.delete(f"{path}/versions"))
    assert (kept(client, path), stored_ids(valkey, path)) == ([3, 1], first | last)
    assert client.delete(f"{path}/tags/first").status_code == 204
    ok(client.delete(f"{path}/versions"))
    assert stored_ids(valkey, path) == last
    ok(client.delete(f"{path}/support?label=dots"))
    assert client.delete(path).status_code == 204
    assert keys_of(valkey, path) == []


def test_every_change_from_a_stale_view_is_refused(client):
    path = create(client)
    stale = {"If-Match": client.get(path).headers["etag"]}
    response = client.patch(path, json={"name": "new"}, headers=stale)
    image = next(iter(ids(ok(response)).values()))
    for method, tail, body in (
        ("PUT", "", {"files": files()}),
        ("PATCH", "", {"json": {"name": "newer"}}),
        ("DELETE", "", {}),
        ("POST", "/support", {"files": files(seeds=[7])}),
        ("POST", "/holdout", {"files": files(seeds=[7])}),
        ("DELETE", f"/support/{image}", {}),
        ("PATCH", "/images", {"json": {"images": [{"id": image, "role": "pool"}]}}),
        ("POST", "/versions/1/restore", {}),
        ("PUT", "/tags/a", {"json": {"version": 1}}),
        ("DELETE", "/versions", {}),
    ):
        refused(client.request(method, path + tail, headers=stale, **body), 412, "stale_version")
    assert client.get(path).headers["etag"] == response.headers["etag"]


def test_racing_changes_and_a_killed_replica_lose_nothing(client, tmp_path, tiny, valkey):
    path, labelled, tagged, killed = create(client), [], {}, threading.Event()
    ok(client.post(f"{path}/pool", files=[("x", (str(seed), png("dots", seed, 48))) for seed in range(40)]))
    pool = [image["id"] for image in ok(client.get(f"{path}/pool"))["images"]]

    def work(number):
        replica, rng = (client, doomed.client)[number % 2], random.Random(number)
        for image in pool[number::4]:
            try:
                moved = replica.patch(f"{path}/images", json={"images": [{"id": image, "label": "dots"}]})
                labelled.append(version := ok(moved)["version"])
                if rng.random() < 0.3:
                    if replica.put(f"{path}/tags/{'t' + image}", json={"version": version}).is_success:
                        tagged[image] = version
                elif rng.random() < 0.5:
                    assert replica.post(f"{path}/versions/{version - 1}/restore").status_code in (200, 404)
                else:
                    ok(replica.delete(f"{path}/versions"))
            except httpx.TransportError:
                assert killed.is_set()

    def kill():
        wait_until(lambda: len(labelled) >= 16, 60)
        killed.set()
        doomed.kill()

    with Service(tmp_path, checkpoint=tiny, redis_url=valkey.url) as doomed:
        together(lambda job: kill() if job is None else work(job), [None, *range(4)])

    assert len(set(labelled)) == len(labelled)
    for image, version in tagged.items():
        episode = ok(client.get(f"{path}?version=t{image}"))
        assert (episode["version"], image in ids(episode).values()) == (version, True)
    held = {image["id"] for image in ok(client.get(f"{path}/pool"))["images"]}
    assert set(pool) <= held | set(ids(ok(client.get(path))).values())
    for version in kept(client, path):
        held |= set(ids(episode := ok(client.get(f"{path}?version={version}"))).values())
        copy = client.post("/episodes", content=client.get(f"{path}/export?version={version}").content)
        assert names(ok(copy, 201)) == names(episode)
    assert stored_ids(valkey, path) == held


def test_a_named_change_is_undone_and_its_pictures_last_only_until_an_unnamed_one(client, valkey):
    path = create(client)
    (held,) = ok(client.post(f"{path}/holdout", files=files(["cross"], [5])))["added"]
    removed = ok(client.delete(f"{path}/holdout/{held}", headers={"Undo-Name": "removal"}))
    assert (removed["version"], removed["undo_name"]) == (1, "removal")
    ok(client.put(f"{path}/tags/live", json={"version": 1}, headers={"Undo-Name": "tag"}))
    refused(client.post(f"{path}/undo/removal"), 409, "not_the_last_change")
    assert ok(client.post(f"{path}/undo/tag"))["undo_name"] == "removal"
    refused(client.get(path, params={"version": "live"}), 404, "tag_not_found")
    undone = ok(client.post(f"{path}/undo/removal"))
    assert (undone["version"], undone["holdout_count"], undone["undo_name"]) == (1, 1, None)
    assert ok(client.get(f"{path}/evaluation"))["images"] == 1
    refused(client.post(f"{path}/undo/removal"), 404, "nothing_to_undo")

    ok(client.delete(f"{path}/holdout/{held}", headers={"Undo-Name": "again"}))
    assert held in stored_ids(valkey, path)
    ok(client.patch(path, json={"name": "Other"}))
    refused(client.post(f"{path}/undo/again"), 404, "nothing_to_undo")
    assert held not in stored_ids(valkey, path)
    refused(client.patch(path, json={"name": "n"}, headers={"Undo-Name": "a b"}), 422, "invalid_parameter")


def test_an_image_that_was_moved_since_it_was_seen_stays(client):
    path = create(client)
    (image,) = ok(client.post(f"{path}/pool", content=png("ring")))["added"]

    def label(label, was):
        return client.patch(f"{path}/images", json={"images": [{"id": image, "label": label, "was": was}]})

    ok(label("circle", {"role": "pool"}))
    for was in ({"role": "pool"}, {"role": "support", "label": "cross"}):
        assert "in the support, as 'circle'" in refused(label("ring", was), 412, "image_moved")["detail"]
    assert "ring" in names(ok(label("ring", {"role": "support", "label": "circle"})))
