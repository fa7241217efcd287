"""Transductive ICRL-Net: confidently labelled queries join their class, and the prototypes are made again."""

import torch.nn.functional as F
from torch import Tensor

from fewsight.heads.calibration import Calibration

_ROUNDS = 3
_QUERY_WEIGHT = 0.5


def transduce(queries: Tensor, prototypes: Tensor, mass: Tensor, calibration: Calibration) -> Tensor:
    """The queries' cosines [query, class] to the new prototypes. `mass` [class] is what the old ones weigh.

    Nothing assumes that the classes are equally frequent, and no query votes for itself.
    """
    cosines = queries @ prototypes.T
    for _ in range(_ROUNDS):
        probabilities = (calibration.scale * calibration.scores(cosines)).softmax(1)
        joining = _QUERY_WEIGHT * F.relu(2 * probabilities - 1)
        sums = mass[:, None] * prototypes + joining.T @ queries
        products = queries @ sums.T
        lengths = sums.square().sum(1) - 2 * joining * products + joining.square()
        cosines = (products - joining) * lengths.clamp_min(1e-12).rsqrt()
    return cosines
