from contextlib import ExitStack

import pytest

from fewsight.config import BackboneConfig, CcmnetConfig, ModelConfig
from fewsight.model.checkpoint import save_checkpoint
from fewsight.model.network import Network
from tests.deploy.containers import Store
from tests.servers import Service


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("store"), password="secret") as store:
        yield store


@pytest.fixture(scope="package")
def replicas(store, tmp_path_factory):
    """Two, on one store. What they answer doesn't matter here, so the checkpoint is tiny and untrained."""
    checkpoint = tmp_path_factory.mktemp("checkpoint") / "tiny.safetensors"
    config = ModelConfig(backbone=BackboneConfig(name="conv4", image_size=32), ccmnet=CcmnetConfig())
    save_checkpoint(Network(config), checkpoint)
    settings = {"checkpoint": checkpoint, "redis_url": store.url}
    with ExitStack() as stack:
        services = [Service(tmp_path_factory.mktemp("replica"), **settings) for _ in range(2)]
        for service in services:
            stack.callback(service.launch().stop)
        yield [service.start() for service in services]
