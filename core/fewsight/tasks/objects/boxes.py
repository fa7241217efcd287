"""Boxes as tensors [..., 4] of x0, y0, x1, y1."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fewsight.results import Box

_TINY = 1e-12


def as_tensor(boxes: Iterable[Box]) -> Tensor:  # [box, 4]
    return torch.tensor(list(boxes), dtype=torch.float32).view(-1, 4)


def centres(boxes: Tensor) -> Tensor:  # [..., 2]
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:  # [..., 2]
    return boxes[..., 2:] - boxes[..., :2]


def iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Give the intersection over the union, broadcast."""
    shared = boxes[..., 2:].minimum(others[..., 2:]) - boxes[..., :2].maximum(others[..., :2])
    both = _area(shared.relu())
    return both / (_area(sides(boxes)) + _area(sides(others)) - both).clamp_min(_TINY)


def distance_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """Give DIoU (Zheng et al. 2020), which has a gradient even where two boxes don't meet."""
    hull = boxes[..., 2:].maximum(others[..., 2:]) - boxes[..., :2].minimum(others[..., :2])
    return iou(boxes, others) - (centres(boxes) - centres(others)).square().sum(-1) / hull.square().sum(-1)


def mirrored(boxes: Tensor, axis: int) -> Tensor:
    """Mirror boxes in fractions: left to right for the axis 0, and top to bottom for 1."""
    return torch.where(torch.arange(4, device=boxes.device) % 2 == axis, 1 - boxes.roll(2, -1), boxes)


def _area(lengths: Tensor) -> Tensor:
    return lengths[..., 0] * lengths[..., 1]
