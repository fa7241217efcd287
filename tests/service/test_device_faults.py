"""An encoder that fails under a running service."""

import sys

import pytest

from tests.servers import Service, wait_until
from tests.service import faulty
from tests.service.helpers import add, classify, create, files, ok, refused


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
    assert (ok(client.get(path)), classify(client, path)) == (before, answers)


def test_a_fatal_device_error_fails_the_liveness_probe_for_good(service, client):
    path = create(client)
    (fault := service.folder / "fault-AcceleratorError").touch()
    refused(client.post(f"{path}/classify", files=files()), 503, "model_unavailable")
    fault.unlink()
    for probe in ("/healthz", "/readyz"):
        assert "Restart" in refused(client.get(probe), 503, "model_unavailable")["detail"]
