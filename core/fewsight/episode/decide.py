"""The two stages of an answer. The global one names its close calls, and the local one is handed their patches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.global_stage import GlobalStage
from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.dn4 import favour
from fewsight.results import Options
from fewsight.tasks.base import PatchScores

MOST_RELIABLE = 1e6


class Comparison(NamedTuple):
    """The two classes that contend for a query, or the only one."""

    classes: list[int]
    margin: Tensor  # []: the log-odds of the first over the second
    support: list[list[int]]  # of each, the images to compare with, by their places in the support as given


class Contest(NamedTuple):
    """How each query's two likeliest classes stand."""

    contenders: Tensor  # [query, 2], or the only class
    has_images: Tensor  # [query, 2]
    margin: Tensor  # [query]
    reliability: Tensor  # [query]
    close: Tensor  # [query]

    @classmethod
    def of(cls, stage: GlobalStage, logits: Tensor, tau0: float) -> Self:
        top, contenders = logits.topk(min(2, stage.competing))
        margin = top[:, 0] - top[:, -1]
        reliability = (
            margin.double().exp().clamp_max(MOST_RELIABLE) if stage.competing > 1 else margin + math.inf
        )
        has_images = contenders < stage.task.space.grouping.way
        return cls(contenders, has_images, margin, reliability, (reliability < tau0) & has_images.all(1))


@dataclass(frozen=True)
class Decision:
    patches: Tensor  # [query, patch, channel]: with no patch, for queries that came without any
    projected: Tensor  # [query, channel]
    probabilities: Tensor  # [query, class]
    reliability: Tensor  # [query]
    familiarity: Tensor  # [query]
    whole_familiarity: Tensor  # [query]
    close: Tensor  # [query]: whether the local stage decides
    comparisons: list[Comparison | None]  # [query]: for a close call, and where a heat map needs one
    patch_scores: list[PatchScores]  # [query], or none if the task has no reader
    favour: list[Tensor | None]  # [query]: from the local stage, how each patch favours the first contender

    @property
    def wanted(self) -> list[int]:
        """The support images whose patches the local stage reads."""
        return sorted({at for each in self.comparisons if each for places in each.support for at in places})

    def __getitem__(self, rows: list[int] | slice) -> Self:
        everyone = list(range(len(self.close)))
        if (kept := everyone[rows] if isinstance(rows, slice) else rows) == everyone:
            return self
        parts: dict[str, Any] = {
            name: [part[row] for row in kept if part] if isinstance(part, list) else part[rows]
            for name, part in vars(self).items()
        }
        return type(self)(**parts)


@inference()
def global_stage(
    heads: Heads,
    state: FittedState,
    queries: Features,
    options: Options,
    patch_scores: Sequence[PatchScores] = (),
) -> Decision:
    """Decide from the whole images and, if the task has a reader, from its scores of each query's patches."""
    stage = GlobalStage.of(heads, state, options)
    logits, probabilities, familiarity, whole_familiarity, projected = stage(
        queries.embeddings, scores=patch_scores
    )
    contenders, has_images, margin, reliability, close = Contest.of(stage, logits, options.tau0)
    top_support = cache(partial(top_support_places, state))
    comparisons: list[Comparison | None] = [None] * len(queries)
    for query in (
        (close | has_images[:, 0] & (options.regions and not state.task.reader)).nonzero()[:, 0].tolist()
    ):
        pair = contenders[query, has_images[query]].tolist()
        comparisons[query] = Comparison(pair, margin[query], list(map(top_support, pair)))
    return Decision(
        queries.patches,
        projected,
        probabilities,
        reliability,
        familiarity,
        whole_familiarity,
        close,
        comparisons,
        list(patch_scores),
        [None] * len(queries),
    )


@inference()
def local_stage(
    heads: Heads,
    state: FittedState,
    decision: Decision,
    queries: Mapping[int, Tensor],
    patches: Mapping[int, Tensor],
    options: Options,
) -> Decision:
    """Share out each close call's probability anew.

    `queries` holds the patches of the rows that have a comparison, and `patches` those of `decision.wanted`.
    """
    probabilities, favours = decision.probabilities.clone(), list(decision.favour)
    for query, comparison in enumerate(decision.comparisons):
        if not comparison:
            continue
        own, (pair, margin, support) = queries[query].to(probabilities.device), comparison
        sides = [torch.stack([patches[at] for at in side]).to(own.device) for side in support]
        if options.regions:
            favours[query] = favour(own, sides)
        if decision.close[query]:
            shares = local_shares(heads, state, own, sides, margin)
            probabilities[query, pair] = probabilities[query, pair].sum() * shares
    familiarity = GlobalStage.of(heads, state, options).familiarity(  # the other class may have won
        probabilities, decision.whole_familiarity, decision.projected, decision.patch_scores
    )
    return replace(decision, probabilities=probabilities, familiarity=familiarity, favour=favours)


def local_shares(
    heads: Heads, state: FittedState, own: Tensor, sides: Sequence[Tensor], margin: Tensor
) -> Tensor:
    """Give two contenders' shares [2] of their probability. Patches earn as much belief as the whole image has."""
    scale = state.task.logit_scale
    odds = scale * heads.local(own, *sides, margin / scale, state.space.calibration.scale)
    return torch.stack([odds, -odds]).sigmoid()


def top_support_places(state: FittedState, number: int) -> list[int]:
    """List the images that stand for a class in the local stage, by their places in the support as given."""
    places: list[int] = state.order[state.space.trusted_top_support(number)].tolist()
    return places
