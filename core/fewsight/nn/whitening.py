"""A metric that discounts the directions in which images of one class differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from fewsight.nn.fitted import Fitted

_BLOCK = 384


@dataclass(eq=False)
class Whitening(Fitted):
    """x ↦ x·T, where T·Tᵀ = (I + RᵀR)⁻¹ for residuals R.

    With few residuals T = I − leftᵀ·right·left, a low-rank step (Andrews' square-root form). With many, `right` is
    T itself and `left` is empty. So the cost is linear in the images, and never above that of a dense matrix.
    """

    left: Tensor
    right: Tensor

    @classmethod
    def fit(cls, residuals: Tensor) -> Self:  # [image, channel]
        images, channels = residuals.shape
        eye = torch.eye(images if 2 * images < channels else channels, device=residuals.device)
        if 2 * images < channels:
            root = cholesky(eye + residuals @ residuals.T)
            left = solve_triangular(root, residuals, upper=False)
            return cls(left, solve_triangular(root + eye, root, upper=False))
        root = cholesky(_scatter(residuals) + eye)
        return cls(residuals[:0], solve_triangular(root, eye, upper=False).T)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.left) == len(self.right):
            return x - x @ self.left.T @ self.right @ self.left
        edges = _edges(
            len(self.right)
        )  # T is upper triangular, so nearly half of the products are with zeros
        return torch.cat([x[..., :stop] @ self.right[:stop, start:stop] for start, stop in edges], dim=-1)


def _edges(channels: int) -> Iterator[tuple[int, int]]:
    return pairwise([*range(0, channels, _BLOCK), channels])


def _scatter(residuals: Tensor) -> Tensor:
    """RᵀR, for little more than the cost of its lower half."""
    channels = residuals.shape[1]
    lower = torch.cat(
        [
            F.pad(residuals[:, start:stop].T @ residuals[:, :stop], (0, channels - stop))
            for start, stop in _edges(channels)
        ]
    ).tril()
    return lower + lower.tril(-1).T


def shrunk_whitening(covariance: Tensor, shrinkage: float) -> Tensor:
    """T with T·Tᵀ = (C + shrinkage · mean variance · I)⁻¹."""
    eye = torch.eye(len(covariance), device=covariance.device)
    ridge = shrinkage * covariance.diagonal().mean().clamp_min(1e-8)
    whitening: Tensor = solve_triangular(cholesky(covariance + ridge * eye), eye, upper=False).T
    return whitening
