"""Tests about storage and faults use a tiny Conv-4, which starts and runs in no time."""

import pytest

from tests.servers import Service, Valkey
from tests.service.helpers import write_checkpoint


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("checkpoint") / "tiny.safetensors")


@pytest.fixture(scope="package")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="package")
def service(tmp_path_factory, tiny, valkey):
    with Service(tmp_path_factory.mktemp("service"), checkpoint=tiny, redis_url=valkey.url) as server:
        yield server


@pytest.fixture(scope="package")
def real(tmp_path_factory, valkey):
    """The default checkpoint, on the same Redis as `service`."""
    with Service(tmp_path_factory.mktemp("real"), redis_url=valkey.url) as server:
        yield server


@pytest.fixture
def client(service):
    return service.client
