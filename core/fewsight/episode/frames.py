"""From the predictions of a frame's crops to the frame's own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from fewsight.images.parts import out_of
from fewsight.results import FoundObject, Options, Prediction, Region
from fewsight.tasks.base import Found
from fewsight.tasks.highlights import of_boxes

_NOTHING = Prediction(
    label=None,
    confidence=0.0,
    scores=[],
    reliability=None,
    stage="global",
    unknown=False,
    familiarity=0.0,
    evidence=[],
)


def frame_prediction(
    classes: Sequence[str], found: Found, crops: Sequence[Prediction], options: Options
) -> Prediction:
    """It is the first object's prediction, with all of them and their counts."""
    objects = [
        FoundObject(box=out_of(box, options.box), score=score, **_given(crop))
        for box, score, crop in zip(found.boxes, found.scores, crops, strict=True)
    ]
    counts = Counter(each.decision for each in objects)
    prediction = replace(
        crops[0] if crops else _NOTHING,
        objects=objects,
        counts={label: counts[label] for label in sorted(options.classes or classes)},
    )
    if not options.regions:
        return prediction
    heatmap = of_boxes(found.boxes).heatmap
    return replace(prediction, heatmap=heatmap, regions=[Region(each.box, each.score) for each in objects])


def _given(prediction: Prediction) -> dict[str, Any]:
    return {field.name: getattr(prediction, field.name) for field in fields(prediction) if field.init}
