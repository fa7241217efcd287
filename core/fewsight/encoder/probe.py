"""What int8 would do to a backbone, found by running it on two made-up pictures."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones import Activations
from fewsight.backbones.dinov2 import Dinov2

_SPIKE = 12
"""A neuron spikes if its peak is this many times that of the layer's most active others."""
_KEPT_EXACT = 32


class Probe(NamedTuple):
    pixels: Tensor
    activations: Activations
    spiking: list[Tensor]
    """For each block, the MLP neurons to keep out of int8. Larger DINOv2s have a few that reach a hundred on
    one token; on a scale that spans those, all others would round to zero."""

    def agreement(self, other: Activations) -> float:
        pairs = zip(self.activations, other, strict=True)
        return min(float(F.cosine_similarity(a.flatten(1), b.flatten(1)).min()) for a, b in pairs)


@torch.no_grad()
def probe(backbone: Dinov2, size: int) -> Probe:
    spiking = []

    def watch(_: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks = inputs[0].amax((0, 1))
        highest = peaks.topk(min(_KEPT_EXACT, len(peaks)))
        spikes = highest.values[0] > _SPIKE * highest.values[-1]
        spiking.append(highest.indices if spikes else highest.indices[:0])

    hooks = [block.get_submodule("contract").register_forward_pre_hook(watch) for block in backbone.blocks]
    pixels = _pictures(size)
    activations = backbone(pixels)
    for hook in hooks:
        hook.remove()
    return Probe(pixels, activations, spiking)


def _pictures(size: int) -> Tensor:
    """Coloured clouds, and a disc of them on white. Spikes need some plain background."""
    generator = torch.Generator().manual_seed(0)
    octaves = (torch.rand(1, 3, side, side, generator=generator) for side in (3, 9, 27))
    clouds = torch.cat([F.interpolate(octave, size, mode="bicubic") for octave in octaves]).mean(0)
    axis = torch.linspace(-1, 1, size)
    disc = torch.where(axis.hypot(axis[:, None]) < 0.6, clouds / 2, 1.0)
    return (255 * torch.stack([clouds, disc]).clamp(0, 1)).permute(0, 2, 3, 1).to(torch.uint8)
