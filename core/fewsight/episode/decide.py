"""The two stages of an answer. The global one names its close calls, and the local one is handed their patches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.dn4 import favour
from fewsight.nn.space import ClassSpace
from fewsight.nn.transduction import transduce
from fewsight.results import Options
from fewsight.tasks.base import PatchScores

SHORTLIST = 8
"""CCMNet reads this many classes for a query, the nearest by cosine."""
MOST_RELIABLE = 1e6
_CHUNK = 16


class Comparison(NamedTuple):
    """The two classes that contend for a query, or the only one."""

    classes: list[int]
    margin: Tensor  # []: the log-odds of the first over the second
    support: list[list[int]]  # of each, the images to compare with, by their places in the support as given


@dataclass(frozen=True)
class Decision:
    patches: Tensor  # [query, patch, channel]: with no patch, for queries that came without any
    projected: Tensor  # [query, channel]
    probabilities: Tensor  # [query, class]
    reliability: Tensor  # [query]
    familiarity: Tensor  # [query]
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
    space, excluded = state.space, state.excluded(options.classes)
    competing = len(set(options.classes)) if options.classes else len(state.classes)
    projected = space.project(queries.embeddings)
    scores = space.scores(projected)
    familiarity = space.calibration.familiarity(scores.masked_fill(excluded, -math.inf).amax(1))
    logits = state.refined.logits(projected) if state.refined else space.calibration.scale * scores
    if options.transductive:
        mass = space.grouping.sum(space.votes)
        logits = transduce(projected, space.prototypes, mass, space.calibration)
    if options.method == "ipn":
        chunks = zip(
            projected.split(_CHUNK), logits.masked_fill(excluded, -math.inf).split(_CHUNK), strict=True
        )
        logits = torch.cat([_ipn_logits(heads, space, *chunk, competing) for chunk in chunks])

    logits = state.task.logits(logits, patch_scores).masked_fill(excluded, -math.inf)

    top, contenders = logits.topk(min(2, competing))
    margin = top[:, 0] - top[:, -1]
    reliability = margin.double().exp().clamp_max(MOST_RELIABLE) if competing > 1 else margin + math.inf
    close = reliability < options.tau0
    top_support = cache(partial(top_support_places, state))
    comparisons: list[Comparison | None] = [None] * len(queries)
    for query in (close | (options.regions and not state.task.reader)).nonzero()[:, 0].tolist():
        pair = contenders[query].tolist()
        comparisons[query] = Comparison(pair, margin[query], list(map(top_support, pair)))
    return Decision(
        queries.patches,
        projected,
        logits.softmax(1),
        reliability,
        familiarity,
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
        if decision.close[query]:  # patches earn as much belief as the whole image has
            odds = state.task.logit_scale * heads.local(
                own, *sides, margin / state.task.logit_scale, state.space.calibration.scale
            )
            probabilities[query, pair] = (
                probabilities[query, pair].sum() * torch.stack([odds, -odds]).sigmoid()
            )
    return replace(decision, probabilities=probabilities, favour=favours)


def top_support_places(state: FittedState, number: int) -> list[int]:
    """List the images that stand for a class in the local stage, by their places in the support as given."""
    places: list[int] = state.order[state.space.trusted_top_support(number)].tolist()
    return places


def _ipn_logits(
    heads: Heads, space: ClassSpace, queries: Tensor, cosine_logits: Tensor, competing: int
) -> Tensor:
    if heads.ccmnet is None:
        raise FewsightError("This checkpoint has no head for the ipn method; `fewsight-train ipn` adds one.")
    if heads.ccmnet.config.variant == "general" and space.top_support.shape[1] == 1:
        return (
            cosine_logits  # no image has a context to be read in, and its correction would only flatten them
        )
    nearest, shortlist = cosine_logits.topk(min(SHORTLIST, competing))
    classes, places = shortlist.unique(return_inverse=True)
    memory = space.memory(classes)
    pairs = heads.ccmnet(queries, memory, space.calibration.scale)
    read = heads.ccmnet.class_logits(pairs, memory, cosine_logits[:, classes]).gather(1, places)
    # The other classes stay behind the shortlist, by as much as their cosines are.
    behind = cosine_logits - nearest[:, -1:] + read.amin(1, keepdim=True)
    return behind.scatter(1, shortlist, read)
