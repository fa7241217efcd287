"""Heat maps and boxes: from one to the other."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fewsight.results import Box, Highlights, Region

_MOST_REGIONS = 8
_HOT = 0.5
_BOX_GRID = (32, 32)


def highlights(heat: Tensor, *, has_regions: bool = True) -> Highlights:
    """`heat` is [row, column]. A region is a run of touching patches that are hot or, if none is, the warmest."""
    rows: list[list[float]] = heat.double().round(decimals=5).tolist()
    height, width, top = len(rows), len(rows[0]), max(map(max, rows))
    level = max(_HOT, 0.7 * top) if top >= _HOT else 0.9 * top
    hot = {
        (y, x) for y in range(height) for x in range(width) if has_regions and rows[y][x] >= level and top > 0
    }
    regions: list[Region] = []
    while hot and len(regions) < _MOST_REGIONS:
        hot.remove(seed := max(sorted(hot), key=lambda at: rows[at[0]][at[1]]))
        cells = [seed]
        for y, x in cells:  # which grows
            touching = hot & {(y + dy, x + dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)}
            hot -= touching
            cells += touching
        ys, xs = zip(*cells, strict=True)
        box = min(xs) / width, min(ys) / height, (max(xs) + 1) / width, (max(ys) + 1) / height
        regions.append(Region(box, rows[seed[0]][seed[1]]))
    return Highlights(rows, regions)


def of_favour(favour: Tensor) -> Highlights:
    """From the local stage's square of patches. The most favourable is 1, and those that aren't are 0."""
    heat = favour.relu() / favour.max().clamp_min(1e-6)
    return highlights(heat.view(math.isqrt(len(heat)), -1))


def of_boxes(boxes: Sequence[Box]) -> Highlights:
    return Highlights(
        highlights(coverage(boxes, _BOX_GRID), has_regions=False).heatmap, [Region(box, 1.0) for box in boxes]
    )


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
