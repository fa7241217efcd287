"""Scores a checkpoint through the served path, beside the baselines on the same episodes."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fewsight.nn import Heads
from fewsight.results import Options
from fewsight_training.data.sampler import SampledEpisode, Shape, sample
from fewsight_training.evaluation.baselines import logistic_regression, mean_prototypes
from fewsight_training.evaluation.embedded import Embedded
from fewsight_training.evaluation.measures import Scores, Tally

SUITE = {
    "1-shot": Shape(shot=(1, 1)),
    "5-shot": Shape(strangers=15),
    "5-shot, 2 wrong": Shape(wrong=(2, 2)),
    "5-shot, 1 wrong": Shape(wrong=(1, 1)),
    "1-shot, unbalanced queries": Shape(shot=(1, 1), dirichlet=2, weight=1 / 3),
    "5-shot, unbalanced queries": Shape(dirichlet=2, weight=1 / 3),
    "2-way": Shape(way=(2, 2), weight=1 / 3),
    "20-way": Shape(way=(20, 20), weight=1 / 3),
    "1 to 20 shots": Shape(shot=(1, 20), unequal=True, queries=5, weight=1 / 3),
    "two looks": Shape(shot=(6, 6), two_looks=1, weight=1 / 3),
}
_SMALL_CLASS = 2


def evaluate(heads: Heads, data: Embedded, shape: Shape, *, episodes: int, seed: int, tau0: float) -> Scores:
    tally = Tally()
    for number in range(math.ceil(episodes * shape.weight)):
        episode = sample(shape, data.members, random.Random(f"{seed} {number}"), data.plain.device)
        small = episode.grouping.sizes[episode.truth] <= _SMALL_CLASS
        for name, answers in _answers(heads, data, episode, tau0, tally):
            tally.rate(name, answers == episode.truth)
            if shape.unequal:
                tally.rate(f"{name}: classes of 1 or 2 images", (answers == episode.truth)[small])
    return tally.scores()


def _answers(
    heads: Heads, data: Embedded, episode: SampledEpisode, tau0: float, tally: Tally
) -> Iterator[tuple[str, Tensor]]:
    """Each classifier's answers to one episode. What else there is to measure goes straight to `tally`."""
    plain = data.plain[episode.support], episode.grouping, data.plain[episode.queries]
    yield "mean prototypes", mean_prototypes(*plain)
    yield "logistic regression", logistic_regression(*plain)

    labels = list(map(str, episode.grouping.index.tolist()))
    state = data.fit(heads, episode.support, labels)
    tally.rate("episodes that use the second encoder", torch.tensor([state.second == "used"]))

    queries, icrl = episode.queries, Options(tau0=tau0)
    ask = partial(data.ask, heads, state, episode.support)
    for options in (icrl, replace(icrl, method="ipn")) if heads.ccmnet else (icrl,):
        answers = ask(queries, options)
        yield options.method, answers.classes
        if options is icrl:
            tally.rate("unknown: known queries", answers.familiarity < icrl.unknown_below)
            if data.features.glances is not None or data.seconds is not None:
                yield "icrl, effort=full", ask(queries, replace(icrl, effort="full")).classes
                tally.rate("full looks", ~answers.glanced)
                tally.rate("asked the second encoder", answers.seconded)
        if tau0 > 1:
            unchecked = ask(queries, replace(options, tau0=1)) if answers.close.any() else answers
            yield f"{options.method}, global stage only", unchecked.classes
            tally.rate(f"{options.method}: sent to the local stage", answers.close)
        tally.pairs[f"{options.method}: calibration error"].append(
            (answers.confidence, answers.classes == episode.truth)
        )
    yield "icrl, transductive", ask(queries, replace(icrl, transductive=True)).classes

    if len(episode.strangers):
        for name, options in (("", Options(tau0=1)), (", effort=full", Options(tau0=1, effort="full"))):
            familiarity = ask(episode.strangers, options).familiarity
            tally.rate(f"unknown: strangers{name}", familiarity < icrl.unknown_below)
    tally.rate("suspect: right labels", state.suspect[episode.clean])
    tally.rate("suspect: wrong labels", state.suspect[~episode.clean])
    if not episode.clean.all():
        tally.pairs["significance AUROC"].append((state.significance, episode.clean))
