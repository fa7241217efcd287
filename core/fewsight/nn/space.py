"""The metric and the prototypes that the heads learn of an episode's whole images."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn import Heads
from fewsight.nn.calibration import LEVELS, Calibration
from fewsight.nn.ccmnet import Memory
from fewsight.nn.cosine import Prototypes
from fewsight.nn.evidence import Evidence
from fewsight.nn.fitted import Fitted
from fewsight.nn.grouping import Grouping
from fewsight.nn.views import Mix
from fewsight.nn.whitening import Whitening

TOP_SUPPORT = 10
"""CCMNet and the local stage read this many of a class's images at most."""


class LeftOut(NamedTuple):
    """What leave-one-out says of each [image]."""

    guesses: Tensor  # the class that it gets, or -1 if it has no classmate
    doubt: Tensor  # by how much the nearest other class beats its own
    rival: Tensor  # that class, or -1


@dataclass(eq=False, kw_only=True)
class ClassSpace(Fitted):
    """The metric that an episode learns, and its support under that metric. Rows lie class by class."""

    grouping: Grouping
    mix: Mix
    whitening: Whitening
    calibration: Calibration
    support: Tensor  # [image, channel]: mixed, whitened and of unit length
    significance: Tensor  # [image]
    votes: Tensor  # [image]: its significance, shared with its near-duplicates
    prototypes: Tensor  # [class, channel], of unit length
    top_support: Tensor  # [class, shot]: the rows that CCMNet and the local stage read, padded with -1
    top_cosines: Tensor  # [class, shot, shot]

    @classmethod
    def empty(cls, heads: Heads, embeddings: Tensor) -> Self:  # [0, channel]
        """The space of an episode whose classes have only words."""
        none, rows = embeddings[:, 0], embeddings.new_zeros(0, dtype=torch.long)
        return cls(
            grouping=Grouping(rows),
            mix=heads.views.unfitted(embeddings),
            whitening=Whitening.fit(embeddings),
            calibration=Calibration(none.new_ones(()), none, none.new_zeros(2), none.new_tensor(LEVELS)),
            support=embeddings,
            significance=none,
            votes=none,
            prototypes=embeddings,
            top_support=rows[:, None],
            top_cosines=none[:, None, None],
        )

    def project(self, embeddings: Tensor) -> Tensor:
        """Project embeddings into the space of `support` and `prototypes`."""
        return F.normalize(self.whitening(self.mix(embeddings.float())), dim=1)

    def scores(self, projected: Tensor) -> Tensor:  # [query, class]
        """Cosines to the prototypes, evened out for the classes' sizes."""
        return self.calibration.scores(projected @ self.prototypes.T)

    def logits(self, projected: Tensor) -> Tensor:  # [query, class]
        return self.calibration.logits(projected @ self.prototypes.T)

    def nearest_member(
        self, projected: Tensor, classes: Tensor, but: Tensor | None = None
    ) -> Tensor:  # [query]
        """Each query's cosine to the nearest image of its class, other than the row `but`."""
        # Not `grouping.index`, which an export would find assigned to the module as it runs.
        index = torch.repeat_interleave(self.grouping.sizes, output_size=len(self.support))

        def within(number: Tensor, asking: Tensor | slice) -> Tensor:
            rows = (index == number).nonzero()[:, 0]
            cosines = projected[asking] @ self.support[rows].float().T
            cosines = cosines if but is None else cosines.masked_fill(but[asking, None] == rows, -1)
            return F.pad(cosines, (0, 1), value=-1).amax(1)  # an export can't know that a class has a row

        if len(classes) == 1:  # with no loop that depends on the data, so that it exports
            return within(classes, slice(None))
        nearest = torch.empty_like(projected[:, 0])
        for number in classes.unique():
            nearest[classes == number] = within(number, classes == number)
        return nearest

    def trusted_top_support(self, number: int) -> Tensor:
        """Give a class's top rows, less those that count for under half as much as the first."""
        rows = self.top_support[number]
        return rows[(rows >= 0) & (2 * self.significance[rows] >= self.significance[rows[0]])]

    def memory(self, classes: Tensor) -> Memory:
        rows = self.top_support[classes]
        weights = F.normalize(self.significance[rows] * (rows >= 0), p=1, dim=1)
        return Memory(self.support[rows].float(), self.top_cosines[classes], weights)

    def unweighted(self, embeddings: Tensor) -> Prototypes:
        """Make prototypes of the support's `embeddings` with equal weights, and without the whitening."""
        mixed = self.mix(embeddings)
        return Prototypes(mixed, torch.ones_like(mixed[:, 0]), self.grouping)

    def left_out(self, prototypes: Prototypes) -> LeftOut:
        grouping, columns = self.grouping, []
        for rows in grouping.chunks():
            scores, own = self.calibration.scores(prototypes.left_out(rows)), grouping.own(rows)
            best, rival = scores.masked_fill(own, -torch.inf).max(1)
            doubt = (best if grouping.way > 1 else 0) - scores[own]
            columns.append((scores.argmax(1), doubt, rival - int(grouping.way == 1)))
        guesses, doubt, rival = map(torch.cat, zip(*columns, strict=True))
        return LeftOut(guesses.masked_fill(~grouping.paired, -1), doubt, rival)


class SpaceFit(NamedTuple):
    space: ClassSpace
    prototypes: Prototypes
    evidence: Evidence


def fit_space(
    heads: Heads, embeddings: Tensor, grouping: Grouping, unrelated: Tensor | slice = slice(None)
) -> SpaceFit:
    """Fit the metric and the prototypes, differentiably. `embeddings` lie class by class.

    Only the rows that are `unrelated` are evidence: retakes of one object would vouch for each other.
    """
    mix = heads.views(embeddings, grouping, unrelated)
    mixed, significance = mix(embeddings), embeddings.new_ones(len(embeddings))
    for airn in heads.airn:  # each round judges by what the last one trusted
        significance = airn(Prototypes(mixed, significance, grouping))
    with torch.no_grad():
        trusted = Prototypes(mixed[unrelated], significance[unrelated], grouping.of(unrelated))
        _, alike = heads.cosine(replace(trusted, significance=torch.ones_like(trusted.significance)))
        distinct = float(heads.lone(embeddings)) if heads.lone and grouping.way > 1 else math.inf
    evidence = Evidence.weigh(alike, trusted, heads.calibrator.log_scale, distinct)
    if heads.config.airn.variant == "general":
        significance = evidence.revised(significance)
    whitening, prototypes = heads.cosine(Prototypes(mixed, significance, grouping))
    support = F.normalize(prototypes.support, dim=1)
    top_support = grouping.ranked(significance, TOP_SUPPORT)
    top = support[top_support]
    space = ClassSpace(
        grouping=grouping,
        mix=mix,
        whitening=whitening,
        calibration=heads.calibrator(prototypes, mix.spread, evidence.scale),
        support=support,
        significance=significance,
        votes=significance,
        prototypes=prototypes.directions,
        top_support=top_support,
        top_cosines=top @ top.mT,
    )
    return SpaceFit(space, prototypes, evidence)
