"""Pillow's resizing, as matrix products.

ONNX has `Resize`, but runtimes differ in whether it antialiases. And it must be Pillow's to the last level, since int8
magnifies one pixel's rounding into a change of a few hundredths in a confidence.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Kernel = Callable[[Tensor], Tensor]
_HALF = 2**11  # Pillow's weights have 22 bits, and float32 sums each half of those exactly


def bicubic(offsets: Tensor) -> Tensor:
    x = offsets.abs()
    return (x < 1) * ((1.5 * x - 2.5) * x * x + 1) - 0.5 * ((x >= 1) & (x < 2)) * (((x - 5) * x + 8) * x - 4)


def box_filter(offsets: Tensor) -> Tensor:
    return ((offsets > -0.5) & (offsets <= 0.5)).to(offsets.dtype)


def resized(image: Tensor, rows: int, columns: int, kernel: Kernel = bicubic) -> Tensor:
    """Resize [row, column, 3], across and then down. It gives whole levels, as floats."""
    return _along(_along(image.permute(2, 0, 1).float(), columns, kernel).mT, rows, kernel).permute(2, 1, 0)


def _along(lines: Tensor, after: int, kernel: Kernel) -> Tensor:
    """Resize the last axis."""
    before = lines.shape[-1]
    old, new = (2 * torch.arange(length).to(torch.float64) + 1 for length in (before, after))
    weights = kernel((old[:, None] * after - new * before) / (2 * torch.sym_max(before, after)))
    weights = (weights / weights.sum(0) * _HALF**2).round().float()
    high = (weights / _HALF).floor()
    total = lines @ high + (lines @ (weights - _HALF * high) / _HALF).floor()
    return (total / _HALF + 0.5).floor().clamp(0, 255)
