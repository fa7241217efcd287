"""LabelMe's file for one image. Shapes are points, in pixels."""

import math
from itertools import chain

from pydantic import BaseModel, Field

from fewsight.datasets.records import Mark, Record, around, from_centre, size_of


class _Shape(BaseModel):
    label: str
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    path: str = Field(alias="imagePath")
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")


def read(value: object) -> Record:
    document = _Document.model_validate(value)
    marks = [_mark(shape, f"shapes[{at}]") for at, shape in enumerate(document.shapes)]
    return Record(document.path, marks=marks, in_pixels=True, size=size_of(document.width, document.height))


def _mark(shape: _Shape, place: str) -> Mark:
    if shape.shape_type == "circle":  # its centre, and a point on it
        diameter = 2 * math.dist(shape.points[0], shape.points[-1])
        return Mark(shape.label, from_centre(*shape.points[0], diameter, diameter), place)
    return Mark(shape.label, around(list(chain(*shape.points))), place)
