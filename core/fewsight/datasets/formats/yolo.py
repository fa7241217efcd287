"""YOLO's text file for one image, and its classes' names. Boxes are a centre and a size, in fractions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml
from pydantic import BaseModel

from fewsight.datasets.listing import File
from fewsight.datasets.records import Mark, Record, around, at_line, from_centre, quoted
from fewsight.datasets.structure import Split
from fewsight.datasets.text import MAX_SIDECAR_BYTES, Lines, check_limit, head

NAME_FILES = re.compile(r"classes\.txt|labels\.txt|_darknet\.labels|.*\.names", re.IGNORECASE)
SETTINGS_SUFFIXES = (".yaml", ".yml")

_ROW = re.compile(r"^[ \t]*+-?\d[\d.eE+]*+(?:[ \t,;]++[-+.\d][-+.\deE]*+){4}", re.MULTILINE)
_NAMES = re.compile(r"""^["']?names["']?\s*:""", re.MULTILINE)
_MAX_SETTINGS_BYTES = 2**18


class _Settings(BaseModel):
    names: list[str] | dict[int, str]
    kpt_shape: object = None
    train: str | list[str] = []
    val: str | list[str] = []
    test: str | list[str] = []


class Classes(NamedTuple):
    """Without a file, each class goes by its number."""

    file: File | None = None
    names: dict[int, str] = {}  # noqa: RUF012
    has_keypoints: bool = False
    folders: tuple[tuple[str, Split], ...] = ()  # of the splits' images


def is_yolo(file: File) -> bool:
    return bool(_ROW.search(head(file).replace("\r", "\n")))


def names_classes(file: File) -> bool:
    if file.suffix in SETTINGS_SUFFIXES:
        return bool(_NAMES.search(head(file).replace("\r", "\n")))
    return bool(NAME_FILES.fullmatch(file.parts[-1]))


def read_classes(file: File) -> Classes:
    check_limit(file, file.size, _MAX_SETTINGS_BYTES, "bytes")
    if file.suffix not in SETTINGS_SUFFIXES:
        return Classes(file, dict(enumerate(line.strip() for line in Lines(file).records())))
    try:  # all as text: a class may be called `no` or `007`
        settings = _Settings.model_validate(yaml.load(file.read().decode("utf-8-sig"), yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise ValueError(f"it is not YAML ({' '.join(str(error).split())[:200]})") from None
    listed: dict[Split, str | list[str]] = {
        "test": settings.test,
        "val": settings.val,
        "train": settings.train,
    }
    folders = (
        (path, split)
        for split, paths in listed.items()
        for path in ([paths] if isinstance(paths, str) else paths)
    )
    names = settings.names if isinstance(settings.names, dict) else dict(enumerate(settings.names))
    return Classes(file, names, bool(settings.kpt_shape), tuple(folders))


def read(file: File, classes: Classes) -> Record:
    return Record("", marks=list(_marks(Lines(file, MAX_SIDECAR_BYTES), classes)))


def _marks(lines: Lines, classes: Classes) -> Iterator[Mark]:
    """After a box may come a confidence or keypoints. Any longer row is a polygon."""
    for line in lines.records():
        with at_line(lines.number):
            try:
                number, *values = map(float, line.split())
            except ValueError:
                number, values = 0, []
            if len(values) < 4 or not (number.is_integer() and number >= 0):
                raise ValueError(
                    f"{quoted(line.strip()[:80])} is not a class's number and then x y width height"
                )
            if classes.file and int(number) not in classes.names:
                raise ValueError(
                    f"the class {int(number)} is not among the {len(classes.names):,} that {classes.file.path} names"
                )
            corners = from_centre(*values[:4]) if len(values) < 6 or classes.has_keypoints else around(values)
            yield Mark(classes.names.get(int(number), str(int(number))), corners, f"line {lines.number:,}")
