"""Answering early. While it is unsure, a query is glanced at, read in full, and then shown to the second encoder.

Each of those looks has a classifier of its own. The support's images are left out in turn under each, which tells
whether the second encoder is needed at all, and how sure an earlier look must be to lose next to nothing.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.decide import Decision, global_stage
from fewsight.episode.state import EarlyExit, FittedState
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.grouping import Grouping
from fewsight.results import Options

Early = Literal["glance", "first"]

MOST_IMAGES = 2000
"""With more, an episode has one look: further fits would slow each change too much."""
_FEWEST_IMAGES = 20  # that can show a glance to be safe
_LEAST_PAIRED = 0.9
# Times ln(classes), since more classes leave more doubt, and cost more to embed again.
_DOUBT_THAT_NEEDS_MORE = 0.05
_MOST_REGRET = 0.004  # the accuracy that each early look may expect to lose
# The share of a look's doubt that the last one is expected to remove, and the left-out images that weigh as much.
_REMOVED_BY_FULL, _REMOVED_BY_SECOND, _PRIOR_IMAGES = 0.3, 0.8, 50
_SURE_UNTESTED = 0.9
_LEAST_FAMILIAR = 0.2  # whatever might be unknown gets more than a glance
_WORTHWHILE = 0.5  # the share that a glance must answer, as it costs the others a third more


def is_testable(grouping: Grouping) -> bool:
    """Say whether nearly every class has an image that can be left out."""
    return float((grouping.sizes > 1).float().mean()) >= _LEAST_PAIRED


def needs_second(grouping: Grouping, left_out: Tensor) -> bool:
    """Say whether the first encoder leaves doubt. `left_out` [row, class] are its probabilities."""
    doubt = 1 - left_out[grouping.own(grouping.left_out_rows)]
    bearable = _DOUBT_THAT_NEEDS_MORE * math.log(grouping.way)
    return grouping.way > 1 and (not is_testable(grouping) or float(doubt.mean()) > bearable)


def may_glance(grouping: Grouping) -> bool:
    return grouping.way > 1 and len(grouping.index) >= _FEWEST_IMAGES and is_testable(grouping)


def sure_from(grouping: Grouping, early: Tensor, final: Tensor, *, has_second: bool) -> Tensor:  # []
    """Find the confidence above which a look answers, from its left-out probabilities and the last look's.

    An early answer's regret is how much likelier the last look finds its own answer than that one.
    """
    if not is_testable(grouping):
        return early.new_tensor(_SURE_UNTESTED)
    confidence, guesses = early.max(1)
    regret = final.amax(1) - final.gather(1, guesses[:, None])[:, 0]
    expected = (_REMOVED_BY_SECOND if has_second else _REMOVED_BY_FULL) * (1 - confidence)
    regret = regret.lerp(expected, _PRIOR_IMAGES / (_PRIOR_IMAGES + len(regret)))
    confidence, order = confidence.sort(descending=True)
    is_affordable = regret[order].cumsum(0) <= _MOST_REGRET * len(regret)
    # It may go as low as the first image that it can't afford, or else as the least sure one that it has seen.
    return confidence[is_affordable.sum().clamp_max(len(regret) - 1)]


def is_worth_a_glance(confidence: Tensor, familiarity: Tensor, least: Tensor) -> bool:
    return float(((confidence > least) & (familiarity >= _LEAST_FAMILIAR)).float().mean()) >= _WORTHWHILE


def exit_for(state: FittedState, look: Early, options: Options) -> EarlyExit | None:
    """Give that look's classifier, unless the options need other images or, as a promise does, the last look."""
    if options.effort == "full" or options.promises or options.transductive or options.use_pool:
        return None
    if look == "first":
        return state.first if state.has_all_images else None  # only the last look knows a class of only words
    return None if options.regions or options.unknown_below > _LEAST_FAMILIAR / 2 else state.glance


@inference()
def decide_early(
    heads: Heads, state: FittedState, look: Early, queries: Features, options: Options
) -> tuple[list[int], FittedState, Decision]:
    """Give the rows of the queries that this look is enough for, the episode as it sees it, and its decision."""
    early = exit_for(state, look, options)
    assert early
    seen = state.by(early)
    decision = global_stage(heads, seen, queries, options)
    is_sure = (decision.probabilities.amax(1) > early.sure_from) & ~decision.close
    least = _LEAST_FAMILIAR if look == "glance" else 0
    rows = torch.nonzero(is_sure & (decision.familiarity >= least))[:, 0].tolist()
    return rows, seen, decision[rows]
