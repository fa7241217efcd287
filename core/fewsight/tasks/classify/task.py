"""Fits a classifier of whole images."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from fewsight.nn import Heads
from fewsight.nn.cosine import Prototypes
from fewsight.nn.layers import balanced
from fewsight.nn.space import ClassSpace
from fewsight.results import TaskName
from fewsight.tasks.base import NOT_APART, WEAK_SKILL, FittedTask, Task, TaskFit, WholeImageFit

_WEAK = (
    "weak_episode",
    f"{NOT_APART} Check the labels, add images, or merge classes that look alike. If the classes differ only by a "
    "small defect, name the one that has none as `normal`.",
)
# With one image a class there are only a checkpoint's priors to go by, and they err on new domains.
_ONE_SHOT_SCALE = 8.0  # suits most domains, and has half the say
_ONE_SHOT_WIDENING = 1.2  # of the range of scores that count as familiar
_MIN_LOGIT_SCALE = 1e-3


class Classification(Task):
    name: ClassVar[TaskName] = "classify"

    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit:
        ordered, embeddings, (space, prototypes, evidence) = whole
        grouping, significance = space.grouping, space.significance[ordered.group]
        earned, is_weak = evidence.meaningful, False
        if grouping.way > 1 and len(grouping.left_out_rows):
            earned = earned * (1 - _lookalikes(embeddings, space).sum() / (grouping.way - 1)).relu() ** 2
            is_weak = bool(earned < 0.5) or _skill(space, prototypes) < WEAK_SKILL
        elif grouping.way > 1 and heads.lone:
            earned = (_ONE_SHOT_SCALE * heads.lone(embeddings)).sqrt() / space.calibration.scale
            space = replace(space, calibration=space.calibration.widened(_ONE_SHOT_WIDENING))
        judge = space.unweighted(embeddings) if is_weak else prototypes
        guesses, doubt, rival = (column[ordered.group] for column in space.left_out(judge))
        airn = heads.config.airn
        return TaskFit(
            FittedTask(space=space, logit_scale=earned.clamp_min(_MIN_LOGIT_SCALE)),
            guesses=guesses,
            significance=significance,
            suspect=(significance < airn.suspect_below) & (not is_weak and airn.variant == "general"),
            doubt=doubt,
            rival=rival,
            warnings=(_WEAK,) * is_weak,
        )


def _skill(space: ClassSpace, prototypes: Prototypes) -> float:
    """Give the left-out accuracy on a scale from chance, 0, to 1."""
    rows, way = space.grouping.left_out_rows, space.grouping.way
    truth, guesses = space.grouping.index[rows], space.calibration.scores(prototypes.left_out(rows)).argmax(1)
    accuracy = float(balanced(truth, torch.ones_like(space.significance[rows])) @ (guesses == truth).float())
    return (way * accuracy - 1) / (way - 1)


def _lookalikes(embeddings: Tensor, space: ClassSpace) -> Tensor:
    """For each class of one image, the chance that it is just one more member of the nearest larger class.

    Such an image can't be left out, so the episode's evidence says nothing of it.
    """
    grouping = space.grouping
    if not len(lone := (~grouping.paired).nonzero()[:, 0]):
        return embeddings.new_zeros(0)
    uncentred = Prototypes(space.mix.uncentred(embeddings), space.significance, grouping)
    cosine, rival = uncentred.left_out(lone).masked_fill(grouping.sizes == 1, -2).max(1)
    of_members = uncentred.left_out(grouping.left_out_rows)[grouping.own(grouping.left_out_rows)]
    is_member = grouping.index[grouping.left_out_rows] == rival[:, None]
    lower = is_member & (of_members <= cosine[:, None] + 1e-4)
    return (2.5 * (lower.sum(1) - 0.5) / (is_member.sum(1) + 2)).clamp(0, 1)
