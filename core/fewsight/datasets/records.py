"""What a label file or an annotation file says of one image. Every format is read into this."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import ValidationError

from fewsight.datasets.structure import Split
from fewsight.results import Box


class NoColumnError(ValueError):
    """The file is about something other than images and their labels."""


class Mark(NamedTuple):
    """An object, as its file gives it."""

    label: str
    corners: Box | None  # None leaves it to the image's mask
    place: str = ""  # for a message, such as "line 3"


class Record(NamedTuple):
    image: str  # its path, as written
    label: str = ""
    marks: Sequence[Mark] | None = None
    in_pixels: bool = False  # or else the marks are in fractions of the upright image
    size: tuple[float, float] | None = None  # of the image on which they were drawn
    split: Split | None = None
    line: int = 0
    crowds: int = 0  # regions that hold many objects, and so are no marks


def from_corner(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(coordinates: Sequence[float]) -> Box:
    """Of a polygon, given as x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    if not xs or len(xs) != len(ys):
        raise ValueError("a polygon needs an x and a y for each point")
    return min(xs), min(ys), max(xs), max(ys)


def size_of(width: float | None, height: float | None) -> tuple[float, float] | None:
    """Tools write 0 or -1 where they don't know it."""
    return (width, height) if width and height and width > 0 and height > 0 else None


def quoted(text: object) -> str:
    """As the user wrote it: `repr` would double a Windows path's backslashes."""
    shown = str(text)[:200]
    return f"'{shown}'" if shown.isprintable() else repr(shown)


@contextmanager
def at_line(number: int) -> Iterator[None]:
    """Adds the line, if it is known, to what goes wrong."""
    try:
        yield
    except (NoColumnError, UnicodeError):
        raise
    except ValueError as error:
        raise ValueError(f"on line {number:,}, {cause_of(error)}") if number else error from None


def cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"])
        return f"{place.lstrip('.')[:200] or 'a record'}: {first['msg']}"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error})"
    return str(error).rstrip(".")
