"""Calibration for int8: a transformer's activation outliers, and its float32 output, on two made-up pictures."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones import Activations
from fewsight.backbones.vit import VisionTransformer

_OUTLIER_RATIO = 12
"""A neuron is an outlier if its peak is this many times that of the layer's most active others."""
_NEURONS_IN_FLOAT32 = 32


class Calibration(NamedTuple):
    pixels: Tensor
    activations: Activations
    outliers: list[Tensor]
    """For each block, the MLP neurons to keep out of int8. Larger DINOv2s have a few that reach a hundred on
    one token; on a scale that spans those, all others would round to zero."""

    def agreement(self, other: Activations) -> float:
        pairs = zip(self.activations, other, strict=True)
        return min(float(F.cosine_similarity(a.flatten(1), b.flatten(1)).min()) for a, b in pairs)


@torch.no_grad()
def calibrate(backbone: VisionTransformer, size: int) -> Calibration:
    pixels = _pictures(size)
    with watching(backbone.blocks) as outliers:
        return Calibration(pixels, backbone(pixels), outliers)


@contextmanager
def watching(blocks: nn.ModuleList) -> Iterator[list[Tensor]]:
    """Gathers each block's outlier neurons from one pass."""
    outliers = []

    def watch(_: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks = inputs[0].amax((0, 1))
        highest = peaks.topk(min(_NEURONS_IN_FLOAT32, len(peaks)))
        stands_out = highest.values[0] > _OUTLIER_RATIO * highest.values[-1]
        outliers.append(highest.indices if stands_out else highest.indices[:0])

    hooks = [block.get_submodule("mlp.fc2").register_forward_pre_hook(watch) for block in blocks]
    try:
        yield outliers
    finally:
        for hook in hooks:
            hook.remove()


def _pictures(size: int) -> Tensor:
    """Coloured clouds, and a disc of them on white. Outliers need some plain background."""
    generator = torch.Generator().manual_seed(0)
    octaves = (torch.rand(1, 3, side, side, generator=generator) for side in (3, 9, 27))
    clouds = torch.cat([F.interpolate(octave, size, mode="bicubic") for octave in octaves]).mean(0)
    axis = torch.linspace(-1, 1, size)
    disc = torch.where(axis.hypot(axis[:, None]) < 0.6, clouds / 2, 1.0)
    return (255 * torch.stack([clouds, disc]).clamp(0, 1)).permute(0, 2, 3, 1).to(torch.uint8)
