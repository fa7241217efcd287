import json
import os
import subprocess
import sys

import pytest
import torch
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fewsight.config import BackboneConfig, ModelConfig
from fewsight.errors import CheckpointError
from fewsight.model.checkpoint import SHIPPED, load_checkpoint, save_checkpoint
from fewsight.model.network import Network, digest
from tests.servers import free_port


@pytest.fixture
def network():
    return Network(ModelConfig(backbone=BackboneConfig(name="conv4", image_size=32)))


@pytest.fixture
def path(network, tmp_path):
    save_checkpoint(network, tmp_path / "mine.safetensors")
    return tmp_path / "mine.safetensors"


def metadata_of(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def rewrite(path, **changes):
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    metadata = metadata_of(path) | changes
    save_file(weights, path, metadata | {"checksum": digest(metadata["config"], None, weights)})


def test_a_checkpoint_loads_as_it_was_saved(network, path):
    loaded = load_checkpoint(path)
    assert (loaded.config, loaded.fingerprint()) == (network.config, network.fingerprint())


@torch.no_grad()
def test_new_heads_keep_the_cached_features_and_a_new_backbone_does_not(network):
    whole, encoder = network.fingerprint(), network.encoder_fingerprint()
    network.heads.calibrator.log_scale += 1
    assert (network.fingerprint() == whole, network.encoder_fingerprint() == encoder) == (False, True)
    next(network.backbone.parameters()).add_(1)
    assert network.encoder_fingerprint() != encoder


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-2] + b"!!", lambda data: b""])
def test_a_damaged_file_says_so(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CheckpointError, match="is damaged"):
        load_checkpoint(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, fewsight_format="3")
    with pytest.raises(CheckpointError, match="has format 3, and this release reads up to 2"):
        load_checkpoint(path)


def test_unknown_metadata_is_ignored(network, path):
    rewrite(path, trained_on="later")
    assert load_checkpoint(path).fingerprint() == network.fingerprint()


def test_an_unknown_setting_asks_for_an_upgrade(path):
    rewrite(path, config=json.dumps(json.loads(metadata_of(path)["config"]) | {"flux": 1}))
    with pytest.raises(CheckpointError, match="sets flux"):
        load_checkpoint(path)


def test_weights_for_another_network_are_refused(path):
    rewrite(path, config=metadata_of(path)["config"].replace("conv4", "resnet12"))
    with pytest.raises(CheckpointError, match="don't fit its backbone, resnet12"):
        load_checkpoint(path)


def test_other_files_and_names_are_refused(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(CheckpointError, match="not a Fewsight checkpoint"):
        load_checkpoint(tmp_path / "other.safetensors")
    with pytest.raises(CheckpointError, match="one of fast, default, accurate"):
        load_checkpoint("fastest")


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_checkpoint_is_small_and_pinned_and_holds_both_methods(name):
    config = TypeAdapter(ModelConfig).validate_json(metadata_of(SHIPPED[name])["config"])
    assert SHIPPED[name].stat().st_size < 5_000_000
    assert len(config.backbone.revision) == 40
    assert config.ccmnet is not None
    assert config.to_json() == metadata_of(SHIPPED[name])["config"]


def load_without_a_hub(**environment):
    script = "from fewsight.model.checkpoint import load_checkpoint; load_checkpoint('default')"
    environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"} | environment
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)


def test_a_later_start_needs_no_network(model):
    result = load_without_a_hub()
    assert (result.returncode, result.stderr) == (0, "")


def test_a_failed_download_says_what_to_do(tmp_path):
    result = load_without_a_hub(HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert "Could not download facebook/dinov2-small" in result.stderr
    assert "copy ~/.cache/huggingface" in result.stderr
