"""What every backbone gives."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

GRID = 8
"""Feature maps are pooled to this many patches a side: more costs storage and gains the local stage nothing."""

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Activations(NamedTuple):
    patches: Tensor  # [image, patch, channel]: the last feature map
    summaries: Tensor  # [image, sum(widths)]: the pooled output, then earlier layers' mean tokens


class Backbone(nn.Module):
    """Takes uint8 pixels [image, height, width, 3] and normalises them itself, on their device."""

    channels: int
    widths: tuple[int, ...] = ()
    """The length of each summary."""
    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
    ) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)  # [image, 3, height, width]

    def forward(self, pixels: Tensor) -> Activations:
        raise NotImplementedError

    def frame(self, size: tuple[int, int], patches: int) -> tuple[int, int] | None:
        """The width and height that cut an image of this size into about so many patches, if it takes any shape."""
        return None

    def tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        """What inspection compares, [image, row, column, depth, channel], and if `whole` what `forward` gives."""
        activations = self.forward(pixels)
        side = math.isqrt(activations.patches.shape[1])
        return activations.patches.unflatten(1, (side, side))[..., None, :], activations


def pool_map(feature_map: Tensor) -> Tensor:
    """[image, channel, height, width] to [image, patch, channel], on a grid of at most `GRID` a side."""
    if max(feature_map.shape[-2:]) > GRID:
        feature_map = F.adaptive_avg_pool2d(feature_map, GRID)
    return feature_map.flatten(2).transpose(1, 2)


def pool_tokens(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """`pool_map` for a transformer's [image, token, channel], whose last rows × columns tokens are the patches."""
    return pool_map(tokens[:, -math.prod(grid) :].unflatten(1, grid).permute(0, 3, 1, 2))


def tapped(depth: int) -> tuple[int, ...]:
    """The layers, counted from 1, whose output is summarised: a quarter, half and three quarters of the way."""
    return tuple(sorted({max(1, depth * quarter // 4) for quarter in (1, 2, 3)}))
