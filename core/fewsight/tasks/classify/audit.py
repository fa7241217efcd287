"""How well an episode really tells its classes apart, and so how much of its confidence it has earned.

The heads weigh down whichever images disagree with their class. Where the classes can't be told apart, that leaves a
few that agree by chance, and makes them look sure. So here each image is left out again with all weights equal.
"""

from typing import NamedTuple

import scipy
import torch
from torch import Tensor

from fewsight.nn import Heads
from fewsight.nn.cosine import Prototypes
from fewsight.nn.layers import balanced, weighted_mean
from fewsight.nn.space import ClassSpace
from fewsight.tasks.base import WEAK_SKILL

# Skill is accuracy on a scale from chance, 0, to 1. Each pair is where a ramp starts and ends.
_MIN_SKILL_FOR_SUSPECT = 0.45
_CLEAR_LEAD = 1.0, 1.5  # in log-odds
_SOME_SKILL = 0.15, 0.35
_ALL_TRUSTED = 0.97  # with this mean significance, equal weights would change nothing
# The scale of one image a class: where a checkpoint doesn't say, and at most, since a fixed camera misleads its prior.
_USUAL_SCALE, _MOST_SCALE = 5.0, 6.0
_OPTIMISM = 0.4  # of a poor left-out accuracy: the views were chosen on these images, and copies go unseen
_MIN_LOGIT_SCALE = 1e-3
_SLACK = 1.25  # standard errors by which a left-out accuracy may fall short by luck


class Audit(NamedTuple):
    logit_scale: Tensor  # []: what to multiply the logits by
    is_weak: bool
    flags_suspects: bool


def audit(
    heads: Heads, embeddings: Tensor, space: ClassSpace, prototypes: Prototypes, unrelated: Tensor
) -> Audit:
    grouping, rows = space.grouping, space.grouping.left_out_rows
    if grouping.way == 1 or not len(rows):
        scale = heads.lone(embeddings) if heads.lone and grouping.way > 1 else space.calibration.scale
        return Audit(scale / space.calibration.scale, is_weak=False, flags_suspects=True)
    truth, significance, chance = grouping.index[rows], space.significance[rows], 1 / grouping.way
    cosines = prototypes.left_out(rows)
    logits, weights = space.calibration.logits(cosines), balanced(truth, torch.ones_like(significance))
    claimed = float(weights @ logits.softmax(1).amax(1))
    judges = [prototypes]
    if significance.mean() < _ALL_TRUSTED:
        # Whitened and not, since wrong labels would have the whitening shrink the very directions that matter.
        plain = space.unweighted(embeddings, unrelated)
        judges = [heads.cosine(plain)[1], plain]
    observed = max(_accuracy(judge, space) for judge in judges)
    skill = (observed - chance) / (1 - chance)

    # Where the trusted images lie far from the other classes, one that doesn't is misfiled, and no query's fault.
    # A few images that share only their light or their part lie as far, so the gap counts for what one image would.
    gap = float(weighted_mean(cosines[grouping.own(rows)] - cosines.mean(1), significance))
    lead = gap * (min(_MOST_SCALE, float(heads.lone(embeddings))) if heads.lone else _USUAL_SCALE)
    clarity = _ramp(lead, *_CLEAR_LEAD) * _ramp(skill, *_SOME_SKILL)
    shortfall = (1 - clarity) * max(0, claimed - observed)
    one_image = float(weights.square().sum())
    luck = _SLACK * max(one_image * claimed * (1 - claimed), one_image**2 / 2) ** 0.5
    certainty = 1 - 0.5 ** ((shortfall / luck) ** 2)
    earned = claimed - certainty * shortfall
    earned -= _OPTIMISM * certainty * (1 - clarity) * (1 - skill) * max(0, earned - chance)
    # Two classes that are one cost half of each one's accuracy.
    confused = float(_one_shot_lookalikes(embeddings, space).sum()) / grouping.way
    earned -= confused

    return Audit(
        _scale_for(logits, weights, earned) if earned < claimed else embeddings.new_ones(()),
        is_weak=(skill < WEAK_SKILL and clarity < 0.5) or confused / (1 - chance) > 1 - WEAK_SKILL,
        flags_suspects=skill >= _MIN_SKILL_FOR_SUSPECT or clarity > 0.9,
    )


def _accuracy(prototypes: Prototypes, space: ClassSpace) -> float:
    rows = prototypes.grouping.left_out_rows
    truth, scores = prototypes.grouping.index[rows], space.calibration.scores(prototypes.left_out(rows))
    return float(balanced(truth, torch.ones_like(scores[:, 0])) @ (scores.argmax(1) == truth).float())


def _one_shot_lookalikes(embeddings: Tensor, space: ClassSpace) -> Tensor:
    """For each class of one image, the chance that it is just one more member of the nearest larger class."""
    grouping = space.grouping
    if not len(lone := (~grouping.paired).nonzero()[:, 0]):
        return embeddings.new_zeros(0)
    uncentred = Prototypes(space.mix.uncentred(embeddings), space.significance, grouping)
    cosine, rival = uncentred.left_out(lone).masked_fill(grouping.sizes == 1, -2).max(1)
    of_members = uncentred.left_out(grouping.left_out_rows)[grouping.own(grouping.left_out_rows)]
    is_member = grouping.index[grouping.left_out_rows] == rival[:, None]
    lower = is_member & (of_members <= cosine[:, None] + 1e-4)
    return (2.5 * (lower.sum(1) - 0.5) / (is_member.sum(1) + 2)).clamp(0, 1)


def _scale_for(logits: Tensor, weights: Tensor, confidence: float) -> Tensor:
    """Find the factor on the logits that gives them this mean confidence."""

    def excess(factor: float) -> float:
        return float(weights @ (factor * logits).softmax(1).amax(1)) - confidence

    if excess(_MIN_LOGIT_SCALE) >= 0:
        return logits.new_tensor(_MIN_LOGIT_SCALE)
    return logits.new_tensor(scipy.optimize.brentq(excess, _MIN_LOGIT_SCALE, 1, xtol=1e-6))


def _ramp(value: float, start: float, end: float) -> float:
    return min(1, max(0, (value - start) / (end - start)))
