"""A holdout of frames, as the figures that users read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import torch

from fewsight.datasets.listing import LayoutError, some_of
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.state import FittedState
from fewsight.measure.binomial import interval
from fewsight.measure.evaluation import Labelled, Scored, ScoredFrame, evaluation
from fewsight.measure.precision import Detections, average_precision, matches
from fewsight.results import Annotation, Box, ClassScore, Evaluation, Leak, Mistake, Notice, Options

_LEAST_SCORE = 0.02  # of the objects that average precision reads


class HoldoutFrame(NamedTuple):
    id: str | None
    name: str
    digest: str
    objects: Sequence[Annotation] | None
    crop: Box | None


class _Named(NamedTuple):
    """An object that was found."""

    box: Box
    score: float
    label: str
    confidence: float
    decision: str | None


def for_scoring(options: Options) -> Options:
    """Give the options under which to find a holdout's objects."""
    return replace(options, min_score=min(options.min_score, _LEAST_SCORE))


def frames_to_score(holdout: Sequence[HoldoutFrame], known: Mapping[str, str]) -> list[int]:
    """Choose the marked frames, less those whose files are in the support. `known` names that by digest."""
    if all(frame.objects is None for frame in holdout):
        raise LayoutError("no_holdout", "The holdout has no frame with `objects` or `boxes` to measure by.")
    return [at for at, frame in enumerate(holdout) if frame.objects is not None and frame.digest not in known]


def labels_found(boxes: Sequence[Box], marked: Sequence[Annotation]) -> list[str]:
    """Give each box the label of the marked object that it stands for, or else an empty one."""
    return ["" if at is None else marked[at].label for at in matches(boxes, [mark.box for mark in marked])]


def scored_frames(
    holdout: Sequence[HoldoutFrame], known: Mapping[str, str], frames: Sequence[ScoredFrame], min_score: float
) -> Scored:
    """Its `outcomes`, on which promises rest, are those of the objects that were both marked and found."""
    images, parts = [], [Outcomes.none()]
    for frame in frames:
        pairs = [(row, mark) for row, mark in _pairs(frame, min_score) if row is not None and mark]
        images += [Labelled(frame.id, frame.name, mark.label) for _, mark in pairs]
        parts.append(frame.outcomes[torch.tensor([row for row, _ in pairs], dtype=torch.long)])
    leaks = [
        Leak(frame.id, frame.name, "", known[frame.digest]) for frame in holdout if frame.digest in known
    ]
    unmarked = [frame.name for frame in holdout if frame.objects is None]
    message = (
        f"These holdout images have no `objects`, and were not scored: {some_of(unmarked, len(unmarked))}."
    )
    return Scored(
        images,
        Outcomes.join(parts),
        leaks,
        frames,
        [Notice("images_without_boxes", None, message)] * bool(unmarked),
    )


def evaluation_of(state: FittedState, scored: Scored, options: Options) -> Evaluation:
    """Evaluate a holdout of any task. Of frames, a miss and a false find are mistakes too."""
    of_labels = evaluation(state, scored, options.unknown_below)
    if scored.frames is None:
        return of_labels
    frames = [(frame, _named(state, frame, options.unknown_below)) for frame in scored.frames]
    judged = [each for frame, named in frames for each in _judged(state, frame, named, options.min_score)]
    mistakes = [each for each, is_right in judged if not is_right]
    hits = Counter(each.label for each, is_right in judged if is_right)
    sizes, decided = Counter(each.label for each, _ in judged), Counter(each.decision for each, _ in judged)
    unknown = Counter(each.label for each, _ in judged if each.predicted and not each.decision)
    classes = [
        ClassScore(
            label,
            sizes[label],
            hits[label] / decided[label] if decided[label] else None,
            hits[label] / sizes[label] if sizes[label] else None,
            unknown[label],
            *(_of_class(frames, label, options.min_score) if label in state.classes else ()),
        )
        for label in sorted({*state.classes, *filter(None, sizes)})
    ]
    precisions = [each.ap50 for each in classes if each.ap50 is not None]
    marked = sum(len(frame.marked) for frame, _ in frames)
    found = sum(score >= options.min_score for frame, _ in frames for score in frame.scores)
    return replace(
        of_labels,
        images=len(frames),
        objects=marked,
        missed=1 - len(scored.images) / marked if marked else None,
        false_alarms=1 - len(scored.images) / found if found else None,
        accuracy=hits.total() / len(judged) if judged else None,
        interval=interval(hits.total(), len(judged)) if judged else None,
        classes=classes,
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.confidence),
        ap50=average_precision(
            Detections([(each.score, each.box) for each in named], [mark.box for mark in frame.marked])
            for frame, named in frames
        ),
        mean_ap50=fmean(precisions) if precisions else None,
        counting_error=sum(each.counting_error or 0 for each in classes) if frames else None,
    )


def _named(state: FittedState, frame: ScoredFrame, unknown_below: float) -> list[_Named]:
    outcomes = frame.outcomes
    labels = [state.classes[number] for number in outcomes.predicted.tolist()]
    columns = outcomes.confidence(unknown_below).tolist(), (outcomes.familiarity < unknown_below).tolist()
    return [
        _Named(box, score, label, confidence, None if is_unknown else label)
        for box, score, label, confidence, is_unknown in zip(
            frame.boxes, frame.scores, labels, *columns, strict=True
        )
    ]


def _pairs(frame: ScoredFrame, min_score: float) -> Iterator[tuple[int | None, Annotation | None]]:
    """Pair the rows of the objects found with the marked ones, whatever their labels. Either may be alone."""
    found = [box for box, score in zip(frame.boxes, frame.scores, strict=True) if score >= min_score]
    places = matches(found, [mark.box for mark in frame.marked])
    yield from ((row, None if place is None else frame.marked[place]) for row, place in enumerate(places))
    yield from ((None, mark) for place, mark in enumerate(frame.marked) if place not in places)


def _judged(
    state: FittedState, frame: ScoredFrame, named: Sequence[_Named], min_score: float
) -> Iterator[tuple[Mistake, bool]]:
    """Give each marked object and each false find that counts, and whether its decision is right."""
    for row, mark in _pairs(frame, min_score):
        label = mark.label if mark else None
        wanted = label if label in state.classes else None
        if row is None:
            assert mark
            yield Mistake(frame.id, frame.name, label, None, 0.0, None, mark.box), wanted is None
        elif mark or named[row].decision:
            box, score, nearest, confidence, decision = named[row]
            outcome = Mistake(frame.id, frame.name, label, nearest, score * confidence, decision, box)
            yield outcome, decision == wanted


def _of_class(
    frames: Sequence[tuple[ScoredFrame, Sequence[_Named]]], label: str, min_score: float
) -> tuple[float | None, float | None]:
    """Give its average precision, and by how many a frame's count of it is wrong on average."""
    detections, errors = [], []
    for frame, named in frames:
        marked = [mark.box for mark in frame.marked if mark.label == label]
        found = [each for each in named if each.label == label]
        detections.append(Detections([(each.score * each.confidence, each.box) for each in found], marked))
        errors.append(
            abs(sum(bool(each.decision) and each.score >= min_score for each in found) - len(marked))
        )
    return average_precision(detections), fmean(errors) if errors else None
