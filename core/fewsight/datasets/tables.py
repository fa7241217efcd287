"""The rows of a label file: CSV as spreadsheets save it, JSON or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, starmap

from fewsight.datasets.listing import File
from fewsight.datasets.paths import plain
from fewsight.datasets.text import MAX_JSON_BYTES, Lines, check_json_values, check_limit

_FILE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagename", "imagepath"}
_LABEL_COLUMNS = {"label", "class", "classname", "category", "choice"}
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_ONE = re.compile(r"1([.,]0*)?(e[+-]?0+)?", re.IGNORECASE)
_ZERO = re.compile(r"(0([.,]0*)?(e[+-]?0+)?)?", re.IGNORECASE)
_WHOLE = re.compile(r"(-?\d+)\.0+")  # how pandas writes a column of integers that has gaps
_MISSING = re.compile(r"nan|NaN|NA|N/A|n/a|<NA>|null|NULL|#N/A|#(DIV/0|NUM|REF|VALUE)!|#NAME\?")
_ITEM = r"""(?:"(?:[^"\\]|\\.)*+"|'[^'\\]*'|-?\d+)"""
_LIST = re.compile(rf"\[(?:{_ITEM}(?:, ?{_ITEM})*+)?\]")  # in a cell, as JSON or Python writes it

Row = tuple[str, str]
"""An image's path, and its label or no text."""


class NoColumnError(ValueError):
    """The table has no column of files, or none of labels."""


def read_rows(file: File) -> Iterator[Row]:
    """Raises ValueError or csv.Error, with the cause."""
    if file.suffix == ".jsonl":
        return _of_records(_json_lines(Lines(file)))
    if file.suffix == ".json":
        return _json_rows(file)
    return _csv_rows(Lines(file), is_one_hot=file.parts[-1].lower() == "_classes.csv")


def _json_rows(file: File) -> Iterator[Row]:
    check_limit(file, file.size, MAX_JSON_BYTES, "bytes")
    text = file.read().decode("utf-8-sig")
    check_json_values(file, text)
    match _parse(text):
        case {"classes": list(classes), "labels": dict(labels)}:  # FiftyOne's
            names = dict(enumerate(classes))
            return (
                _row(path, names.get(at, at) if isinstance(at, int) else at) for path, at in labels.items()
            )
        case dict(labels):
            return starmap(_row, labels.items())
        case records:
            return _of_records(records if isinstance(records, list) else [records])


def _json_lines(lines: Lines) -> Iterator[object]:
    try:
        yield from map(_parse, lines.records())
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines.number:,} is not one JSON record ({error.msg})") from None


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key, value) not in [value]:  # NaN is not equal to itself
            raise ValueError(f"{key[:200]!r} is given twice, with different values")
    return found


_parse = json.JSONDecoder(object_pairs_hook=_object).decode


def _of_records(records: Iterable[object]) -> Iterator[Row]:
    """A record may lack its label, but if all do, the file is about something else."""
    has_labels = False
    for record in records:
        if not isinstance(record, dict):
            raise ValueError("expected records with a file_name and a label, or each path with its label")
        names, values = list(record), list(record.values())
        of_file, of_label = _column(names, _FILE_COLUMNS), _column(names, _LABEL_COLUMNS)
        if of_label is not None and of_file is None:
            raise ValueError(f"the record {str(record)[:80]} has no file_name")
        has_labels |= of_label is not None
        if of_file is not None:
            yield _row(values[of_file], None if of_label is None else values[of_label])
    if not has_labels:
        raise NoColumnError("none of its records has a label")


def _row(path: object, label: object) -> Row:
    """A list of one label is that label, and the usual marks for a missing value are none."""
    if isinstance(label, str) and _LIST.fullmatch(label):
        label = [item[1:-1] if item[0] == "'" else json.loads(item) for item in re.findall(_ITEM, label)]
    if isinstance(label, list):
        if len(label) > 1:
            raise ValueError(f"{_text(path)!r} has {len(label):,} labels. Give it one")
        label = label[0] if label else None
    if whole := _WHOLE.fullmatch(text := _text(label)):
        text = whole[1]
    return _text(path), "" if _MISSING.fullmatch(text) else text


def _text(value: object) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{str(value)[:40]} is not one name or label")
    return "" if value is None else _cell(str(value))


def _csv_rows(lines: Lines, *, is_one_hot: bool) -> Iterator[Row]:
    """A row costs its own length, however wide the header is."""
    rows = _from_the_header(lines)
    as_written = next(rows)
    header = list(map(_cell, as_written))
    of_file, of_label = (
        _column(header, _FILE_COLUMNS),
        None if is_one_hot else _column(header, _LABEL_COLUMNS),
    )
    if of_file is None or (of_label is None and not is_one_hot):
        raise NoColumnError(f"none of {header[:12]} is named {'file_name' if of_file is None else 'label'}")
    lines.end_record()
    for row in rows:
        lines.end_record()
        if row == as_written or not "".join(row).strip():
            continue
        path = _at(row, of_file)
        if "".join(row[len(header) :]).strip():
            raise ValueError(f"the row of {path!r} has more cells than the header. Quote its label")
        yield (path, _hot(header, row, of_file)) if of_label is None else _row(path, _at(row, of_label))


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


def _column(header: Iterable[str], wanted: set[str]) -> int | None:
    found = {at: name for at, name in enumerate(header) if _key(name) in wanted}
    usual = "label" if "label" in wanted else "file_name"
    if len(found) > 1:
        raise ValueError(f"any of {list(found.values())[:12]} could be the {usual}. Keep one")
    return next(iter(found), None)
