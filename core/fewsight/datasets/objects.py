"""A record's marks -> its frame's objects, in fractions of the upright image."""

import math
from collections.abc import Callable, Sequence

from fewsight.datasets.listing import File, LayoutError, clean_boxes, clean_label
from fewsight.datasets.paths import plain
from fewsight.datasets.records import Mark, Record
from fewsight.images import Shape
from fewsight.results import Annotation, Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

_OVERHANG = 0.01  # of a side, or else a pixel: what rounding and counting from 1 put beyond an edge
_ASPECT_ERROR = 0.02


def objects_of(
    image: File,
    source: File,
    record: Record,
    shape: Shape | None,
    masked: Callable[[File], Sequence[Box]],
    max_length: int,
) -> tuple[Annotation, ...]:
    """`shape` is the image's, for a record in pixels. `masked` gives the boxes of an object that has none."""
    marks = record.marks or ()
    size, upright = _drawn_on(image, source, record, shape) if shape else ((1, 1), None)
    found = []
    for mark in marks:
        label = _label(mark, source, max_length)
        if mark.corners and (shape or not record.in_pixels):
            box = _within(mark.corners, size, slack=1 if shape else 0)
            if box is None:
                raise _outside(image, source, mark, size if shape else None)
            found.append(Annotation(label, upright(box) if upright else box))
        elif mark.corners:
            found.append(Annotation(label, WHOLE))
    if unplaced := [mark for mark in marks if not mark.corners]:
        labels = {_label(mark, source, max_length) for mark in marks}
        if found or len(labels) > 1 or not (boxes := masked(image)):
            raise LayoutError(
                "invalid_box", f"In {source.path}, {unplaced[0].place} has no box. Give it a bndbox."
            )
        found = [Annotation(min(labels), box) for box in boxes]
    return tuple(found)


def _label(mark: Mark, source: File, max_length: int) -> str:
    try:
        return clean_label(plain(mark.label), max_length)
    except LayoutError as error:
        raise LayoutError(error.code, f"{_place(source, mark)}: {error.message}") from None


def _place(source: File, mark: Mark) -> str:
    return f"{source.path}, {mark.place}" if mark.place else source.path


def _drawn_on(
    image: File, source: File, record: Record, shape: Shape
) -> tuple[tuple[float, float], Callable[[Box], Box] | None]:
    """The size that the boxes refer to, and what turns them upright.

    Most tools show an image upright. One that ignored its EXIF orientation shows that by the size that it states.
    """
    width, height = record.size or shape[:2]
    if _is_alike(width / height, shape.width / shape.height) and not (
        shape.is_stored_sideways
        and shape.width != shape.height
        and (width, height) == (shape.height, shape.width)
    ):
        return (width, height), None
    if shape.is_stored_sideways and _is_alike(height / width, shape.width / shape.height):
        return (width, height), shape.upright
    raise LayoutError(
        "invalid_box",
        f"{source.path} says that {image.path} is {width:g} × {height:g}, and it is {shape.width} × {shape.height}. "
        "If it was turned or cropped after its boxes were drawn, they no longer fit.",
    )


def _is_alike(aspect: float, other: float) -> bool:
    return math.isclose(aspect, other, rel_tol=_ASPECT_ERROR)


def _within(corners: Box, size: tuple[float, float], slack: float) -> Box | None:
    """In fractions, if it has an area and lies in the frame."""
    fractions = []
    for value, side in zip(corners, size * 2, strict=True):
        margin = max(slack, _OVERHANG * side)
        if not -margin <= value <= side + margin:
            return None
        fractions.append(min(1.0, max(0.0, value / side)))
    try:
        return clean_boxes([fractions])[0]
    except LayoutError:
        return None


def _outside(image: File, source: File, mark: Mark, size: tuple[float, float] | None) -> LayoutError:
    x0, y0, x1, y1 = (f"{value:.6g}" for value in mark.corners or WHOLE)
    frame = f"{size[0]:g} × {size[1]:g} pixels" if size else "from 0 to 1 each way"
    return LayoutError(
        "invalid_box",
        f"In {_place(source, mark)}, the box of {mark.label[:200]!r} runs from "
        f"({x0}, {y0}) to ({x1}, {y1}). It must have an area, and lie within {image.path}, which is {frame}.",
    )
