"""An encoder that fails under a running service."""

import sys

import pytest

from tests.rounding import same
from tests.servers import PATIENCE, Service, wait_until
from tests.service import faulty
from tests.service.helpers import add, begin, classify, create, files, metric, ok, png, refused, status_of


@pytest.fixture(scope="module")
def service(tmp_path_factory, tiny, valkey):
    service = Service(tmp_path_factory.mktemp("faulty"), checkpoint=tiny, redis_url=valkey.url)
    service.command = [sys.executable, faulty.__file__, "serve"]
    with service:
        yield service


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
