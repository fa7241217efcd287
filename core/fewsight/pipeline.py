"""From features to answers: fit, answer, score and explain, each written once.

Nothing here does I/O. Each function is a generator that yields what it needs, and is sent the tensors. Callers differ
only in how they fetch those. `run` serves any that can fetch without waiting, and `advance` those that must wait.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

import torch
from torch import Tensor

from fewsight.encoder.features import Features, FrameTokens, PatchTokens, Scan
from fewsight.episode import explain as explaining
from fewsight.episode.decide import Decision, global_stage, local_stage
from fewsight.episode.early import Early, decide_early, exit_for
from fewsight.episode.fit import Support
from fewsight.episode.fit import fit as fit_episode
from fewsight.episode.frames import frame_prediction
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.predict import predictions
from fewsight.episode.state import FittedState
from fewsight.images.parts import out_of
from fewsight.inference import inference
from fewsight.measure.counting import HoldoutFrame, labels_found
from fewsight.measure.evaluation import Scored, ScoredFrame, measured_by
from fewsight.measure.leaks import Identified, find_leaks
from fewsight.measure.promise import Promise
from fewsight.nn import Heads
from fewsight.results import Box, Effort, Highlights, Options, Prediction
from fewsight.tasks import Task
from fewsight.tasks.base import Found, PatchScores
from fewsight.tasks.highlights import of_boxes

Result = TypeVar("Result")
Queries: TypeAlias = tuple[Features, Sequence[PatchScores]]
"""Some images' features and, if the task has a reader, what it makes of each one's patch tokens."""

_AT_ONCE = 64  # queries that are scored, or decided locally: it bounds the patches that are held


class Fetchers(TypedDict, total=False):
    """How to get each view. Support images go by their places, and queries by the numbers that the caller gave."""

    tokens: Callable[[Mapping[int, list[Scan]]], Mapping[int, PatchTokens]]
    frames: Callable[[list[int]], Mapping[int, FrameTokens]]  # by their places among the frames
    patches: Callable[[list[int]], Mapping[int, Tensor]]
    glances: Callable[[list[int]], Tensor]
    queries: Callable[[list[int]], Queries]
    seconds: Callable[[list[int]], Tensor]  # of queries or, in a fit, of the support and rejects
    query_patches: Callable[[list[int]], Mapping[int, Tensor]]  # of `queries` that were sent without any


class Need(NamedTuple):
    """A key of `Fetchers`, and the argument for that fetcher."""

    view: Literal["tokens", "frames", "patches", "glances", "queries", "seconds", "query_patches"]
    images: Any


Steps: TypeAlias = Generator[Need, Any, Result]


class Done(NamedTuple, Generic[Result]):
    result: Result


class Decided(NamedTuple):
    """Some queries that were decided together, by one look."""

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
    """Give the task the `tokens` or `frames` that it needs. The rest of a fit can then run in another process."""
    if scans := task.scans(embeddings, labels, dct_hashes):
        return replace(task, tokens=(yield Need("tokens", scans)))
    if frames := task.frames_to_scan():
        return replace(task, frames=(yield Need("frames", frames)))
    return task


def fit(heads: Heads, support: Support) -> Steps[FittedState]:
    """Fit an episode. It needs `tokens` or `frames` if the task does, and `seconds` if one encoder isn't enough."""
    task = yield from with_tokens(support.task, support.embeddings, support.labels, support.dct_hashes)
    state = fit_episode(heads, support := replace(support, task=task))
    if state.second != "wanted":
        return state
    images = len(support.labels) + (0 if support.rejects is None else len(support.rejects))
    return fit_episode(heads, replace(support, seconds=(yield Need("seconds", list(range(images))))))


def decide(
    heads: Heads, state: FittedState, images: list[int], options: Options, own: Tensor | None = None
) -> Steps[list[Decided]]:
    """Look closer only while unsure: a glance, the full look, the second encoder, and then the local stage.

    `own` holds the views that no encoder gives, by the images' numbers.
    """
    parts: list[Decided] = []

    def whole(features: Features) -> Features:
        if own is None:
            return features
        embeddings = features.embeddings.to(own.device)
        return replace(features, embeddings=torch.cat([embeddings, own[images].to(embeddings)], 1))

    def finish(some: list[int], effort: Effort, seen: FittedState, decision: Decision) -> Steps[None]:
        for start in range(0, len(some), _AT_ONCE):
            span = slice(start, start + _AT_ONCE)
            part = yield from _locally(heads, seen, some[span], decision[span], options)
            parts.append(Decided(some[span], effort, seen, part))

    def unsure(look: Early, features: Features) -> Steps[list[int]]:
        rows, seen, decision = decide_early(heads, state, look, whole(features), options)
        yield from finish(
            [images[row] for row in rows], "glance" if look == "glance" else "full", seen, decision
        )
        return sorted(set(range(len(images))).difference(rows))

    if images and exit_for(state, "glance", options):
        rows = yield from unsure("glance", Features.without_patches((yield Need("glances", images))))
        images = [images[row] for row in rows]
    if not images:
        return parts
    features, scores = yield Need("queries", images)
    features = features.to(heads.device)
    if exit_for(state, "first", options):
        rows = yield from unsure("first", features)
        images, features = [images[row] for row in rows], features[rows]
    if images and state.second == "used":
        seconds = (yield Need("seconds", images)).to(heads.device)
        features = replace(features, embeddings=torch.cat([features.embeddings, seconds], 1))
    if images:
        yield from finish(images, "full", state, global_stage(heads, state, whole(features), options, scores))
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
    heads: Heads,
    state: FittedState,
    images: list[int],
    options: Options,
    promise: Promise | None = None,
    own: Tensor | None = None,
) -> Steps[list[Prediction]]:
    """Give each query's prediction, in the order of `images`."""
    answers: dict[int, Prediction] = {}
    for part in (yield from decide(heads, state, images, options, own)):
        encoders = heads.config.encoders[: 1 + (part.state.second == "used")]
        made = predictions(part.state, part.decision, options, promise, part.effort, encoders)
        answers.update(zip(part.images, made, strict=True))
    return [answers[image] for image in images]


def outcomes(
    heads: Heads,
    state: FittedState,
    images: list[int],
    labels: Sequence[str],
    options: Options,
    own: Tensor | None = None,
) -> Steps[Outcomes]:
    """Give what the last look comes to for images with these labels. Memory doesn't grow with their patches."""
    parts = [Outcomes.none()]
    for start in range(0, len(images), _AT_ONCE):
        span = slice(start, start + _AT_ONCE)
        (part,) = yield from decide(heads, state, images[span], replace(options, effort="full"), own)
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


def answer_frame(
    heads: Heads, state: FittedState, found: Found, options: Options, promise: Promise | None = None
) -> Steps[Prediction]:
    """Name what was found in a frame. The queries that it needs are the objects' crops, by their numbers."""
    crops, for_crops = list(range(len(found.boxes))), replace(options, regions=False)
    named = yield from answer(heads, state, crops, for_crops, promise, found.views)
    return frame_prediction(state.classes, found, named, options)


def score_frame(
    heads: Heads, state: FittedState, frame: HoldoutFrame, found: Found, options: Options
) -> Steps[ScoredFrame]:
    """`answer_frame` for a frame of the holdout, whose objects were found under `counting.for_scoring`."""
    boxes = [out_of(box, frame.crop) for box in found.boxes]
    labels = labels_found(boxes, frame.objects or ())
    named = yield from outcomes(heads, state, list(range(len(boxes))), labels, options, found.views)
    return ScoredFrame(frame.id, frame.name, frame.objects or (), boxes, found.scores, named)


def explain(state: FittedState, place: int, boxes: Sequence[Box]) -> Steps[Highlights]:
    """Show which part of a support image its class was learned from. It may need that image as one of `queries`."""
    if boxes:
        return of_boxes(boxes)
    if state.task.reader:
        _, (scores,) = yield Need("queries", [place])
        return explaining.by_reader(state, place, scores)
    sides = explaining.sides_for(state, place)
    return explaining.against_rival(place, sides, (yield Need("patches", sorted({place}.union(*sides)))))
