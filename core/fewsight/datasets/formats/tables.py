"""Rows of files and their labels: CSV as spreadsheets save it, and records in JSON or JSON Lines."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Self

from fewsight.datasets.formats.cells import cell, labelled
from fewsight.datasets.listing import File
from fewsight.datasets.records import NoColumnError, Record, at_line, quoted
from fewsight.datasets.structure import split_of
from fewsight.datasets.text import Lines, parse_json

# A later set of names counts only where no column has an earlier one.
_FILE_COLUMNS = (
    {"file", "filename", "filepath", "path", "image", "imagename", "imagepath"},
    {"img", "imgname", "imgpath", "fname", "imgfname", "imagefile", "imagefilename", "imageurl"},
    {"imageid", "imgid", "idcode"},
    {"id"},
    {"name"},
)
_LABEL_COLUMNS = (
    {"label", "class", "classname", "category", "choice"},
    {"labels", "labelname", "classlabel", "categoryname"},
    {"target", "classid", "labelid", "categoryid"},
    {"species", "breed", "diagnosis", "dx"},
)
_SPLIT_COLUMNS = ({"split"}, {"subset"}, {"set"}, {"dataset"})
_SURELY_FILES = set.union(*_FILE_COLUMNS[:3])
_BOX_COLUMN = re.compile(r"(bbx|b?box)?(xmin|xtl)|x1|b?box(es)?")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_ONE = re.compile(r"1([.,]0*)?(e[+-]?0+)?|true", re.IGNORECASE)
_ZERO = re.compile(r"(0([.,]0*)?(e[+-]?0+)?|false)?", re.IGNORECASE)


class _Columns(NamedTuple):
    file: int | None
    label: int | None
    split: int | None

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        keys = list(map(_key, names))

        def column(choices: Iterable[set[str]], usual: str) -> int | None:
            for wanted in choices:
                if len(found := [at for at, key in enumerate(keys) if key in wanted]) > 1:
                    raise ValueError(
                        f"any of {[names[at] for at in found[:12]]} could be the {usual}. Keep one"
                    )
                if found:
                    return found[0]
            return None

        return cls(
            column(_FILE_COLUMNS, "file_name"),
            column(_LABEL_COLUMNS, "label"),
            column(_SPLIT_COLUMNS, "split"),
        )

    def record(self, value: Callable[[int], object], label: object, line: int) -> Record:
        assert self.file is not None
        split = None if self.split is None else split_of(str(value(self.split))[:100])
        return labelled(value(self.file), label)._replace(split=split, line=line)


def json_lines(file: File) -> Iterator[Record]:
    lines = Lines(file)
    try:
        yield from of_records(map(parse_json, lines.records()), lambda _: lines.number)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {lines.number:,} is not one JSON record ({error.msg})") from None


def of_records(records: Iterable[object], line_of: Callable[[object], int]) -> Iterator[Record]:
    """A record may lack its label, but if all do, the file is about something else."""
    has_labels = False
    for record in records:
        if not isinstance(record, dict):
            raise NoColumnError("expected records with a file_name and a label, or each path with its label")
        columns, values = _Columns.of(list(record)), list(record.values())
        has_labels |= columns.label is not None
        with at_line(line := line_of(None if columns.file is None else values[columns.file])):
            if columns.file is not None:
                label = None if columns.label is None else values[columns.label]
                yield columns.record(values.__getitem__, label, line)
            elif columns.label is not None:
                raise ValueError(f"the record {str(record)[:80]} has no file_name")
    if not has_labels:
        raise NoColumnError("none of its records has a label")


def csv_rows(file: File) -> Iterator[Record]:
    """A row costs its own length, however wide the header is."""
    lines, name = Lines(file), file.parts[-1].lower()
    rows = _from_the_header(lines)
    as_written = next(rows)
    header = list(map(cell, as_written))
    is_one_hot = name == "_classes.csv"
    columns = _Columns.of(header[:1] if is_one_hot and _key(header[0]) in _SURELY_FILES else header)
    assert columns.file is not None
    if not is_one_hot and (boxes := next(filter(_BOX_COLUMN.fullmatch, map(_key, header)), None)):
        raise ValueError(
            f"it has a column {boxes}, and boxes aren't read from tables. Export them as COCO, YOLO or VOC, "
            "or delete their columns to label whole images"
        )
    unnamed = NoColumnError(f"none of {header[:12]} is named label. Rename the one that holds the labels")
    is_unsure = columns.label is None and not is_one_hot  # until a row shows a column for each class
    if is_unsure and (len(header) < 3 or name.startswith("metadata")):
        raise unnamed
    for line, row in _numbered(rows, lines):
        if row == as_written or not "".join(row).strip():
            continue
        if is_unsure and not all(map(_is_bit, row[: columns.file] + row[columns.file + 1 :])):
            raise unnamed
        is_unsure = False
        with at_line(line):
            if "".join(row[len(header) :]).strip():
                path = quoted(_at(row, columns.file))
                raise ValueError(f"the row of {path} has more cells than the header. Quote its label")
            by_column = is_one_hot or columns.label is None
            label = _hot(header, row, columns.file) if by_column else _at(row, columns.label or 0)
            yield columns.record(partial(_at, row), label, line)


def _numbered(rows: Iterator[list[str]], lines: Lines) -> Iterator[tuple[int, list[str]]]:
    """Each with the line on which it begins."""
    lines.end_record()
    before = lines.number
    for row in rows:
        lines.end_record()
        yield before + 1, row
        before = lines.number


def _from_the_header(lines: Lines) -> Iterator[list[str]]:
    """The header is the first row that names a column of files. That tells the delimiter too."""
    for line in islice(lines, _MAX_TITLE_ROWS):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            keys = set(map(_key, header))
            has_both = all(any(map(keys.intersection, each)) for each in (_FILE_COLUMNS, _LABEL_COLUMNS))
            if len(header) > 1 and (has_both or keys & _SURELY_FILES):
                return csv.reader(chain([line], lines), delimiter=delimiter, skipinitialspace=True)
    raise NoColumnError("no header row names its columns. Begin it with file_name,label")


def _at(row: Sequence[str], column: int) -> str:
    return cell(row[column]) if column < len(row) else ""


def _is_bit(text: str) -> bool:
    return bool(_ZERO.fullmatch(text.strip()) or _ONE.fullmatch(text.strip()))


def _hot(header: Sequence[str], row: Sequence[str], of_file: int) -> str:
    """The class under which the row has its 1."""
    others = {*row[:of_file], *row[of_file + 1 :]}  # a wide row has few different cells
    marks = {each for each in others if not _ZERO.fullmatch(each.strip())}
    marked = [at for at, each in enumerate(row) if each in marks and at != of_file]
    path = quoted(_at(row, of_file))
    for at in marked:
        if not _ONE.fullmatch(row[at].strip()):
            raise ValueError(f"{path} has {row[at][:40]!r} under {header[at]!r}, where 0 or 1 belongs")
    if len(marked) > 1:
        raise ValueError(f"{path} must have a 1 under one class at most")
    return header[marked[0]] if marked else ""


def _key(name: str) -> str:
    return "".join(name.lower().split()).replace("_", "").replace("-", "")
