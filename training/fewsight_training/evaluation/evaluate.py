"""Scores a checkpoint through the served path, beside the baselines on the same episodes."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight import pipeline
from fewsight.encoder.dct_hash import dct_hash
from fewsight.encoder.features import Features
from fewsight.episode.state import FittedState
from fewsight.images import Pixels
from fewsight.model.network import Network
from fewsight.nn import Heads
from fewsight.results import Options
from fewsight.tasks import task_for
from fewsight_training.data.pools import FrozenPool
from fewsight_training.data.sampler import SampledEpisode, Shape, sample
from fewsight_training.evaluation.baselines import logistic_regression, mean_prototypes
from fewsight_training.evaluation.measures import Measure, auroc, calibration_error, over_episodes

Scores = dict[str, Measure]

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


@dataclass(frozen=True)
class Embedded:
    members: list[Tensor]
    features: Features
    plain: Tensor
    """For the baselines: the class token or, without one, the mean of the feature map."""

    @classmethod
    @torch.no_grad()
    def of(
        cls, pool: FrozenPool, network: Network, pixels: Iterable[Pixels], glanced: FrozenPool | None = None
    ) -> "Embedded":
        features, plain = [], []
        for rows in pool.members:
            patches, summaries = activations = pool.activations(rows, random.Random(0))
            features.append(network.extractor.features(activations))
            plain.append(
                summaries[:, : network.backbone.widths[0]] if network.backbone.widths else patches.mean(1)
            )
        dct_hashes = torch.stack(list(map(dct_hash, pixels))).to(pool.device)
        glances = None
        if glanced:
            glances = torch.cat(
                [network.extractor(glanced.activations(rows, random.Random(0))) for rows in pool.members]
            ).half()
        return cls(
            pool.members,
            replace(Features.join(features), dct_hashes=dct_hashes, glances=glances),
            F.normalize(torch.cat(plain), dim=1),
        )


class _Answers(NamedTuple):
    """As they are served. Each is [query]."""

    classes: Tensor
    confidence: Tensor
    familiarity: Tensor
    close: Tensor
    glanced: Tensor

    @classmethod
    def of(
        cls,
        heads: Heads,
        state: FittedState,
        patches: Callable[[int], Tensor],
        queries: Features,
        options: Options,
    ) -> Self:
        def glances(rows: list[int]) -> Tensor:
            assert queries.glances is not None
            return queries.glances[rows]

        parts = pipeline.run(
            pipeline.decide(heads, state, list(range(len(queries))), options),
            glances=glances,
            queries=lambda rows: (queries[rows], []),
            patches=lambda places: {at: patches(at) for at in places},
        )
        numbers, columns = state.order.new_tensor(list(map(int, state.classes))), []
        for _, effort, _, decision in parts:
            confidence, best = decision.probabilities.max(1)
            glanced = torch.full_like(decision.close, effort == "glance")
            columns.append((numbers[best], confidence, decision.familiarity, decision.close, glanced))
        as_given = numbers.new_tensor([row for part in parts for row in part.images]).argsort()
        return cls(*(torch.cat(column)[as_given] for column in zip(*columns, strict=True)))


@dataclass
class _Tally:
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """One value an episode."""
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = field(default_factory=lambda: defaultdict(list))
    """Scores and outcomes, pooled over the episodes."""

    def rate(self, name: str, outcomes: Tensor) -> None:
        if len(outcomes):
            self.rates[name].append(float(outcomes.float().mean()))

    def scores(self) -> Scores:
        scores = {name: over_episodes(values) for name, values in self.rates.items()}
        for name, pairs in self.pairs.items():
            values, outcomes = map(torch.cat, zip(*pairs, strict=True))
            scores[name] = (auroc if name.endswith("AUROC") else calibration_error)(values, outcomes)
        return scores


def evaluate(heads: Heads, data: Embedded, shape: Shape, *, episodes: int, seed: int, tau0: float) -> Scores:
    tally = _Tally()
    for number in range(math.ceil(episodes * shape.weight)):
        episode = sample(shape, data.members, random.Random(f"{seed} {number}"), data.plain.device)
        small = episode.grouping.sizes[episode.truth] <= _SMALL_CLASS
        for name, answers in _answers(heads, data, episode, tau0, tally):
            tally.rate(name, answers == episode.truth)
            if shape.unequal:
                tally.rate(f"{name}: classes of 1 or 2 images", (answers == episode.truth)[small])
    return tally.scores()


def _answers(
    heads: Heads, data: Embedded, episode: SampledEpisode, tau0: float, tally: _Tally
) -> Iterator[tuple[str, Tensor]]:
    """Each classifier's answers to one episode. What else there is to measure goes straight to `tally`."""
    plain = data.plain[episode.support], episode.grouping, data.plain[episode.queries]
    yield "mean prototypes", mean_prototypes(*plain)
    yield "logistic regression", logistic_regression(*plain)

    support = data.features[episode.support]
    labels = list(map(str, episode.grouping.index.tolist()))
    state = pipeline.run(pipeline.fit(heads, task_for(), support, labels))

    def patches(place: int) -> Tensor:
        return data.features.patches[episode.support[place]]

    queries, icrl = data.features[episode.queries], Options(tau0=tau0)
    ask = partial(_Answers.of, heads, state, patches)
    for options in (icrl, replace(icrl, method="ipn")) if heads.ccmnet else (icrl,):
        answers = ask(queries, options)
        yield options.method, answers.classes
        if queries.glances is not None:
            looked = ask(queries, replace(options, effort="full")) if answers.glanced.any() else answers
            yield f"{options.method}, effort=full", looked.classes
            tally.rate(f"{options.method}: full looks", ~answers.glanced)
        if tau0 > 1:
            unchecked = ask(queries, replace(options, tau0=1)) if answers.close.any() else answers
            yield f"{options.method}, global stage only", unchecked.classes
            tally.rate(f"{options.method}: sent to the local stage", answers.close)
        tally.pairs[f"{options.method}: calibration error"].append(
            (answers.confidence, answers.classes == episode.truth)
        )
    yield "icrl, transductive", ask(queries, replace(icrl, transductive=True)).classes

    tally.rate("unknown: known queries", answers.familiarity < icrl.unknown_below)
    if len(episode.strangers):
        strangers = data.features[episode.strangers]
        tally.rate("unknown: strangers", ask(strangers, Options(tau0=1)).familiarity < icrl.unknown_below)
        if strangers.glances is not None:
            looked = ask(strangers, Options(tau0=1, effort="full"))
            tally.rate("unknown: strangers, effort=full", looked.familiarity < icrl.unknown_below)
    tally.rate("suspect: right labels", state.suspect[episode.clean])
    tally.rate("suspect: wrong labels", state.suspect[~episode.clean])
    if not episode.clean.all():
        tally.pairs["significance AUROC"].append((state.significance, episode.clean))
