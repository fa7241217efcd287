"""Augmentation of a whole batch at once, on its device, so that no loader processes are needed."""

import math
from collections.abc import Collection
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Augmentation = Literal["crop", "flip", "jitter"]

_LEAST_AREA = 0.5
_JITTER = 0.4


def augment(pixels: Tensor, kinds: Collection[Augmentation], seed: int) -> Tensor:
    """[image, height, width, 3] from 0 to 255, in and out: a random resized crop, a flip, and colour jitter."""
    draws = torch.rand(8, len(pixels), generator=torch.Generator().manual_seed(seed)).to(pixels.device)
    area, aspect, left, top, mirror, brightness, contrast, saturation = draws
    x = pixels.float()
    if "flip" in kinds:
        x = torch.where(mirror[:, None, None, None] < 0.5, x.flip(2), x)
    if "crop" in kinds:
        side = (_LEAST_AREA + (1 - _LEAST_AREA) * area).sqrt()
        stretch = ((aspect - 0.5) * math.log(4 / 3)).exp()
        width, height, zero = (
            (side * stretch).clamp_max(1),
            (side / stretch).clamp_max(1),
            torch.zeros_like(side),
        )
        terms = [width, zero, (1 - width) * (2 * left - 1), zero, height, (1 - height) * (2 * top - 1)]
        planes = x.permute(0, 3, 1, 2)
        grid = F.affine_grid(torch.stack(terms, 1).view(-1, 2, 3), list(planes.shape), align_corners=False)
        x = F.grid_sample(planes, grid, padding_mode="border", align_corners=False).permute(0, 2, 3, 1)
    if "jitter" in kinds:
        for draw, axes in ((brightness, None), (contrast, (1, 2, 3)), (saturation, (3,))):
            neutral = 0 if axes is None else x.mean(axes, keepdim=True)
            x = (neutral + (x - neutral) * (1 + _JITTER * (2 * draw - 1))[:, None, None, None]).clamp(0, 255)
    return x.contiguous()
