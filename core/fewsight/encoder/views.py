"""The views that need no more work of the backbone: where things are, what is in the middle, and the tones."""

import torch
import torch.nn.functional as F
from torch import Tensor

_CELLS = 4
_LAYOUT_CHANNELS = 64
_BINS = 5  # along each of red, green and blue
_COLOUR_SAMPLES = 56  # along a side
_COLOUR_FOCUS = 0.6  # the deviation of a pixel's weight from the middle, in half sides
# For each number that `levels` describes: its waves, in radians for one unit of it, and the length of each.
_WAVES = {
    "level": ((0.25, 0.5, 1, 2, 4, 8, 16, 32), 0.35),
    "sign": ((1,), 0.35),
    "range": ((0.125, 0.25, 0.5, 1, 2), 0.35),
    "reach": ((0.25, 0.5, 1), 0.2),
}
_TINY = 1e-30

LAYOUT_WIDTH = _CELLS**2 * _LAYOUT_CHANNELS
LEVELS_WIDTH = 2 * sum(len(waves) for waves, _ in _WAVES.values())
COLOUR_WIDTH = _BINS**3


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


def levels(pixels: Tensor, stretch: Tensor) -> Tensor:  # [row, column, 3], [4] -> [channel]
    """Describe what stretching took from a deep grey image. It has unit length, or is zero if `stretch` is NaN.

    Each number is a logarithm, read by waves an octave apart. So a difference counts in any unit, whether it is
    tenfold or a few hundredths, as between two temperatures in kelvin. Only the reach notices a glint or a hot spot.
    """
    black, white, lowest, highest = stretch
    shares = pixels[::2, ::2, 0].double().quantile(stretch.new_tensor([0.02, 0.5, 0.98])) / 255
    dark, level, bright = (black + shares * (white - black)).maximum(lowest).minimum(highest)
    least = (level.abs() / 1e6).clamp_min(_TINY)  # for a flat frame
    width = (bright - dark).maximum(least)
    numbers = {
        "level": level.hypot(width).log(),
        "sign": (level / width).atan(),
        "range": width.log(),
        "reach": (highest - lowest).maximum(least).log(),
    }
    angles = torch.cat([numbers[name] * stretch.new_tensor(waves) for name, (waves, _) in _WAVES.items()])
    lengths = stretch.new_tensor([length for waves, length in _WAVES.values() for _ in waves])
    described = (lengths[:, None] * torch.stack([angles.cos(), angles.sin()], 1)).flatten().float()
    return torch.where(black.isnan(), 0, F.normalize(described, dim=0))


def tones(pixels: Tensor, stretch: Tensor | None) -> Tensor:  # [channel]
    """Give both views of the pixels themselves."""
    return torch.cat(
        [colour(pixels), torch.zeros(LEVELS_WIDTH) if stretch is None else levels(pixels, stretch)]
    )


def colour(pixels: Tensor) -> Tensor:  # [row, column, 3], uint8 -> [bin]
    """Give the square root of a soft histogram of RGB, in which the middle counts most. It has unit length."""
    rows, columns = (max(1, side // _COLOUR_SAMPLES) for side in pixels.shape[:2])
    values = pixels[rows // 2 :: rows, columns // 2 :: columns] * ((_BINS - 1) / 255)
    down, across = (torch.linspace(-1, 1, side, device=pixels.device).square() for side in values.shape[:2])
    weights = (-(down[:, None] + across) / (2 * _COLOUR_FOCUS**2)).flatten().softmax(0)
    bins = torch.arange(_BINS, device=pixels.device)
    red, green, blue = (1 - (values.flatten(0, 1)[..., None] - bins).abs()).relu().unbind(1)  # [pixel, level]
    return ((red[:, :, None] * green[:, None]).flatten(1).T @ (blue * weights[:, None])).flatten().sqrt()
