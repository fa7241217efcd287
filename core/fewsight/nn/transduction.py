"""Transductive ICRL-Net: confidently labelled queries join their class, and the prototypes are made again."""

from dataclasses import dataclass, replace
from typing import Self

import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.calibration import Calibration
from fewsight.nn.fitted import Fitted

_ROUNDS = 3
_QUERY_WEIGHT = 0.5
_MOST_POOL = 4


@dataclass(eq=False)
class Refined(Fitted):
    """Prototypes that unlabelled images have joined."""

    prototypes: Tensor  # [class, channel], of unit length
    calibration: Calibration

    @classmethod
    def fit(cls, pool: Tensor, prototypes: Tensor, mass: Tensor, calibration: Calibration) -> Self:
        """Refine the prototypes. However large the pool, it can't outweigh the labels by more than `_MOST_POOL`."""
        joining = _joining(transduce(pool, prototypes, mass, calibration))
        joining = joining * (_MOST_POOL * mass / joining.sum(0).clamp_min(1e-6)).clamp_max(1)
        sums = mass[:, None] * prototypes + joining.T @ pool
        return cls(F.normalize(sums, dim=1), _with_noise(calibration, mass, joining))

    def logits(self, queries: Tensor) -> Tensor:
        return self.calibration.logits(queries @ self.prototypes.T)


def _joining(logits: Tensor) -> Tensor:
    return _QUERY_WEIGHT * F.relu(2 * logits.softmax(1) - 1)


def _with_noise(calibration: Calibration, mass: Tensor, joining: Tensor) -> Calibration:
    total = mass + joining.sum(0)
    return replace(
        calibration, noise=(calibration.noise * mass.square() + joining.square().sum(0)) / total.square()
    )


def transduce(queries: Tensor, prototypes: Tensor, mass: Tensor, calibration: Calibration) -> Tensor:
    """The queries' logits [query, class] against the new prototypes. `mass` [class] is what the old ones weigh.

    Nothing assumes that the classes are equally frequent, and no query votes for itself.
    """
    logits = calibration.logits(queries @ prototypes.T)
    for _ in range(_ROUNDS):
        joining = _joining(logits)
        sums = mass[:, None] * prototypes + joining.T @ queries
        products = queries @ sums.T
        lengths = sums.square().sum(1) - 2 * joining * products + joining.square()
        cosines = (products - joining) * lengths.clamp_min(1e-12).rsqrt()
        logits = _with_noise(calibration, mass, joining).logits(cosines)
    return logits
