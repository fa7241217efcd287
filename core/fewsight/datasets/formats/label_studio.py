"""Label Studio's tasks. Regions are in percent of the image as it was shown. Predictions are not labels."""

import cmath
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from fewsight.datasets.names import stem
from fewsight.datasets.records import Mark, around, from_corner, quoted
from fewsight.results import Box


class _Region(BaseModel):
    labels: list[str] = Field([], validation_alias=AliasChoices("rectanglelabels", "polygonlabels", "labels"))
    x: float = 0
    y: float = 0
    width: float | None = None
    height: float | None = None
    rotation: float | None = Field(0, allow_inf_nan=False)
    points: list[tuple[float, float]] | None = None
    original_width: float = Field(1, gt=0)
    original_height: float = Field(1, gt=0)


class _Result(BaseModel, extra="allow"):
    id: str | int | None = None
    type: str
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = Field([], validation_alias=AliasChoices("annotations", "completions"))


_TASKS, _REGIONS = TypeAdapter(list[_Task]), TypeAdapter(list[_Region])
_NO_REGIONS = ("choices", "taxonomy", "textarea", "number", "rating", "relation", "datetime")


def read(value: object) -> Iterator[tuple[str, object, list[Mark] | None]]:
    """Each annotation's image, choices and regions. One that is marked as ground truth stands for its task."""
    for task in _TASKS.validate_python(value):
        image, done = _image_of(task), [each for each in task.annotations if not each.was_cancelled]
        if not done:
            yield image, None, None
        for annotation in [each for each in done if each.ground_truth] or done:
            # A region and its label may be two results with one id.
            regions: dict[object, dict[str, Any]] = {}
            for at, result in enumerate(annotation.result):
                if result.type not in _NO_REGIONS:
                    regions.setdefault(result.id or at, {}).update(result.model_extra or {}, **result.value)
            choices = [each.value.get("choices") for each in annotation.result if each.type == "choices"]
            chosen = [label for some in choices if isinstance(some, list) for label in some]
            yield image, None if regions else chosen, marks(image, list(regions.values()))


def marks(image: str, regions: Sequence[object]) -> list[Mark]:
    """Of regions as the short exports, JSON-MIN and CSV, list them."""
    found = []
    for region in _REGIONS.validate_python(regions):
        corners = _corners(image, region)
        if len(region.labels) != 1:
            raise ValueError(f"a region of {quoted(image)} has {len(region.labels):,} labels. Give it one")
        found.append(Mark(region.labels[0], corners))
    return found


def _image_of(task: _Task) -> str:
    named = (each for each in task.data.values() if isinstance(each, str) and stem(each) != each)
    if not isinstance(image := task.data.get("image") or next(named, None), str):
        raise ValueError(f"the task with the data {str(task.data)[:80]} names no image")
    return image


def _corners(image: str, region: _Region) -> Box:
    if region.points:
        return around([each / 100 for each in chain(*region.points)])
    if region.width is None or region.height is None:
        raise ValueError(f"a region of {quoted(image)} is neither a rectangle nor a polygon")
    x, y, width, height = (each / 100 for each in (region.x, region.y, region.width, region.height))
    if not region.rotation:
        return from_corner(x, y, width, height)
    # It turns about its first corner, in pixels, and may then reach out of the image.
    aspect = region.original_width / region.original_height
    turn = cmath.rect(1, math.radians(region.rotation))
    sides = [complex(across * aspect, down) * turn for across in (0, width) for down in (0, height)]
    return around(
        [min(1, max(0, each)) for side in sides for each in (x + side.real / aspect, y + side.imag)]
    )
