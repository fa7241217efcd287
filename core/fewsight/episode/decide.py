"""The two stages of an answer. The global one names its close calls, and the local one is handed their patches."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.state import ClassSpace, FittedState
from fewsight.errors import FewsightError
from fewsight.heads import Heads
from fewsight.heads.transduction import transduce
from fewsight.results import Options

SHORTLIST = 8
"""CCMNet reads this many classes for a query, the nearest by cosine."""
MOST_RELIABLE = 1e6
_CHUNK = 16


class CloseCall(NamedTuple):
    """The two classes that contend for a query."""

    classes: list[int]
    margin: Tensor  # []: the log-odds of the first over the second
    support: list[list[int]]  # of each, the images to compare with, by their places in the support as given


@dataclass(frozen=True)
class Decision:
    queries: Features
    projected: Tensor  # [query, channel]
    probabilities: Tensor  # [query, class]
    reliability: Tensor  # [query]
    familiarity: Tensor  # [query]
    close_calls: list[CloseCall | None]  # [query]

    @property
    def wanted(self) -> list[int]:
        """The support images whose patches the local stage reads."""
        return sorted({at for call in self.close_calls if call for places in call.support for at in places})

    def split(self, size: int) -> Iterator[Self]:
        """Into runs of queries, each of which wants only so many patches."""
        for start in range(0, len(self.queries), size):
            yield type(self)(**{name: rows[start : start + size] for name, rows in vars(self).items()})


@torch.no_grad()
def global_stage(heads: Heads, state: FittedState, queries: Features, options: Options) -> Decision:
    space = state.space
    projected = space.project(queries.embeddings)
    scores = space.scores(projected)
    familiarity = space.calibration.familiarity(scores.amax(1))
    logits = space.calibration.scale * scores
    if options.transductive:
        mass = space.grouping.sum(space.significance)
        logits = transduce(projected, space.prototypes, mass, space.calibration)
    if options.method == "ipn":
        chunks = zip(projected.split(_CHUNK), logits.split(_CHUNK), strict=True)
        logits = torch.cat([_ipn_logits(heads, space, *chunk) for chunk in chunks])

    reliability, close_calls = _close_calls(state, logits, options.tau0)
    return Decision(queries, projected, logits.softmax(1), reliability, familiarity, close_calls)


@torch.no_grad()
def local_stage(
    heads: Heads, state: FittedState, decision: Decision, patches: Mapping[int, Tensor]
) -> Decision:
    """Shares out each close call's probability anew. `patches` holds those of `decision.wanted`."""
    probabilities = decision.probabilities.clone()
    for query, call in enumerate(decision.close_calls):
        if call:
            sides = (
                torch.stack([patches[at] for at in side]).to(probabilities.device) for side in call.support
            )
            odds = heads.local(
                decision.queries.patches[query], *sides, call.margin, state.space.calibration.scale
            )
            shared = probabilities[query, call.classes].sum()
            probabilities[query, call.classes] = shared * torch.stack([odds, -odds]).sigmoid()
    return replace(decision, probabilities=probabilities)


def _close_calls(state: FittedState, logits: Tensor, tau0: float) -> tuple[Tensor, list[CloseCall | None]]:
    """Each query's reliability τ and, if that is under `tau0`, its close call."""
    calls: list[CloseCall | None] = [None] * len(logits)
    if len(state.classes) == 1:
        return torch.full_like(logits[:, 0], math.inf), calls
    top, contenders = logits.topk(2)
    margin = top[:, 0] - top[:, 1]
    reliability = margin.double().exp().clamp_max(MOST_RELIABLE)

    @cache
    def leaders(number: int) -> list[int]:
        return state.order[state.space.trusted_leaders(number)].tolist()

    for query in (reliability < tau0).nonzero()[:, 0].tolist():
        pair = contenders[query].tolist()
        calls[query] = CloseCall(pair, margin[query], list(map(leaders, pair)))
    return reliability, calls


def _ipn_logits(heads: Heads, space: ClassSpace, queries: Tensor, cosine_logits: Tensor) -> Tensor:
    if heads.ccmnet is None:
        raise FewsightError("This checkpoint has no head for the ipn method; `fewsight-train ipn` adds one.")
    nearest, shortlist = cosine_logits.topk(min(SHORTLIST, space.grouping.way))
    classes, places = shortlist.unique(return_inverse=True)
    memory = space.memory(classes)
    pairs = heads.ccmnet(queries, memory, space.calibration.scale)
    read = heads.ccmnet.class_logits(pairs, memory, cosine_logits[:, classes]).gather(1, places)
    # The other classes stay behind the shortlist, by as much as their cosines are.
    behind = cosine_logits - nearest[:, -1:] + read.amin(1, keepdim=True)
    return behind.scatter(1, shortlist, read)
