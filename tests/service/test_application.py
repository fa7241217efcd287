"""What an application needs: metadata, restricted queries and jobs."""

import pytest

from tests.rounding import same
from tests.servers import Service, wait_until
from tests.service.helpers import add, classify, create, files, ids, metric, names, ok, png, refused

ASYNC = {"Prefer": "respond-async"}


def many(count):
    return [("dots", (f"{seed}.png", png("dots", seed, 32))) for seed in range(count)]


def ended(client, job):
    return wait_until(lambda: (state := ok(client.get(job)))["state"] != "running" and state)


def test_class_metadata_follows_renames_and_versions(client):
    path = create(client)
    ok(client.patch(f"{path}/classes", params={"label": "cross"}, json={"metadata": {"sku": "é"}}))
    ok(client.patch(path, json={"rename_classes": {"cross": "x"}}))
    assert [(each["label"], each["metadata"]) for each in classify(client, path, classes=["x"])] == [
        ("x", {"sku": "é"})
    ] * 2
    assert classify(client, path, classes=["cross"], version=1)[0]["metadata"] is None
    assert ok(client.post(f"{path}/versions/2/restore"))["classes"][1]["metadata"] == {"sku": "é"}
    refused(
        client.patch(f"{path}/classes", params={"label": "x"}, json={"metadata": {}}), 404, "class_not_found"
    )
    large = {"metadata": {"text": "x" * 4096}}
    refused(client.patch(f"{path}/classes", params={"label": "cross"}, json=large), 422, "invalid_metadata")


def test_names_metadata_tags_and_expiry_refit_nothing(client):
    path = create(client)
    image = ids(ok(client.get(path)))["cross0.png"]
    before, fits = classify(client, path), metric(client, "fewsight_step_duration_seconds_count", step="fit")
    assert fits
    ok(
        client.patch(
            path,
            json={"name": "N", "ttl_seconds": 999, "rename_classes": {"cross": "circle", "circle": "cross"}},
        )
    )
    ok(client.patch(f"{path}/support/{image}", json={"metadata": {"a": 1}}))
    ok(client.put(f"{path}/tags/live", json={"version": 1}))
    after = classify(client, path)
    assert metric(client, "fewsight_step_duration_seconds_count", step="fit") == fits
    for one, other in zip(before, after, strict=True):
        assert (one["confidence"], {one["label"], other["label"]}) == same(
            (
                other["confidence"],
                {"circle", "cross"},
            )
        )


def test_only_the_classes_named_compete(client):
    path = create(client, files(("circle", "cross", "ring")))
    for answer in classify(client, path, classes=["ring", "cross"], tau0=1e9, unknown_below=0):
        assert {score["label"] for score in answer["scores"]} == {"ring", "cross"}
        assert sum(score["probability"] for score in answer["scores"]) == pytest.approx(1, abs=1e-4)
    refused(client.post(f"{path}/classify?classes=nut", files=files()), 422, "class_not_found")


def test_a_job_gives_its_result_or_its_problem(client):
    accepted = client.put("/episodes/by-job", files=files(), headers=ASYNC)
    assert ok(accepted, 202)["total"] == 4
    job = ended(client, accepted.headers["location"])
    assert (job["state"], job["done"], len(job["result"]["added"])) == ("succeeded", 4, 4)
    accepted = client.post("/episodes/by-job/support", files=[("a", ("bad.png", b"junk"))], headers=ASYNC)
    job = ended(client, accepted.headers["location"])
    assert (job["state"], job["result"], job["problem"]["errors"][0]["name"]) == ("failed", None, "bad.png")
    refused(client.get("/jobs/job_00"), 404, "job_not_found")


def test_a_cancelled_job_changes_nothing(client):
    path = create(client)
    job = client.post(f"{path}/support", files=many(600), headers=ASYNC).headers["location"]
    assert client.delete(job).status_code == 204
    assert ended(client, job)["state"] == "cancelled"
    assert names(ok(add(client, path, "last", 1))).keys() == {"circle", "cross", "last"}


def test_a_job_whose_replica_dies_says_so(client, tiny, valkey, tmp_path):
    path = create(client)
    with Service(tmp_path, checkpoint=tiny, redis_url=valkey.url, lease_seconds=1) as doomed:
        job = doomed.client.post(f"{path}/support", files=many(600), headers=ASYNC).headers["location"]
        doomed.kill()
    assert ended(client, job)["problem"]["code"] == "job_lost"
    assert ok(client.get(path))["image_count"] == 4
