"""A file that lists images with their labels: CSV as spreadsheets save it, JSON or JSON Lines."""

import csv
import io
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fewsight.datasets.listing import File, LayoutError, clean_label
from fewsight.errors import ImageError

NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "labels.json", "_classes.csv")

_FILE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagename", "imagepath"}
_LABEL_COLUMNS = {"label", "class", "classname", "category"}
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_NO_BREAK = "\N{NO-BREAK SPACE}"  # comes with pasted text, and would make a class that only looks the same
_ONE, _ZERO = (
    re.compile(r"1([.,]0*)?(e[+-]?0+)?", re.IGNORECASE),
    re.compile(r"(0([.,]0*)?(e[+-]?0+)?)?", re.IGNORECASE),
)

Parts = tuple[str, ...]


class NoLabelsError(LayoutError):
    """The file has no columns of files and of labels."""


class _NoColumnError(Exception):
    pass


class GivenLabels(NamedTuple):
    """A label file that the user has named, wherever it lies."""

    file: File
    root: Parts  # the data set's own path, with any end of which a row's may begin


class Labels(NamedTuple):
    by_image: dict[Parts, str]
    unmatched: list[str]  # the paths of the rows that name no image


def read_labels(file: File, images: Sequence[File], max_length: int, root: Parts | None = None) -> Labels:
    """A row names an image by its path from the label file, or by any end of that which only one image has."""
    exact, by_end = {}, defaultdict(list)
    for image in images:
        within = _parts("/".join(image.parts[len(file.parts) - 1 :] if root is None else image.parts))
        exact[within], whole = [image.parts], _parts("/".join(root or ())) + within
        for start in range(len(whole)):
            by_end[whole[start:]].append(image.parts)

    labels = Labels({}, [])
    try:
        for path, text in _rows(file):
            found = exact.get(_parts(path)) or by_end.get(_parts(path), [])
            if len(found) > 1:
                raise ValueError(f"{path!r} fits {len(found)} images. Give its folder too")
            if not found:
                labels.unmatched.append(path)
            elif text.strip():
                label = clean_label(text, max_length)
                if (earlier := labels.by_image.setdefault(found[0], label)) != label:
                    raise ValueError(f"{path!r} is labelled both {earlier!r} and {label!r}")
        if not labels.by_image:
            raise ValueError("it labels none of the data set's images")
    except UnicodeDecodeError:
        raise LayoutError("bad_label_file", f"{file.path} is not UTF-8. Save it as CSV UTF-8.") from None
    except _NoColumnError as error:
        raise NoLabelsError("bad_label_file", f"{file.path} can't be used: {error}.") from None
    except (ValueError, RecursionError, csv.Error, ImageError) as error:
        raise LayoutError("bad_label_file", f"{file.path} can't be used: {error}.") from None
    return labels


def _parts(path: str) -> Parts:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path.strip().replace(_NO_BREAK, " ")))
    return tuple(part for part in parts if part not in ("", "."))


def _rows(file: File) -> Iterator[tuple[str, str]]:
    """Each one's path and label."""
    name, text = file.parts[-1].lower(), file.read().decode("utf-8-sig")
    if file.suffix not in (".json", ".jsonl"):
        yield from _csv_rows(text, is_one_hot=name == "_classes.csv")
        return
    lines = filter(str.strip, text.split("\n"))
    records = (
        json.loads(text, object_pairs_hook=_object)
        if name.endswith(".json")
        else [json.loads(line, object_pairs_hook=_object) for line in lines]
    )
    if isinstance(records, dict):
        records = [{"file": path, "label": label} for path, label in records.items()]
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("expected records with a file_name and a label, or each path with its label")
    for record in records:
        values = list(record.values())
        yield _text(values[_column(record, _FILE_COLUMNS)]), _text(values[_column(record, _LABEL_COLUMNS)])


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} is given twice, with different values")
    return found


def _text(value: object) -> str:
    if not isinstance(value, str | int | None):
        raise ValueError(f"{str(value)[:40]} is not one name or label")
    return "" if value is None else str(value)


def _csv_rows(text: str, *, is_one_hot: bool) -> Iterator[tuple[str, str]]:
    header, *rows = _table(text)
    of_file = _column(header, _FILE_COLUMNS)
    of_label = None if is_one_hot else _column(header, _LABEL_COLUMNS)
    for row in rows:
        if any(row[len(header) :]):
            raise ValueError(f"the row of {row[of_file]!r} has more cells than the header. Quote its label")
        cells = row + [""] * (len(header) - len(row))
        if any(row) and row != header:
            yield cells[of_file], _hot(header, cells, of_file) if of_label is None else cells[of_label]


def _table(text: str) -> list[list[str]]:
    """From the header on, which is the first row that names a column of files. That tells the delimiter too."""
    lines = list(io.StringIO(text, newline=""))
    for start, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(header) > 1 and _FILE_COLUMNS.intersection(map(_key, header)):
                rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
                return [[_cell(cell) for cell in row] for row in rows]
    raise _NoColumnError("no header row names its columns. Begin it with file_name,label")


def _cell(text: str) -> str:
    if "\n" in text or "\r" in text:
        return " ".join(text.split())
    return text.strip().replace(_NO_BREAK, " ")


def _hot(header: list[str], cells: list[str], of_file: int) -> str:
    marks = {name: cell for at, (name, cell) in enumerate(zip(header, cells, strict=False)) if at != of_file}
    labels = [name for name, cell in marks.items() if not _ZERO.fullmatch(cell)]
    if odd := [name for name in labels if not _ONE.fullmatch(marks[name])]:
        raise ValueError(
            f"{cells[of_file]!r} has {marks[odd[0]][:40]!r} under {odd[0]!r}, where 0 or 1 belongs"
        )
    if len(labels) > 1:
        raise ValueError(f"{cells[of_file]!r} must have a 1 under one class at most")
    return labels[0] if labels else ""


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _column(header: Sequence[str] | dict[str, object], wanted: set[str]) -> int:
    found = {at: name for at, name in enumerate(header) if _key(name) in wanted}
    usual = "label" if "label" in wanted else "file_name"
    if len(found) > 1:
        raise ValueError(f"any of {list(found.values())} could be the {usual}. Keep one")
    if not found:
        raise _NoColumnError(f"none of {list(header)[:12]} is named {usual}")
    return next(iter(found))
