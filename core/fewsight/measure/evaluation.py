"""A holdout's outcomes, as the figures that users read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewsight.datasets.listing import LayoutError
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.state import FittedState
from fewsight.measure.binomial import interval
from fewsight.results import (
    Annotation,
    Box,
    ClassScore,
    Confusion,
    Evaluation,
    Leak,
    Mistake,
    Notice,
    Threshold,
)

_BINS = 15
_THRESHOLDS = 20


class Labelled(NamedTuple):
    id: str | None
    name: str
    label: str


class ScoredFrame(NamedTuple):
    """A frame of the holdout, and the objects that were found in it, the likeliest first."""

    id: str | None
    name: str
    marked: Sequence[Annotation]
    boxes: Sequence[Box]
    scores: Sequence[float]
    outcomes: Outcomes


class Scored(NamedTuple):
    """A holdout under one classifier. `outcomes` are those of `images`, which leave out the `leaks`."""

    images: Sequence[Labelled]
    outcomes: Outcomes
    leaks: list[Leak]
    frames: Sequence[ScoredFrame] | None = None  # of objects, which are then the `images`
    warnings: Sequence[Notice] = ()

    @classmethod
    def without(cls, leaks: Mapping[int, Leak], images: Sequence[Labelled], outcomes: Outcomes) -> Self:
        kept = [place for place in range(len(images)) if place not in leaks]
        return cls(
            [images[place] for place in kept],
            outcomes[torch.tensor(kept, dtype=torch.long)],
            list(leaks.values()),
        )


def calibration_error(confidence: Tensor, correct: Tensor) -> float:
    """Give the expected calibration error: the mean gap between confidence and accuracy, in 15 equal bins."""
    bins = (confidence * _BINS).long().clamp_max(_BINS - 1)
    gaps = confidence.new_zeros(_BINS).index_add(0, bins, confidence - correct.float())
    return float(gaps.abs().sum()) / len(confidence)


def evaluation(state: FittedState, scored: Scored, unknown_below: float) -> Evaluation:
    images, outcomes, leaks, *_ = scored
    known, unknown = outcomes.truth >= 0, outcomes.familiarity < unknown_below
    is_nearest, confidence = outcomes.predicted == outcomes.truth, outcomes.confidence(unknown_below)
    right = torch.where(known, is_nearest, unknown)
    missed_defects = false_alarms = None
    if (normal := state.task.normal_class) is not None:
        passed, is_normal = (outcomes.predicted == normal) & ~unknown, outcomes.truth == normal
        right = torch.where(is_normal, passed, right)
        missed_defects = _share(int((passed & ~is_normal).sum()), int((~is_normal).sum()))
        false_alarms = _share(int((~passed & is_normal).sum()), int(is_normal.sum()))

    nearest = [state.classes[number] for number in outcomes.predicted.tolist()]
    decisions = [None if each else label for label, each in zip(nearest, unknown.tolist(), strict=True)]
    mistakes = [
        Mistake(
            **images[at]._asdict(),
            predicted=nearest[at],
            confidence=float(confidence[at]),
            decision=decisions[at],
        )
        for at in (~right).nonzero()[:, 0].tolist()
    ]
    confused = [(str(each.label), str(each.predicted)) for each in mistakes if each.label != each.predicted]

    sizes, missed = Counter(image.label for image in images), Counter(mistake.label for mistake in mistakes)
    unknowns = Counter(image.label for image, each in zip(images, decisions, strict=True) if not each)
    taken_for, classes = Counter(predicted for _, predicted in confused), []
    for label in sorted({*state.classes, *sizes}):
        hits = sizes[label] - missed[label]
        precision = _share(hits, hits + taken_for[label]) if label in state.classes else None
        classes.append(
            ClassScore(label, sizes[label], precision, _share(hits, sizes[label]), unknowns[label])
        )
    return Evaluation(
        images=len(images),
        accuracy=_share(int(right.sum()), len(images)),
        interval=interval(int(right.sum()), len(images)) if images else None,
        unknown=_share(int((unknown & known).sum()), int(known.sum())),
        classes=classes,
        confusions=[Confusion(*pair, count) for pair, count in Counter(confused).most_common()],
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.confidence),
        calibration_error=calibration_error(confidence, is_nearest) if images else None,
        thresholds=_thresholds(confidence[~unknown], right[~unknown], len(images)),
        leaks=leaks,
        missed=missed_defects,
        false_alarms=false_alarms,
        warnings=[*scored.warnings, *filter(None, [mostly_unknown(outcomes, unknown_below)])],
    )


def mostly_unknown(holdout: Outcomes, unknown_below: float) -> Notice | None:
    """Warn if most images of the known classes come out unknown, as they do when the camera has changed."""
    known = holdout[holdout.truth >= 0]
    unknown = known[known.familiarity < unknown_below]
    if 2 * len(unknown) <= len(known):
        return None
    message = (
        f"Of the holdout's {len(known):,} images of known classes, {len(unknown):,} came out unknown, with a "
        f"familiarity under {unknown_below:g}. They look unlike the support, as images do from another camera, light "
        "or background. Add images that were taken as they were to the support."
    )
    return Notice("holdout_unknown", None, message)


def _thresholds(confidence: Tensor, right: Tensor, images: int) -> list[Threshold]:
    """Sample the risk-coverage curve at even steps, from all that are answered to the surest few."""
    ranked, thresholds = confidence.sort().values, []
    for least in ranked[:: len(ranked) // _THRESHOLDS + 1].unique().tolist():
        accepted = right[confidence >= least]
        thresholds.append(Threshold(least, len(accepted) / images, int((~accepted).sum()) / len(accepted)))
    return thresholds


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def measured_by(labels: Sequence[str], state: FittedState, classes: Sequence[str] | None) -> list[int]:
    """Choose the holdout's images that stand for queries among `classes`: theirs, and those of no class."""
    excluded = {"", *state.classes}.difference(classes or state.classes)  # a frame has no label
    if not (places := [place for place, label in enumerate(labels) if label not in excluded]):
        raise LayoutError("no_holdout", "The holdout has no image of these classes to measure by.")
    return places
