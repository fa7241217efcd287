"""Rigid registration: the turn and the shift that lay each of some pictures over another, by cross-correlation."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_TURNS = 36
# On the misfit of a quarter turn, so that a part is left as it lies unless turning helps much.
_TURN_PENALTY = 0.15
_LEAST_MISFIT = 0.05  # so that this holds for a symmetric part too


class Registration(NamedTuple):
    correlation: Tensor  # [picture], up to 1
    transform: Tensor  # [picture, 2, 3]: from the target's coordinates to the picture's, for `affine_grid`


def turns_of(target: Tensor) -> Tensor:  # [channel, row, column] -> [turn, channel, row, column]
    """Turn a picture, whose cells are square, all the way round in steps. The first is as it lies."""
    turns = _rotations(-_angles(target), target.shape[2] / target.shape[1])
    return warp(target.expand(_TURNS, -1, -1, -1), F.pad(turns, (0, 1)))


def register(pictures: Tensor, turns: Tensor) -> Registration:
    """Register `pictures` [picture, channel, row, column] to a target, given as its `turns`.

    Every turn and every shift is tried, and the best is refined between its neighbours.
    """
    (rows, columns), angles = turns.shape[2:], _angles(turns)
    correlations = correlate(pictures, turns)
    correlations -= misfit(correlations) * _TURN_PENALTY * (1 - angles.cos())[:, None, None]
    best, place = _summit(correlations)
    shift = (2 * place[:, 1:].flip(1) + 1) % 2 - 1
    rotation = _rotations(2 * math.pi * place[:, 0], columns / rows)
    return Registration(best, torch.cat([rotation, shift[..., None]], dim=2))


def correlate(pictures: Tensor, targets: Tensor) -> Tensor:  # [picture, target, row, column]
    """Give each pair's correlation at every shift, which wraps around.

    The Fourier transforms are matrix products: the grids are small, and every ONNX runtime has those.
    """
    cos, sin = _waves(targets.shape[2], targets.shape[3], targets.device)
    first, second = (_standardised(each).flatten(2) for each in (pictures, targets))
    (a, b), (c, d) = ((each @ cos, each @ sin) for each in (first[:, None], second))
    correlations = (a * c + b * d).sum(2) @ cos + (b * c - a * d).sum(2) @ sin
    return correlations.view(len(pictures), -1, *targets.shape[2:]) / len(cos)


def misfit(correlation: Tensor) -> Tensor:
    return 1 + _LEAST_MISFIT - correlation


def warp(pictures: Tensor, transform: Tensor) -> Tensor:
    grid = F.affine_grid(transform, list(pictures.shape), align_corners=False)
    return F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)


def _angles(like: Tensor) -> Tensor:  # [turn]
    return torch.arange(_TURNS, device=like.device) * (2 * math.pi / _TURNS)


def _waves(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:  # each [cell, frequency]
    places = (torch.arange(side, device=device) for side in (rows, columns))
    down, across = (each.outer(each) % len(each) / len(each) for each in places)
    angles = 2 * math.pi * (down[:, None, :, None] + across[:, None]).flatten(2).flatten(0, 1)
    return angles.cos(), angles.sin()


def _rotations(angles: Tensor, aspect: float) -> Tensor:  # [angle, 2, 2]
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([cos, -sin / aspect, sin * aspect, cos], dim=1).view(-1, 2, 2)


def _standardised(pictures: Tensor) -> Tensor:
    centred = pictures - pictures.mean((2, 3), keepdim=True)
    return F.normalize(centred.flatten(1)).view_as(pictures)


def _summit(volumes: Tensor) -> tuple[Tensor, Tensor]:
    """Find the top of each periodic volume, and its place [volume, axis] in shares of the axes, by parabolas."""
    flat, sizes = volumes.flatten(1), torch.tensor(volumes.shape[1:], device=volumes.device)
    strides = sizes.new_tensor([math.prod(volumes.shape[axis + 1 :]) for axis in range(1, volumes.ndim)])
    top, index = flat.max(1, keepdim=True)
    cell = index // strides % sizes
    before, after = (flat.gather(1, index + ((cell + step) % sizes - cell) * strides) for step in (-1, 1))
    offset = (after - before) / (2 * (2 * top - before - after)).clamp_min(1e-6)
    return top[:, 0], (cell + offset) / sizes
