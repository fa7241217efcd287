"""Judges each support image's label by how its classmates score, and how the other classes do.

The fusion can't: fitted to a class with some good images in it, it concludes that the defect is sometimes invisible.
Here a class's scores are summed up by their median, which such images don't move.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.tasks.inspect.spread import Spread

_MISFILED = 0.05  # the prior chance of a wrong label
_LEAST_STRENGTH, _LEAST_LIKENESS = 1.5, 0.15  # deviations, as a few images may agree by chance
_FAINTER = 0.3  # of its class's strength: the least deviation of a defect, which comes in all sizes


def chance_right(strength: Tensor, likeness: Tensor, whole: Tensor, truth: Tensor) -> Tensor:  # [image]
    """Take left-out scores: `strength` [image], `likeness` [image, kind] and `whole` logits [image, 1 + kind]."""
    is_member = F.one_hot(truth, way := whole.shape[1]).bool()
    strengths = Spread.robust(strength[:, None].where(is_member, torch.nan), _LEAST_STRENGTH)
    strengths.deviation = strengths.deviation.maximum(_FAINTER * strengths.mean)
    of_members, of_others = (
        Spread.robust(likeness.where(among[:, 1:], torch.nan), _LEAST_LIKENESS).log_density(likeness)
        for among in (is_member, ~is_member)
    )
    evidence = strengths.log_density(strength[:, None]) + F.pad(of_members - of_others, (1, 0)) + whole
    prior = torch.full_like(whole, _MISFILED / (way - 1)).masked_fill(is_member, 1 - _MISFILED)
    return (evidence + prior.log()).softmax(1)[is_member].clamp_min(1e-4)
