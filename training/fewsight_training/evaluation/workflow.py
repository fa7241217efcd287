"""Scores the way from a pool to production: which images to label, the promises, look-alikes, and drift."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.episode.fit import with_pool
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.state import FittedState
from fewsight.measure import drift
from fewsight.measure.advice import labelling_order
from fewsight.measure.promise import promise
from fewsight.nn import Heads
from fewsight.results import Options
from fewsight_training.data.sampler import Shape
from fewsight_training.evaluation.embedded import Embedded
from fewsight_training.evaluation.measures import Scores, over_episodes

Measured = Iterator[tuple[str, float]]
Classes = list[list[int]]  # each one's rows, shuffled

NEEDS = Shape(way=(8, 8), shot=(8, 8))
"""The least data that the protocols run on."""

_WAY, _SHOTS, _HOLDOUT, _HOLDOUTS, _BATCHES = 20, 5, 200, 10, 4
_PROMISED = Options(max_error=0.05, coverage=0.95)
_RETIRED, _MISFILED, _DOUBTED = 5, 2, 5
_STEADY, _LEAD_IN, _STREAMS = 1000, 400, 10


class Workflow:
    def __init__(self, heads: Heads, data: Embedded) -> None:
        self._heads, self._data, self._members = heads, data, data.members
        self._labels = [str(number) for number, rows in enumerate(data.members) for _ in rows]

    def labelling(self, rng: random.Random) -> Measured:
        """The pool's classes fall from 20 images to 3. A class that is never found counts as wrong."""
        classes = self._classes(rng, _WAY)
        sizes = [round(20 * (3 / 20) ** (number / (len(classes) - 1))) for number in range(len(classes))]
        queries = [row for rows in classes for row in rows[:5]]
        pool = [row for rows, size in zip(classes, sizes, strict=True) for row in rows[5 : 5 + size]]
        rng.shuffle(pool)
        budget, embeddings = 2 * len(classes), self._data.features.embeddings
        advised: list[int] = []
        for batch in range(1, _BATCHES + 1):
            rest = [row for row in pool if row not in advised]
            order = labelling_order(
                self._heads, embeddings[rest], embeddings[advised], self._fit(advised) if advised else None
            )
            advised += [rest[place] for place in order[: budget * batch // _BATCHES - len(advised)]]

        accuracy = {}
        for name, support in (("random labels", pool[:budget]), ("advised labels", advised)):
            state = self._fit(support)
            refined = with_pool(state, self._data.seen_by(state, [row for row in pool if row not in support]))
            accuracy[name], with_it = (
                _accuracy(self._ask(each, support, queries)) for each in (state, refined)
            )
            yield name, accuracy[name]
            yield f"{name}: gain from use_pool", with_it - accuracy[name]
        yield "gain from the advice", accuracy["advised labels"] - accuracy["random labels"]

    def promises(self, rng: random.Random) -> Measured:
        """Holdouts are drawn with replacement from all other images, whose error among the accepted is then known."""
        classes = self._classes(rng, _WAY)
        support = _shots(classes)
        everyone = self._ask(self._fit(support), support, _others(classes))
        answered, rows = everyone.familiarity >= _PROMISED.unknown_below, []
        for _ in range(_HOLDOUTS):
            made = promise(everyone[torch.tensor(rng.choices(range(len(everyone)), k=_HOLDOUT))], _PROMISED)
            accepted = everyone[answered & (everyone.sureness >= made.accept_from)]
            is_broken = len(accepted) and 1 - _accuracy(accepted) > 0.05 + 1e-9
            rows.append(
                (len(accepted) / len(everyone), is_broken, _mean(everyone.true_odds >= made.include_from))
            )
        yield "accuracy", _accuracy(everyone)
        yield from zip(
            ("accepted", "promise broken", "covered"), map(fmean, zip(*rows, strict=True)), strict=True
        )

    def lookalikes(self, rng: random.Random) -> Measured:
        """On every class. A misfiled image goes to the class that it is most like, besides its own."""
        classes = self._classes(rng, len(self._members))
        retired, kept = classes[:_RETIRED], classes[_RETIRED:]
        support = _shots(kept)
        for name, rejects in (("without rejects", []), ("with rejects", _shots(retired))):
            state = self._fit(support, rejects=rejects)
            for whose, rows in (("retired", _others(retired)), ("kept", _others(kept))):
                yield (
                    f"{whose} classes unknown, {name}",
                    _mean(self._ask(state, support, rows).familiarity < 0.05),
                )

        support = _shots(classes)
        labels, nearest = [self._labels[row] for row in support], self._fit(support).more_like()
        for place in (misfiled := rng.sample(range(len(support)), _MISFILED)):
            labels[place] = str(nearest[place])
        doubted = self._fit(support, labels).doubt.topk(_DOUBTED).indices.tolist()
        yield "misfiled among the 5 most doubtful", fmean(place in doubted for place in misfiled)

    def drift(self, rng: random.Random) -> Measured:
        """Five classes. Streams are drawn with replacement, and looked at after every ten queries."""
        classes = self._classes(rng, len(self._members))
        support = _shots(classes[:5])
        state = self._fit(support)
        members, strangers = (
            drift.surprises(self._ask(state, support, rows).familiarity.tolist())
            for rows in (_others(classes[:5]), _others(classes[5:]))
        )

        def steady(count: int) -> bytes:
            return bytes(rng.choices(members, k=count))

        def mixed() -> bytes:
            return bytes(rng.choice(strangers if rng.random() < 1 / 3 else members) for _ in range(200))

        yield "raised on a steady 1,000", fmean(_is_raised(steady(_STEADY), 0) for _ in range(_STREAMS))
        yield (
            "raised within 200, after 400 steady",
            fmean(_is_raised(steady(_LEAD_IN) + mixed(), _LEAD_IN) for _ in range(_STREAMS)),
        )
        yield "raised within 200, from the start", fmean(_is_raised(mixed(), 0) for _ in range(_STREAMS))

    def _classes(self, rng: random.Random, way: int) -> Classes:
        return [
            rng.sample(rows.tolist(), len(rows))
            for rows in rng.sample(self._members, min(way, len(self._members)))
        ]

    def _fit(self, rows: list[int], labels: Sequence[str] = (), rejects: Sequence[int] = ()) -> FittedState:
        return self._data.fit(self._heads, rows, labels or [self._labels[row] for row in rows], rejects)

    def _ask(self, state: FittedState, support: list[int], queries: list[int]) -> Outcomes:
        steps = pipeline.outcomes(
            self._heads, state, queries, [self._labels[row] for row in queries], Options()
        )
        return pipeline.run(steps, **self._data.fetchers(support))


def score_workflow(heads: Heads, data: Embedded, draws: int) -> dict[str, Scores]:
    """By protocol and measure."""
    workflow, scores = Workflow(heads, data), {}
    protocols: dict[str, Callable[[random.Random], Measured]] = {
        "labelling": workflow.labelling,
        "promises": workflow.promises,
        "look-alikes": workflow.lookalikes,
        "drift": workflow.drift,
    }
    for kind, protocol in protocols.items():
        values = defaultdict(list)
        for seed in range(draws):
            for name, value in protocol(random.Random(seed)):
                values[name].append(value)
        scores[kind] = {name: over_episodes(each) for name, each in values.items()}
    return scores


def _shots(classes: Classes) -> list[int]:
    return [row for rows in classes for row in rows[:_SHOTS]]


def _others(classes: Classes) -> list[int]:
    return [row for rows in classes for row in rows[_SHOTS:]]


def _mean(outcomes: Tensor) -> float:
    return int(outcomes.sum()) / len(outcomes)


def _accuracy(outcomes: Outcomes) -> float:
    return _mean(outcomes.predicted == outcomes.truth)


def _is_raised(stream: bytes, after: int) -> bool:
    moments = range(after + 10, len(stream) + 1, 10)
    return any(
        drift.is_drifting(stream[: min(at, drift.BASELINE)], stream[:at][-drift.RECENT :], at)
        for at in moments
    )
