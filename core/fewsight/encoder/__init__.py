"""Pixels to features, by the fastest path that the backbone and the device allow."""

import torch

from fewsight.backbones.dinov2 import Dinov2
from fewsight.encoder.base import Encoder
from fewsight.encoder.cuda import CudaEncoder
from fewsight.errors import DeviceError
from fewsight.network import Network

__all__ = ["Encoder", "find_device", "make_encoder"]

_LEAST_AGREEMENT = 0.97


def find_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if (wanted := "cuda:0" if name == "cuda" else name) not in present:
        raise DeviceError(
            f"There is no device {name!r} here; choose from {', '.join(['auto', 'cpu', *present])}."
        )
    return torch.device(wanted)


def make_encoder(network: Network, device: torch.device) -> Encoder:
    if device.type == "cuda":
        return CudaEncoder(network, device)
    if not isinstance(network.backbone, Dinov2):
        return Encoder(network, device, "reference (float32): the int8 path is for DINOv2 backbones only")
    from fewsight.encoder.cpu import CpuEncoder  # loads ONNX Runtime

    tuned = CpuEncoder(network)
    if tuned.agreement >= _LEAST_AGREEMENT:
        return tuned
    reason = f"int8 would change this backbone's features too much (cosine {tuned.agreement:.2f})"
    return Encoder(network, device, f"reference (float32): {reason}")
