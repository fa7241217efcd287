"""The papers' losses, and those that teach the `general` heads what to trust."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.calibration import LEVELS


def inter_class(prototypes: Tensor) -> Tensor:
    """ICRL-Net's L_inter: Σ over i ≠ j of cos(c_i, c_j), for prototypes of unit length."""
    cosines = prototypes @ prototypes.T
    return cosines.sum() - cosines.trace()


def pair_loss(pairs: Tensor, truth: Tensor, present: Tensor) -> Tensor:
    """IPN's binary cross-entropy on the logits [query, class, shot] of whether a pair shares its class."""
    same = F.one_hot(truth, pairs.shape[1])[..., None].expand_as(pairs)
    return F.binary_cross_entropy_with_logits(pairs[:, present], same[:, present].float())


def quantile_loss(quantiles: Tensor, values: Tensor) -> Tensor:
    """The pinball loss, least near the values' quantiles. Each level, and each domain, counts alike."""
    levels = quantiles.new_tensor(LEVELS) ** 1.05  # a little low: unseen classes have a heavier lower tail
    errors = values[:, None] - quantiles
    pinball = torch.maximum(levels * errors, (levels - 1) * errors) / (levels * (1 - levels)).sqrt()
    return pinball.mean() / (values.std(correction=0) + 0.03)
