"""The views that need no more work of the backbone: where things are, what is in the middle, and the colours."""

import torch
import torch.nn.functional as F
from torch import Tensor

_CELLS = 4
_LAYOUT_CHANNELS = 64
_LEVELS = 5
_COLOUR_SAMPLES = 56  # along a side
_COLOUR_FOCUS = 0.6  # the deviation of a pixel's weight from the middle, in half sides

LAYOUT_WIDTH = _CELLS**2 * _LAYOUT_CHANNELS
COLOUR_WIDTH = _LEVELS**3


def layout_and_centre(patches: Tensor) -> tuple[Tensor, Tensor]:
    """From a square of patches [image, patch, channel], give two unit vectors an image.

    The layout is how each cell of a grid differs from the whole, so it knows left from right. Its channels are
    folded to a few, which keeps their cosines nearly as they were. The centre is the mean of the middle quarter.
    """
    side = round(patches.shape[1] ** 0.5)
    cells = F.adaptive_avg_pool2d(patches.float().mT.unflatten(2, (side, side)), _CELLS)
    centre = cells[..., 1:-1, 1:-1].mean((2, 3))
    cells = (cells - cells.mean((2, 3), keepdim=True)).flatten(2).mT  # [image, cell, channel]
    folded = F.pad(cells, (0, -cells.shape[2] % _LAYOUT_CHANNELS)).unflatten(2, (-1, _LAYOUT_CHANNELS)).sum(2)
    return F.normalize(folded.flatten(1)), F.normalize(centre)


def colour(pixels: Tensor) -> Tensor:  # [row, column, 3], uint8 -> [bin]
    """Give the square root of a soft histogram of RGB, in which the middle counts most. It has unit length."""
    rows, columns = (max(1, side // _COLOUR_SAMPLES) for side in pixels.shape[:2])
    levels = pixels[rows // 2 :: rows, columns // 2 :: columns] * ((_LEVELS - 1) / 255)
    down, across = (torch.linspace(-1, 1, side, device=pixels.device).square() for side in levels.shape[:2])
    weights = (-(down[:, None] + across) / (2 * _COLOUR_FOCUS**2)).flatten().softmax(0)
    bins = torch.arange(_LEVELS, device=pixels.device)
    red, green, blue = (1 - (levels.flatten(0, 1)[..., None] - bins).abs()).relu().unbind(1)  # [pixel, level]
    return ((red[:, :, None] * green[:, None]).flatten(1).T @ (blue * weights[:, None])).flatten().sqrt()
