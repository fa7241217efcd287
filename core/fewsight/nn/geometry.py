"""The views that a crop loses: an object's size in its frame, and its proportions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.config import View

_BINS = 48
_SMALLEST, _MOST_ELONGATED = -4.7, 2.35  # logarithms
_BLUR = 1.5  # in bins: sizes that differ by a quarter are about half alike

GEOMETRY = (View("size", _BINS, 1.0), View("proportions", _BINS, 0.3))


def geometry(boxes: Tensor) -> Tensor:  # [box, 4], in fractions -> [box, channel]
    """Give each view as a soft histogram of one value, so that a cosine falls as two values part."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).clamp_min(1e-6).log().unbind(1)
    values = torch.stack(
        [(width + height) / (2 * _SMALLEST), 0.5 + (width - height) / (2 * _MOST_ELONGATED)], 1
    )
    offsets = (_BINS - 1) * values.clamp(0, 1)[..., None] - torch.arange(_BINS, device=boxes.device)
    return F.normalize((-(offsets / _BLUR).square().clamp_max(30) / 2).exp(), dim=2).flatten(1)
