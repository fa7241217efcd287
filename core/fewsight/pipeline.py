"""From features to answers: fit, answer, score and explain, each written once.

Nothing here does I/O. Each function is a generator that yields what it needs, and is sent the tensors. Callers differ
only in how they fetch those. `run` serves any that can fetch without waiting, and `advance` those that must wait.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from torch import Tensor

from fewsight.encoder.features import Features, PatchTokens, Scan
from fewsight.episode import explain as explaining
from fewsight.episode.decide import Decision, global_stage, local_stage
from fewsight.episode.fit import fit as fit_episode
from fewsight.episode.glance import decide_at_a_glance, glance_for
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.predict import predictions
from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.measure.evaluation import Scored, measured_by
from fewsight.measure.leaks import Identified, find_leaks
from fewsight.measure.promise import Promise
from fewsight.nn import Heads
from fewsight.results import Box, Effort, Highlights, Options, Prediction
from fewsight.tasks import Task
from fewsight.tasks.base import PatchScores
from fewsight.tasks.highlights import of_boxes

Result = TypeVar("Result")
Queries: TypeAlias = tuple[Features, Sequence[PatchScores]]
"""Some images' features and, if the task has a reader, what it makes of each one's patch tokens."""

_AT_ONCE = (
    64  # queries that are scored, or whose close calls are decided: it bounds the patches that are held
)


class Fetchers(TypedDict, total=False):
    """How to get each view. Support images go by their places, and queries by the numbers that the caller gave."""

    tokens: Callable[[Mapping[int, list[Scan]]], Mapping[int, PatchTokens]]
    patches: Callable[[list[int]], Mapping[int, Tensor]]
    glances: Callable[[list[int]], Tensor]
    queries: Callable[[list[int]], Queries]
    query_patches: Callable[[list[int]], Mapping[int, Tensor]]  # of `queries` that were sent without any


class Need(NamedTuple):
    """A key of `Fetchers`, and the argument for that fetcher."""

    view: Literal["tokens", "patches", "glances", "queries", "query_patches"]
    images: Any


Steps: TypeAlias = Generator[Need, Any, Result]


class Done(NamedTuple, Generic[Result]):
    result: Result


class Decided(NamedTuple):
    """Some queries that were decided together, with one effort."""

    images: list[int]
    effort: Effort
    state: FittedState
    decision: Decision


@inference()
def advance(steps: Steps[Result], fetched: Any, fetchers: Fetchers) -> Need | Done[Result]:
    """Send what the steps last needed, or None at first. Go on to their end, or to a need that has no fetcher."""
    while True:
        try:
            need = steps.send(fetched)
        except StopIteration as stop:
            return Done(stop.value)
        if need.view not in fetchers:
            return need
        fetched = fetchers[need.view](need.images)


def run(steps: Steps[Result], **fetchers: Unpack[Fetchers]) -> Result:
    """Drive the steps to their result."""
    if isinstance(reached := advance(steps, None, fetchers), Need):
        raise TypeError(f"The steps need a fetcher of {reached.view}.")
    return reached.result


def with_tokens(
    task: Task, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None
) -> Steps[Task]:
    """Give the task the support's `tokens`, if it needs any. The rest of a fit can then run in another process."""
    if scans := task.scans(embeddings, labels, dct_hashes):
        return replace(task, tokens=(yield Need("tokens", scans)))
    return task


def fit(
    heads: Heads, task: Task, support: Features, labels: Sequence[str], rejects: Tensor | None = None
) -> Steps[FittedState]:
    """Fit an episode. It needs `tokens` if the task does, and never reads `support.patches`."""
    task = yield from with_tokens(task, support.embeddings, labels, support.dct_hashes)
    return fit_episode(heads, support.embeddings, labels, support.dct_hashes, task, rejects, support.glances)


def decide(heads: Heads, state: FittedState, images: list[int], options: Options) -> Steps[list[Decided]]:
    """Look closer only while unsure: first a glance, then the full look, and then the local stage."""
    parts = []
    if images and glance_for(state, options):
        rows, decision = decide_at_a_glance(heads, state, (yield Need("glances", images)), options)
        if sure := [images[row] for row in rows]:
            parts.append(Decided(sure, "glance", state.at_a_glance(), decision))
            images = sorted(set(images).difference(sure))
    if images:
        features, scores = yield Need("queries", images)
        decision = global_stage(heads, state, features.to(heads.device), options, scores)
        for start in range(0, len(images), _AT_ONCE):
            some, part = images[start : start + _AT_ONCE], decision[start : start + _AT_ONCE]
            parts.append(
                Decided(some, "full", state, (yield from _locally(heads, state, some, part, options)))
            )
    return parts


def _locally(
    heads: Heads, state: FittedState, images: list[int], decision: Decision, options: Options
) -> Steps[Decision]:
    """Run the local stage on the queries that have a comparison. Only they need patches of their own."""
    if not (compared := {row: images[row] for row, each in enumerate(decision.comparisons) if each}):
        return decision
    own = dict(zip(images, decision.patches, strict=True))
    if not decision.patches.numel():
        own = yield Need("query_patches", list(compared.values()))
    support = yield Need("patches", decision.wanted)
    return local_stage(
        heads, state, decision, {row: own[at] for row, at in compared.items()}, support, options
    )


def answer(
    heads: Heads, state: FittedState, images: list[int], options: Options, promise: Promise | None = None
) -> Steps[list[Prediction]]:
    """Give each query's prediction, in the order of `images`."""
    answers: dict[int, Prediction] = {}
    for part in (yield from decide(heads, state, images, options)):
        made = predictions(part.state, part.decision, options, promise, part.effort)
        answers.update(zip(part.images, made, strict=True))
    return [answers[image] for image in images]


def outcomes(
    heads: Heads, state: FittedState, images: list[int], labels: Sequence[str], options: Options
) -> Steps[Outcomes]:
    """Give what full looks come to, for images with these labels, in memory that doesn't grow with their patches."""
    parts = []
    for start in range(0, len(images), _AT_ONCE):
        span = slice(start, start + _AT_ONCE)
        (part,) = yield from decide(heads, state, images[span], replace(options, effort="full"))
        parts.append(Outcomes.of(state, part.decision, labels[span]))
    return Outcomes.join(parts)


def score(
    heads: Heads, state: FittedState, holdout: Identified, support: Identified, options: Options
) -> Steps[Scored]:
    """Score a holdout, less its leaks. The `queries` that it needs go by their places in the holdout."""
    places = measured_by([image.label for image in holdout.images], state, options.classes)
    tested = holdout.subset(places)
    found = yield from outcomes(heads, state, places, [image.label for image in tested.images], options)
    return Scored.without(find_leaks(state, tested, support), tested.images, found)


def explain(state: FittedState, place: int, boxes: Sequence[Box]) -> Steps[Highlights]:
    """Show which part of a support image its class was learned from. It may need that image as one of `queries`."""
    if boxes:
        return of_boxes(boxes)
    if state.task.reader:
        _, (scores,) = yield Need("queries", [place])
        return explaining.by_reader(state, place, scores)
    sides = explaining.sides_for(state, place)
    return explaining.against_rival(place, sides, (yield Need("patches", sorted({place}.union(*sides)))))
