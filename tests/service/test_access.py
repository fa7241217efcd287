"""Keys, tenants, quotas and limits, on one service that is strict about all of them."""

import secrets
from contextlib import ExitStack

import httpx
import pytest
from PIL import Image

from tests.drawing import encode
from tests.servers import PATIENCE, Service, wait_until
from tests.service.helpers import (
    add,
    begin,
    create,
    files,
    ids,
    metric,
    ok,
    png,
    refused,
    together,
    write_checkpoint,
)
from tests.zips import make_zip

KEYS = {name: f"secret-of-{name}" for name in ("acme", "zeta", "small", "racing", "brief", "full", "busy")}
QUOTA = 150_000
LIMITS = {
    "max_request_bytes": 300_000,
    "max_json_bytes": 10_000,
    "max_image_bytes": 100_000,
    "max_declared_pixels": 1_000_000,
    "max_decoded_pixels": 500_000,
    "max_queries": 4,
    "max_scores": 8,
    "max_classes": 3,
    "max_images": 6,
    "max_label_length": 10,
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory, valkey):
    folder = tmp_path_factory.mktemp("strict")
    with Service(
        folder,
        checkpoint=write_checkpoint(folder / "icrl-only.safetensors", ipn=False),
        redis_url=valkey.url,
        api_keys=",".join(f"{name}:{key}" for name, key in KEYS.items()) + ", acme:rotated:key",
        tenant_quotas=",".join(f"{name}:{QUOTA}" for name in list(KEYS)[2:]),
        log_level="debug",
        **LIMITS,
    ) as server:
        yield server


@pytest.fixture
def as_tenant(strict):
    clients = []

    def connect(name, key=None):
        headers = {"Authorization": f"Bearer {key or KEYS[name]}"}
        clients.append(httpx.Client(base_url=strict.url, headers=headers, timeout=PATIENCE, trust_env=False))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def acme(as_tenant):
    return as_tenant("acme")


def test_episodes_need_a_key_but_probes_and_pages_do_not(strict, as_tenant):
    response = strict.client.get("/episodes?nonsense=1")
    refused(response, 401, "missing_key")
    assert response.headers["www-authenticate"] == "Bearer"
    refused(as_tenant("acme", "wrong").get("/model"), 401, "invalid_key")
    for path in ("/healthz", "/readyz", "/metrics", "/", "/docs", "/openapi.json"):
        assert strict.client.get(path).status_code == 200


def test_episodes_belong_to_the_tenant_so_keys_can_be_rotated(acme, as_tenant):
    assert as_tenant("acme", "rotated:key").get(create(acme)).status_code == 200


def test_another_tenants_episode_looks_exactly_like_none(acme, as_tenant):
    zeta = as_tenant("zeta")
    episode = ok(acme.put("/episodes/ours", files=files()), 201)
    image = f"/episodes/ours/support/{ids(episode)['cross0.png']}"

    def try_everything():
        responses = [
            zeta.get(f"/episodes/ours{tail}")
            for tail in (
                "",
                "/export",
                "/report",
                "/pool",
                "/holdout",
                "/evaluation",
                "/versions",
                "/activity",
            )
        ]
        responses += [zeta.post(f"/episodes/ours/{tail}", files=files()) for tail in ("support", "classify")]
        responses += [
            zeta.delete(path) for path in ("/episodes/ours", "/episodes/ours/support?label=cross", image)
        ]
        responses += [
            zeta.patch("/episodes/ours", json={}),
            zeta.patch(image, json={"label": "x"}),
            zeta.get(image),
            zeta.put("/episodes/ours/tags/a", json={"version": 1}),
            zeta.post("/episodes/ours/versions/1/restore"),
            zeta.post("/episodes/ours/undo/slip"),
        ]
        return [refused(response, 404, "episode_not_found") for response in responses]

    while_it_exists = try_everything()
    assert ok(zeta.get("/episodes"))["episodes"] == []
    theirs = ok(zeta.put("/episodes/ours", files=files()), 201)
    assert (theirs["version"], theirs["warnings"]) == (1, [])
    refused(zeta.get(image), 404, "image_not_found")
    zeta.delete("/episodes/ours")
    assert ok(acme.get("/episodes/ours")) == episode | {"added": None}
    acme.delete("/episodes/ours")
    assert try_everything() == while_it_exists


def test_keys_never_appear_in_logs_or_metrics(strict, acme, as_tenant):
    key = KEYS["acme"]
    acme.get(f"/episodes?api_key={key}")
    acme.get(f"/{key}")
    as_tenant("acme", key + "x").get("/episodes")
    last = acme.get("/episodes").headers["x-request-id"]
    wait_until(lambda: last in strict.log)
    assert "secret-of" not in strict.log + strict.client.get("/metrics").text


def fill(client, **params):
    """Small episodes, until the quota refuses one."""
    paths = []
    while (response := client.post("/episodes", files=files(["ring"]), params=params)).status_code == 201:
        paths.append(response.headers["location"])
    assert f"{QUOTA:,}" in refused(response, 413, "quota_exceeded")["detail"]
    return paths


def test_a_full_quota_still_allows_replacing_and_deleting(as_tenant, acme):
    small = as_tenant("small")
    paths = fill(small)
    create(acme)
    ok(small.put(paths[0], files=files(["ring"], [7])))
    ok(small.patch(paths[0], json={"name": "still mine"}))
    small.delete(paths[1])
    create(small, files(["ring"]))


def test_metadata_staged_files_and_kept_queries_need_room_in_the_quota(as_tenant):
    full = as_tenant("full")
    path = fill(full)[0]
    listed = {"files": [{"path": "a/1.png"}]}
    while (response := full.put(f"/uploads/{secrets.token_hex(4)}", json=listed)).is_success:
        pass
    refused(response, 413, "quota_exceeded")
    refused(
        full.patch(f"{path}/classes?label=ring", json={"metadata": {"a": "b" * 4000}}), 413, "quota_exceeded"
    )
    kept = ok(full.post(f"{path}/classify?keep=all", files=files(["ring"], [9])))
    assert (kept["predictions"][0]["id"], kept["warnings"][0]["code"]) == (None, "quota_exceeded")
    ok(full.delete(f"{path}/support?label=ring"))


def test_the_records_of_jobs_leave_most_of_a_small_quota_free(as_tenant, valkey):
    busy = as_tenant("busy")
    path = create(busy, files(["ring"]))
    for number in range(100):
        ok(busy.patch(path, json={}, headers={"Idempotency-Key": str(number)}))
    assert busy.delete(path).status_code == 204
    assert 0 < int(valkey.client.hget("fewsight:{busy}:jobs", "/")) < QUOTA // 3


def test_too_many_scores_are_refused_before_any_image_is_read(acme):
    path, unreadable = create(acme, files(["ring", "grid", "dots"])), [("q", ("q", b"junk"))] * 3
    assert (
        "limit is 8"
        in refused(acme.post(f"{path}/classify", files=unreadable), 413, "too_many_scores")["detail"]
    )
    ok(acme.post(f"{path}/classify?top_k=2", files=files()))


def test_concurrent_uploads_cannot_share_the_last_of_a_quota(as_tenant, valkey):
    racing = as_tenant("racing")
    room = len(paths := fill(racing))
    for path in paths:
        racing.delete(path)
    assert valkey.client.keys("fewsight:{racing*") == []
    statuses = together(lambda _: racing.post("/episodes", files=files(["ring"])).status_code, range(16))
    assert sorted(statuses) == [201] * room + [413] * (16 - room)


def test_an_expired_episode_gives_its_quota_back(as_tenant):
    brief = as_tenant("brief")
    path = fill(brief)[0]
    ok(brief.patch(path, json={"ttl_seconds": 1}))
    wait_until(lambda: brief.get(path).status_code == 404)
    create(brief, files(["ring"]))


def test_the_model_route_states_the_limits(acme):
    model = ok(acme.get("/model"))
    assert LIMITS.items() <= model["limits"].items()
    assert (model["limits"]["max_pool"], model["methods"], model["backbone"]) == (20_000, ["icrl"], "conv4")
    refused(acme.post("/episodes?method=ipn", files=files()), 422, "method_unavailable")


def chunked(size):
    yield from [b"x" * 1000] * (size // 1000)


SEVEN = files(["ring"], range(7))


@pytest.mark.parametrize(
    ("body", "code", "limit"),
    [
        ({"content": b"x" * 300_001}, "request_too_large", "300,000"),
        ({"content": chunked(400_000)}, "request_too_large", "300,000"),
        ({"json": {"images": [{"data": "A" * 10_000}]}}, "request_too_large", "10,000"),
        ({"content": make_zip({"a/a.png": bytes(5_000_000)})}, "zip_too_large", "300,000"),
        ({"content": make_zip({f"a/{name}": data for _, (name, data) in SEVEN})}, "too_many_files", "6"),
        ({"files": SEVEN}, "too_many_images", "6"),
        ({"files": files(["ring", "grid", "dots", "cross"], [0])}, "too_many_classes", "3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_over_a_limit_is_refused_with_its_value(acme, body, code, limit):
    assert limit in refused(acme.post("/episodes", **body), 413, code)["detail"]


def test_limits_hold_for_what_an_episode_grows_to_and_for_queries(acme):
    path = create(acme, files(["ring", "grid", "cross"], [0]))
    refused(add(acme, path, "fourth", 1), 413, "too_many_classes")
    refused(acme.post(f"{path}/support", files=files(["ring"], range(1, 5))), 413, "too_many_images")
    refused(add(acme, path, "x" * 11, 1), 422, "invalid_label")
    refused(acme.post(f"{path}/classify", files=SEVEN[:5]), 413, "too_many_images")
    assert ok(acme.get(path))["version"] == 1


def test_an_image_over_a_limit_is_named_with_its_value(acme):
    images = [png("ring") + bytes(100_000), *(encode(Image.new("1", (n, n))) for n in (1001, 800))]
    response = acme.post("/episodes", files=[("a", ("a.png", data)) for data in images])
    errors = refused(response, 422, "unreadable_images")["errors"]
    for error, limit in zip(errors, ["100,000", "1,000,000", "500,000"], strict=True):
        assert error["code"] == "image_too_large"
        assert limit in error["message"]


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://other.example"}, "cross_site_request"),
        ({"Origin": "null"}, "cross_site_request"),
        ({"Sec-Fetch-Site": "same-site"}, "cross_site_request"),
        ({"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"}, "foreign_host"),
    ],
)
def test_without_keys_other_sites_pages_are_refused(service, headers, code):
    refused(service.client.post("/episodes", files=files(), headers=headers), 403, code)
    ok(service.client.get("/episodes", headers={"Origin": service.url}))


def test_a_tenant_that_holds_every_place_for_changes_refuses_only_itself(strict, acme, as_tenant):
    zeta, key = as_tenant("zeta"), f"Bearer {KEYS['acme']}"
    path = create(zeta)
    with ExitStack() as held:
        for _ in range(32):
            held.enter_context(begin(strict, "/episodes?label=a", png("ring"), sent=0, Authorization=key))
        wait_until(lambda: metric(acme, "fewsight_pending_requests", kind="change") == 32)
        refused(acme.delete("/episodes/any"), 429, "overloaded")
        ok(add(zeta, path, "new", 1))
        assert zeta.delete(path).status_code == 204
    wait_until(lambda: not metric(acme, "fewsight_pending_requests"))
