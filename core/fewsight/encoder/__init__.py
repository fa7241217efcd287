"""Pixels to features, by the fastest path that the backbone and the device allow."""

import torch

from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.cores import LEAST_AGREEMENT, precisions
from fewsight.encoder.cuda import CudaEncoder
from fewsight.encoder.devices import find_device

__all__ = ["Encoder", "find_device", "make_encoder"]


def make_encoder(network: Weights, device: torch.device) -> Encoder:
    if device.type == "cuda":
        return CudaEncoder(network, device)
    if not isinstance(network.backbone, VisionTransformer):
        return Encoder(
            network, device, "reference (float32): int8 is only for DINOv2, or a named `architecture`"
        )
    if precisions() == ("float32",):
        return Encoder(network, device, "reference (float32): FEWSIGHT_CPU_PRECISION asks for it")
    from fewsight.encoder.cpu import CpuEncoder  # loads ONNX Runtime

    for precision in precisions():
        tuned = CpuEncoder(network, precision)
        if tuned.agreement >= LEAST_AGREEMENT:
            return tuned
    reason = f"{precision} would change this backbone's features too much (cosine {tuned.agreement:.2f})"
    return Encoder(network, device, f"reference (float32): {reason}")
