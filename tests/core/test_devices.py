"""Choosing a device. The cards are mocked at torch's own interface."""

import pytest
import torch

from fewsight.encoder import find_device
from fewsight.errors import DeviceError
from fewsight.model import Model
from fewsight.nn import whitening
from fewsight.nn.ccmnet import SharedGateCcmnet
from fewsight.nn.dn4 import AddedLocalStage
from tests.cuda_errors import OUT_OF_MEMORY


@pytest.fixture
def card(monkeypatch):
    def plug_in(capability):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"])
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))

    return plug_in


def old_driver(_):
    raise RuntimeError(
        "The NVIDIA driver on your system is too old (found version 12040).\nPlease update it."
    )


def full(*_):
    raise OUT_OF_MEMORY["cuda"]()


def test_a_missing_device_is_refused():
    with pytest.raises(DeviceError, match="no device 'cuda:99'"):
        find_device("cuda:99")


@pytest.mark.parametrize(
    ("capability", "cause"),
    [
        (lambda _: (7, 0), "sm_70 card.*needs sm_75"),
        (old_driver, "driver 580.*too old"),
        (full, "used: it has too little free memory"),
    ],
)
def test_an_unusable_card_is_named_and_auto_takes_the_cpu(card, caplog, capability, cause):
    card(capability)
    with pytest.raises(DeviceError, match=cause) as caught:
        find_device("cuda")
    assert find_device("auto").type == "cpu"
    assert caplog.messages == [f"Running on the CPU, because {caught.value}"]


def test_a_usable_card_is_taken_and_needs_no_compiler(card):
    card(lambda _: (8, 9))
    assert find_device("auto") == torch.device("cuda:0")
    assert not torch.backends.python_native.triton.enabled


def test_weights_that_do_not_fit_get_a_clear_error(monkeypatch):
    monkeypatch.setattr("fewsight.model.loaded.make_encoder", full)
    with pytest.raises(DeviceError, match="too little free memory for the model"):
        Model.load("fast", device="cpu")


def test_loading_a_model_runs_its_linear_algebra_and_both_methods(monkeypatch):
    ran = set()

    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **options: ran.add(owner) or real(*args, **options))

    watched = {whitening: "cholesky", SharedGateCcmnet: "forward", AddedLocalStage: "forward"}
    for owner, name in watched.items():
        watch(owner, name)
    Model.load("fast", device="cpu")
    assert ran == set(watched)
