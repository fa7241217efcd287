"""Heat maps and boxes: from one to the other."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor

from fewsight.results import Box, Highlights, Region

_MOST_REGIONS = 8
_HOT = 0.5
_BOX_GRID = (32, 32)


def highlights(heat: Tensor, *, has_regions: bool = True) -> Highlights:
    """Find the regions of `heat` [row, column]: components of the hot patches or, if none is, of the warmest."""
    values = heat.double().round(decimals=5).numpy(force=True)
    (height, width), top = values.shape, values.max()
    level = max(_HOT, 0.7 * top) if top >= _HOT else 0.9 * top
    components, _ = scipy.ndimage.label((values >= level) & (has_regions and top > 0), np.ones((3, 3)))
    regions = [
        Region(
            (xs.start / width, ys.start / height, xs.stop / width, ys.stop / height),
            float(values[components == number].max()),
        )
        for number, (ys, xs) in enumerate(scipy.ndimage.find_objects(components), 1)
    ]
    return Highlights(values.tolist(), sorted(regions, key=lambda region: -region.score)[:_MOST_REGIONS])


def of_favour(favour: Tensor) -> Highlights:
    """Draw the local stage's square of patches. The most favourable is 1, and those that aren't are 0."""
    heat = favour.relu() / favour.max().clamp_min(1e-6)
    return highlights(heat.view(math.isqrt(len(heat)), -1))


def of_boxes(boxes: Sequence[Box]) -> Highlights:
    heat = coverage(boxes, _BOX_GRID) if boxes else torch.zeros(_BOX_GRID)
    return Highlights(highlights(heat, has_regions=False).heatmap, [Region(box, 1.0) for box in boxes])


def coverage(boxes: Sequence[Box], grid: tuple[int, int]) -> Tensor:  # [row, column]
    """The share of each patch that the best box covers."""

    def along(low: float, high: float, cells: int) -> Tensor:
        edges = torch.arange(cells, dtype=torch.float64)
        return (high * cells - edges).clamp(0, 1) - (low * cells - edges).clamp(0, 1)

    return (
        torch.stack([along(y0, y1, grid[0]).outer(along(x0, x1, grid[1])) for x0, y0, x1, y1 in boxes])
        .amax(0)
        .float()
    )
