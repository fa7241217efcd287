"""Transductive ICRL-Net: confidently labelled queries join their class, and the prototypes are made again."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from fewsight.heads.calibration import Calibration

_ROUNDS = 3
_QUERY_WEIGHT = 0.5


def transduce(queries: Tensor, prototypes: Tensor, mass: Tensor, calibration: Calibration) -> Tensor:
    """The queries' logits [query, class] against the new prototypes. `mass` [class] is what the old ones weigh.

    Nothing assumes that the classes are equally frequent, and no query votes for itself.
    """
    logits = calibration.logits(queries @ prototypes.T)
    for _ in range(_ROUNDS):
        joining = _QUERY_WEIGHT * F.relu(2 * logits.softmax(1) - 1)
        sums = mass[:, None] * prototypes + joining.T @ queries
        products = queries @ sums.T
        lengths = sums.square().sum(1) - 2 * joining * products + joining.square()
        total = mass + joining.sum(0)
        noise = (calibration.noise * mass.square() + joining.square().sum(0)) / total.square()
        cosines = (products - joining) * lengths.clamp_min(1e-12).rsqrt()
        logits = replace(calibration, noise=noise).logits(cosines)
    return logits
