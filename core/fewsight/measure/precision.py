"""Average precision as COCO defines it, at an overlap of 0.5."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fewsight.results import Box
from fewsight.tasks.objects.boxes import as_tensor, iou

OVERLAP = 0.5
_RECALLS = np.linspace(0, 1, 101)


class Detections(NamedTuple):
    """Of one frame, and of one class or any."""

    found: Sequence[tuple[float, Box]]  # each with its score
    marked: Sequence[Box]


def matches(found: Sequence[Box], marked: Sequence[Box]) -> list[int | None]:
    """Let each found box in turn take the free marked one that it overlaps most. Give their places."""
    overlaps = iou(as_tensor(found)[:, None], as_tensor(marked)).numpy()
    places: list[int | None] = []
    for row in overlaps:
        places.append(best := int(row.argmax()) if row.max(initial=0) >= OVERLAP else None)
        if best is not None:
            overlaps[:, best] = 0
    return places


def average_precision(frames: Iterable[Detections]) -> float | None:
    """None if nothing is marked."""
    outcomes, total = list[tuple[float, bool]](), 0
    for found, marked in frames:
        ranked = sorted(found, key=lambda each: -each[0])
        places = matches([box for _, box in ranked], marked)
        outcomes += [(score, place is not None) for (score, _), place in zip(ranked, places, strict=True)]
        total += len(marked)
    if not total:
        return None
    hits = np.cumsum([is_hit for _, is_hit in sorted(outcomes, key=lambda each: -each[0])])
    precision = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(hits / total, _RECALLS)].mean())
