"""A metric that discounts the directions in which images of one class differ."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular


@dataclass(frozen=True)
class Whitening:
    """x ↦ x·T, where T·Tᵀ = (I + RᵀR)⁻¹ for residuals R.

    With few residuals T = I − leftᵀ·right, a low-rank step (Andrews' square-root form). With many, `right` is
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
            left, right = (solve_triangular(factor, residuals, upper=False) for factor in (root, root + eye))
            return cls(left, right)
        root = cholesky(eye + residuals.T @ residuals)
        return cls(residuals[:0], solve_triangular(root, eye, upper=False).T)

    def __call__(self, x: Tensor) -> Tensor:
        if len(self.left) == len(self.right):
            return x - x @ self.left.T @ self.right
        return x @ self.right


def shrunk_whitening(covariance: Tensor, shrinkage: float) -> Tensor:
    """T with T·Tᵀ = (C + shrinkage · mean variance · I)⁻¹."""
    eye = torch.eye(len(covariance), device=covariance.device)
    ridge = shrinkage * covariance.diagonal().mean().clamp_min(1e-8)
    whitening: Tensor = solve_triangular(cholesky(covariance + ridge * eye), eye, upper=False).T
    return whitening
