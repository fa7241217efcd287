"""Idempotency keys, and the conditions on a change."""

import json
import secrets

import pytest

from tests.servers import wait_until
from tests.service.helpers import create, files, names, ok, refused, together

ASYNC = {"Prefer": "respond-async"}


@pytest.fixture
def key():
    return {"Idempotency-Key": secrets.token_hex(8)}


def finished(client, response):
    assert response.status_code == 202, response.text
    wait_until(lambda: ok(client.get(response.headers["location"]))["state"] != "running")
    return ok(client.get(response.headers["location"]))


def test_a_repeat_gives_the_first_outcome_and_does_nothing(client):
    path = create(client)
    swap = {"json": {"rename_classes": {"circle": "cross", "cross": "circle"}}}
    for method, tail, body in (
        ("PATCH", "", swap),
        ("POST", "/support", {"files": files(seeds=[7])}),
        ("POST", "/holdout", {"files": files(seeds=[8])}),
        ("PUT", "/tags/a", {"json": {"version": 2}}),
        ("DELETE", "/support?label=cross", {}),
        ("POST", "/versions/1/restore", {}),
        ("DELETE", "/tags/a", {}),
        ("PUT", "", {"files": files(["ring", "grid"])}),
    ):
        headers = {"Idempotency-Key": secrets.token_hex(8), "If-Match": client.get(path).headers["etag"]}
        first = client.request(method, path + tail, headers=headers, **body)
        assert first.is_success, first.text
        later = client.patch(path, json={"name": secrets.token_hex(4)}).headers["etag"]
        again = client.request(method, path + tail, headers=headers, **body)
        assert (again.status_code, again.headers.get("etag")) == (
            first.status_code,
            first.headers.get("etag"),
        )
        assert json.loads(again.text or "0") == json.loads(first.text or "0")
        assert client.get(path).headers["etag"] == later


def test_racing_repeats_on_two_replicas_make_one_episode(client, real, key):
    def post(replica):
        return ok(replica.post("/episodes", files=files(), headers=key), 201)

    episodes = together(post, [client, real.client, client])
    assert {(each["id"], each["version"]) for each in episodes} == {(episodes[0]["id"], 1)}


def test_a_lost_202_is_answered_by_the_same_job(client, key):
    path = create(client)
    first, again = (client.put(path, files=files(["ring", "grid"]), headers=key | ASYNC) for _ in range(2))
    assert first.headers["location"] == again.headers["location"]
    result = finished(client, again)["result"]
    assert (result["version"], list(names(result)), len(result["added"])) == (2, ["ring", "grid"], 4)
    assert ok(client.put(path, files=files(["ring", "grid"]), headers=key)) == result


def test_a_key_belongs_to_one_request(client, key):
    path = create(client)
    ok(client.post(f"{path}/support", files=files(seeds=[7]), headers=key))
    for other in (
        client.post(f"{path}/support", files=files(seeds=[8]), headers=key),
        client.post(f"{path}/holdout", files=files(seeds=[7]), headers=key),
        client.post(f"{path}/support?replace=true", files=files(seeds=[7]), headers=key),
        client.delete(path, headers=key),
    ):
        refused(other, 422, "idempotency_key_reused")
    refused(client.delete(path, headers={"Idempotency-Key": "x" * 256}), 422, "invalid_parameter")
    assert ok(client.get(path))["version"] == 2


def test_a_refusal_is_repeated_even_once_the_change_could_be_made(client, key):
    path = create(client)
    first = refused(client.delete(f"{path}/support?label=ring", headers=key), 404, "class_not_found")
    ok(client.post(f"{path}/support", files=files(["ring"])))
    assert refused(client.delete(f"{path}/support?label=ring", headers=key), 404, "class_not_found") == first


def test_a_late_repeat_neither_brings_a_deleted_episode_back_nor_deletes_its_successor(client, key):
    path, deleting = f"/episodes/{secrets.token_hex(4)}", {"Idempotency-Key": secrets.token_hex(8)}
    ok(client.put(path, files=files(), headers=key), 201)
    assert client.delete(path, headers=deleting).status_code == 204
    refused(client.put(path, files=files(), headers=key), 404, "episode_not_found")
    ok(client.put(path, files=files()), 201)
    assert client.delete(path, headers=deleting).status_code == 204
    ok(client.get(path))


def test_a_job_that_landed_just_before_its_replica_was_lost_is_not_made_again(client, valkey, key):
    path = create(client)
    job = finished(client, client.post(f"{path}/support", files=files(seeds=[7]), headers=key | ASYNC))
    ok(client.post(f"{path}/versions/1/restore"))
    record = json.loads(valkey.client.hget(jobs := "fewsight:{default}:jobs", job["id"]))
    valkey.client.hset(
        jobs, job["id"], json.dumps(record | {"state": "running", "lease": 0, "born": 0, "final": False})
    )
    assert ok(client.get(f"/jobs/{job['id']}")) == job
    assert ok(client.post(f"{path}/support", files=files(seeds=[7]), headers=key)) == job["result"]
    assert ok(client.get(path))["image_count"] == 4


def test_a_deleted_episodes_jobs_tell_nothing_of_it(client, key):
    path = create(client)
    sent = (files(seeds=[7]), files(seeds=[8]), [("circle", ("secret.png", b"no image"))])
    jobs = [
        finished(client, client.post(f"{path}/support", files=some, headers=headers))
        for some, headers in zip(sent, (ASYNC, ASYNC | key, ASYNC), strict=True)
    ]
    assert [job["state"] for job in jobs] == ["succeeded", "succeeded", "failed"]
    assert client.delete(path).status_code == 204
    ok(client.put(path, files=files()), 201)
    for job in jobs:
        refused(client.get(f"/jobs/{job['id']}"), 404, "job_not_found")


@pytest.mark.parametrize("form", ['"{}-gzip"', 'W/"{}-zstd"', '"other", "{};br"', "{}"])
def test_an_etag_still_matches_after_a_proxy_has_compressed_its_reply(client, form):
    path = create(client)
    headers = {"If-Match": form.format(client.get(path).headers["etag"].strip('"'))}
    ok(client.post(f"{path}/holdout", files=files(seeds=[7]), headers=headers))
    refused(client.patch(path, json={"name": "late"}, headers=headers), 412, "stale_version")


def test_a_create_only_put_leaves_an_episode_alone(client):
    path, only_new = f"/episodes/{secrets.token_hex(4)}", {"If-None-Match": "*"}
    refused(client.get(path, headers=only_new), 404, "episode_not_found")
    first = ok(client.put(path, files=files(), headers=only_new), 201)
    refused(client.put(f"{path}?empty=true", headers=only_new), 412, "episode_exists")
    assert client.get(path, headers=only_new).status_code == 304
    assert ok(client.get(path))["classes"] == first["classes"]
