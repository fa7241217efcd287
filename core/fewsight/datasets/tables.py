"""The rows of a label file: CSV as spreadsheets save it, JSON or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from fewsight.datasets.listing import File
from fewsight.datasets.paths import plain
from fewsight.datasets.text import Lines, check_limit

_FILE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagename", "imagepath"}
_LABEL_COLUMNS = {"label", "class", "classname", "category"}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_MAX_JSON_BYTES = 16 * 2**20  # a JSON document is parsed whole
_MAX_JSON_VALUES = 1_000_000
_ONE = re.compile(r"1([.,]0*)?(e[+-]?0+)?", re.IGNORECASE)
_ZERO = re.compile(r"(0([.,]0*)?(e[+-]?0+)?)?", re.IGNORECASE)

Row = tuple[str, str]
"""An image's path, and its label or no text."""


class NoColumnError(ValueError):
    """The table has no column of files, or none of labels."""


def read_rows(file: File) -> Iterator[Row]:
    """Raises ValueError or csv.Error, with the cause."""
    if file.suffix == ".jsonl":
        return (_of_record(_parse(line)) for line in Lines(file).records())
    if file.suffix == ".json":
        return _json_rows(file)
    return _csv_rows(Lines(file), is_one_hot=file.parts[-1].lower() == "_classes.csv")


def _json_rows(file: File) -> Iterator[Row]:
    check_limit(file, file.size, _MAX_JSON_BYTES, "bytes")
    text = file.read().decode("utf-8-sig")
    check_limit(file, sum(map(text.count, ",[{")), _MAX_JSON_VALUES, "values")
    if isinstance(document := _parse(text), dict):
        return ((path, _text(label)) for path, label in document.items())
    return map(_of_record, document if isinstance(document, list) else [document])


def _parse(text: str) -> object:
    return json.loads(text, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key[:200]!r} is given twice, with different values")
    return found


def _of_record(record: object) -> Row:
    if not isinstance(record, dict):
        raise ValueError("expected records with a file_name and a label, or each path with its label")
    values = list(record.values())
    return _text(values[_column(record, _FILE_COLUMNS)]), _text(values[_column(record, _LABEL_COLUMNS)])


def _text(value: object) -> str:
    if not isinstance(value, str | int | None):
        raise ValueError(f"{str(value)[:40]} is not one name or label")
    return "" if value is None else _cell(str(value))


def _csv_rows(lines: Lines, *, is_one_hot: bool) -> Iterator[Row]:
    """A row costs its own length, however wide the header is."""
    rows = _from_the_header(lines)
    as_written = next(rows)
    header = list(map(_cell, as_written))
    of_file = _column(header, _FILE_COLUMNS)
    of_label = None if is_one_hot else _column(header, _LABEL_COLUMNS)
    lines.end_record()
    for row in rows:
        lines.end_record()
        if row == as_written or not "".join(row).strip():
            continue
        path = _at(row, of_file)
        if "".join(row[len(header) :]).strip():
            raise ValueError(f"the row of {path!r} has more cells than the header. Quote its label")
        yield path, _hot(header, row, of_file) if of_label is None else _at(row, of_label)


def _from_the_header(lines: Lines) -> Iterator[list[str]]:
    """The header is the first row that names a column of files. That tells the delimiter too."""
    for line in islice(lines, _MAX_TITLE_ROWS):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(header) > 1 and _FILE_COLUMNS.intersection(map(_key, header)):
                return csv.reader(chain([line], lines), delimiter=delimiter, skipinitialspace=True)
    raise NoColumnError("no header row names its columns. Begin it with file_name,label")


def _at(row: Sequence[str], column: int) -> str:
    return _cell(row[column]) if column < len(row) else ""


def _cell(text: str) -> str:
    return plain(" ".join(text.split()) if "\n" in text or "\r" in text else text)


def _hot(header: Sequence[str], row: Sequence[str], of_file: int) -> str:
    """The class under which the row has its 1."""
    others = {*row[:of_file], *row[of_file + 1 :]}  # a wide row has few different cells
    marks = {cell for cell in others if not _ZERO.fullmatch(cell.strip())}
    marked = [at for at, cell in enumerate(row) if cell in marks and at != of_file]
    for at in marked:
        if not _ONE.fullmatch(row[at].strip()):
            raise ValueError(
                f"{_at(row, of_file)!r} has {row[at][:40]!r} under {header[at]!r}, where 0 or 1 belongs"
            )
    if len(marked) > 1:
        raise ValueError(f"{_at(row, of_file)!r} must have a 1 under one class at most")
    return header[marked[0]] if marked else ""


def _key(name: str) -> str:
    return "".join(name.lower().split()).replace("_", "").replace("-", "")


def _column(header: Iterable[str], wanted: set[str]) -> int:
    found = {at: name for at, name in enumerate(header) if _key(name) in wanted}
    usual = "label" if "label" in wanted else "file_name"
    if len(found) > 1:
        raise ValueError(f"any of {list(found.values())[:12]} could be the {usual}. Keep one")
    if not found:
        raise NoColumnError(f"none of {list(header)[:12]} is named {usual}")
    return next(iter(found))
