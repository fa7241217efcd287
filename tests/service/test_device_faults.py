"""An encoder that fails under a running service."""

import sys

import pytest

from tests.rounding import same
from tests.servers import PATIENCE, Service, wait_until
from tests.service import faulty
from tests.service.helpers import (
    ALWAYS_LOCAL,
    add,
    begin,
    classify,
    create,
    files,
    ids,
    metric,
    ok,
    png,
    refused,
    status_of,
)


@pytest.fixture(scope="module")
def service(tmp_path_factory, tiny, valkey):
    service = Service(tmp_path_factory.mktemp("faulty"), checkpoint=tiny, redis_url=valkey.url)
    service.command = [sys.executable, faulty.__file__, "serve"]
    with service:
        yield service


@pytest.mark.parametrize("options", [{"method": "ipn"}, {"normal": "circle"}], ids=["classify", "inspect"])
def test_the_event_loop_touches_no_tensor(service, client, options):
    path = create(client, files(seeds=range(3)), **options)
    ok(client.post(f"{path}/holdout", files=files(seeds=range(3, 6))))
    ok(client.post(f"{path}/pool", files=files(seeds=[6])))
    ok(client.post(f"{path}/rejects", files=files(["ring"])))
    image = ids(ok(client.patch(path, json={"rename_classes": {"cross": "plus"}})))["cross0.png"]
    for asked in ({"max_error": 0.5, "use_pool": True}, {"classes": ["circle", "plus"]}):
        classify(client, path, tau0=ALWAYS_LOCAL, keep="all", regions=True, coverage=0.5, **asked)
        ok(client.get(f"{path}/evaluation", params={"tau0": ALWAYS_LOCAL, **asked}))
    for route in ("", "/pool", "/report", "/versions", "/export", f"/support/{image}/regions"):
        client.get(path + route).raise_for_status()
    ok(client.post("/embeddings", files=files()))
    assert set((service.folder / "on-the-loop").read_text().splitlines()) == set()


def test_a_failing_encoder_makes_the_replica_unready_until_it_recovers_without_traffic(service, client):
    path = create(client)
    before, answers = ok(client.get(path)), classify(client, path)
    (fault := service.folder / "fault-AcceleratorError").write_text("2")  # CUDA's own "out of memory"
    refused(client.post(f"{path}/classify", files=files()), 503, "model_unavailable")
    refused(add(client, path, "new", 1), 503, "model_unavailable")
    refused(client.get("/readyz"), 503, "model_unavailable")
    ok(client.get("/healthz"))

    fault.unlink()
    wait_until(lambda: client.get("/readyz").is_success)
    assert (ok(client.get(path)), classify(client, path)) == same((before, answers))


def test_a_fatal_device_error_drains_the_replica_and_ends_it(service, client):
    path, body = create(client), png("ring")
    with begin(service, f"{path}/support?label=ring", body, sent=10) as upload:
        wait_until(lambda: metric(client, "fewsight_pending_requests", kind="change"))
        (service.folder / "fault-AcceleratorError").touch()
        refused(client.post(f"{path}/classify", files=files()), 503, "model_unavailable")
        for probe in ("/healthz", "/readyz"):
            assert "Restart" in refused(client.get(probe), 503, "model_unavailable")["detail"]
        upload.sendall(body[10:])
        assert status_of(upload) == 503
    assert service.process.wait(PATIENCE) == 2
    assert "The device has failed, so the service has stopped." in service.log
