"""A data set's text files, read a record at a time, within limits that bound both time and memory."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from fewsight.datasets.listing import File, LayoutLimitError
from fewsight.errors import ImageError

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINES = 1_000_000
MAX_RECORD_LENGTH = 2**20
MAX_JSON_BYTES = 16 * 2**20  # a JSON document is parsed whole
MAX_SIDECAR_BYTES = 2**20  # a file that is about one image
_MAX_JSON_VALUES = 1_000_000
_HEAD_BYTES = 2**16
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def check_limit(file: File, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LayoutLimitError("text_too_large", f"{file.path} is over the limit of {limit:,} {unit}.")


def check_json_values(file: File, text: str) -> None:
    check_limit(file, sum(map(text.count, ",[{")), _MAX_JSON_VALUES, "values")


def head(file: File) -> str:
    """Enough of its start to tell its format, even in an encoding that reading it will refuse."""
    with suppress(ImageError):
        if file.open:
            start = file.open().read(_HEAD_BYTES)
        else:
            start = file.read_at(0, _HEAD_BYTES) if file.read_at else file.read()[:_HEAD_BYTES]
        return start.replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
    return ""


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if found.setdefault(key, value) not in [value]:  # NaN is not equal to itself
            raise ValueError(f"{key[:200]!r} is given twice, with different values")
    return found


parse_json = json.JSONDecoder(object_pairs_hook=_object).decode


class JsonDocument:
    def __init__(self, file: File) -> None:
        check_limit(file, file.size, MAX_JSON_BYTES, "bytes")
        self._text = file.read().decode("utf-8-sig")
        check_json_values(file, self._text)
        self.value = parse_json(self._text)
        self._strings = _STRING.finditer(self._text)
        self._line, self._counted = 1, 0

    def line_of_next(self, text: object) -> int:
        """The line of the next string that is this text, or 0. Asked in the document's order, it reads it once."""
        for found in self._strings if isinstance(text, str) else ():
            if (json.loads(found[0]) if "\\" in found[0] else found[0][1:-1]) == text:
                self._line += self._text.count("\n", self._counted, found.start())
                self._counted = found.start()
                return self._line
        return 0


class Lines:
    """A UTF-8 file's lines, with their ends. A record is what is read until the next `end_record`."""

    def __init__(self, file: File, max_bytes: int = MAX_TEXT_BYTES) -> None:
        check_limit(file, file.size, max_bytes, "bytes")
        self.number = 0
        self.max_record_length = MAX_RECORD_LENGTH
        self._file = file
        self._text = io.TextIOWrapper(
            file.open() if file.open else io.BytesIO(file.read()), "utf-8-sig", newline=""
        )
        self._record_length = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if not (line := self._text.readline(self.max_record_length + 1)):
            raise StopIteration
        self.number += 1
        self._record_length += len(line)
        check_limit(self._file, self.number, MAX_LINES, "lines")
        check_limit(self._file, self._record_length, self.max_record_length, "characters in a row")
        return line

    def end_record(self) -> None:
        self._record_length = 0

    def records(self) -> Iterator[str]:
        """Where each line that isn't blank is one."""
        for line in self:
            self.end_record()
            if not line.isspace():
                yield line
