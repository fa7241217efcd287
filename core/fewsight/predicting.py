"""From queries' features to predictions: the global stage, then the local one where τ is low."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.errors import FewsightError
from fewsight.features import Features
from fewsight.heads.transduction import transduce
from fewsight.network import Heads
from fewsight.results import Evidence, Options, Prediction, Score
from fewsight.state import Fit, State

Patches = Callable[[Sequence[int]], Tensor]
"""Fetches support images' patches, by their places in the support as given."""

SHORTLIST = 8
"""CCMNet reads this many classes for a query, the nearest by cosine."""
MOST_RELIABLE = 1e6
_EVIDENCE = 3
_CHUNK = 16


class Decision(NamedTuple):
    projected: Tensor  # [query, channel]
    probabilities: Tensor  # [query, class]
    reliability: Tensor  # [query]
    familiarity: Tensor  # [query]


@torch.no_grad()
def decide(heads: Heads, state: State, queries: Features, patches: Patches, options: Options) -> Decision:
    fit = state.fit
    projected = fit.project(queries.embeddings)
    scores = fit.calibration.scores(projected @ fit.prototypes.T)
    familiarity = fit.calibration.familiarity(scores.amax(1))
    if options.transductive:
        mass = fit.grouping.sum(fit.significance)
        scores = transduce(projected, fit.prototypes, mass, fit.calibration)
    logits = fit.calibration.scale * scores
    if options.method == "ipn":
        chunks = zip(projected.split(_CHUNK), logits.split(_CHUNK), strict=True)
        logits = torch.cat([ipn_logits(heads, fit, *chunk) for chunk in chunks])

    probabilities = logits.softmax(1)
    if len(state.classes) == 1:
        return Decision(projected, probabilities, torch.full_like(familiarity, math.inf), familiarity)
    top, contenders = logits.topk(2)
    margin = top[:, 0] - top[:, 1]
    reliability = margin.double().exp().clamp_max(MOST_RELIABLE)

    @lru_cache(maxsize=64)
    def patches_of(number: int) -> Tensor:
        return patches(state.order[trusted_leaders(fit, number)].tolist()).to(logits.device)

    for query in (reliability < options.tau0).nonzero()[:, 0].tolist():
        pair = contenders[query].tolist()
        odds = heads.local(
            queries.patches[query], *map(patches_of, pair), margin[query], fit.calibration.scale
        )
        probabilities[query, pair] = probabilities[query, pair].sum() * torch.stack([odds, -odds]).sigmoid()
    return Decision(projected, probabilities, reliability, familiarity)


def ipn_logits(heads: Heads, fit: Fit, queries: Tensor, cosine_logits: Tensor) -> Tensor:
    if heads.ccmnet is None:
        raise FewsightError("This checkpoint has no head for the ipn method; `fewsight-train ipn` adds one.")
    nearest, shortlist = cosine_logits.topk(min(SHORTLIST, fit.grouping.way))
    classes, places = shortlist.unique(return_inverse=True)
    memory = fit.memory(classes)
    pairs = heads.ccmnet(queries, memory, fit.calibration.scale)
    read = heads.ccmnet.class_logits(pairs, memory, cosine_logits[:, classes]).gather(1, places)
    # The other classes stay behind the shortlist, by as much as their cosines are.
    behind = cosine_logits - nearest[:, -1:] + read.amin(1, keepdim=True)
    return behind.scatter(1, shortlist, read)


def trusted_leaders(fit: Fit, number: int) -> Tensor:
    """A class's leading rows, less those that count for under half as much as the first."""
    rows = fit.leaders[number]
    return rows[(rows >= 0) & (2 * fit.significance[rows] >= fit.significance[rows[0]])]


@torch.no_grad()
def predict(
    heads: Heads, state: State, queries: Features, patches: Patches, options: Options
) -> list[Prediction]:
    decision = decide(heads, state, queries, patches, options)
    best = decision.probabilities.sort(descending=True, stable=True)
    predictions = []
    for projected, probabilities, numbers, reliability, familiarity in zip(
        decision.projected,
        best.values[:, : options.top_k].tolist(),
        best.indices[:, : options.top_k].tolist(),
        decision.reliability.tolist(),
        decision.familiarity.tolist(),
        strict=True,
    ):
        scores = [Score(state.classes[number], p) for number, p in zip(numbers, probabilities, strict=True)]
        prediction = Prediction(
            label=scores[0].label,
            confidence=scores[0].probability,
            scores=scores,
            reliability=reliability if len(state.classes) > 1 else None,
            stage="local" if reliability < options.tau0 else "global",
            unknown=familiarity < options.unknown_below,
            familiarity=familiarity,
            evidence=_evidence(state, projected, numbers[0]),
        )
        predictions.append(prediction)
    return predictions


def _evidence(state: State, query: Tensor, number: int) -> list[Evidence]:
    start, size = int(state.fit.grouping.starts[number]), int(state.fit.grouping.sizes[number])
    similarity, places = (state.fit.support[start : start + size].float() @ query).topk(min(_EVIDENCE, size))
    rows = start + places
    columns = (state.order[rows], similarity.clamp(-1, 1), state.fit.weight[rows])
    return [Evidence(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
