"""A data set's text files, read a record at a time, within limits that bound both time and memory."""

import io
from collections.abc import Iterator
from typing import Self

from fewsight.datasets.listing import File, LayoutLimitError

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINES = 1_000_000
MAX_RECORD_LENGTH = 2**20
MAX_JSON_BYTES = 16 * 2**20  # a JSON document is parsed whole
_MAX_JSON_VALUES = 1_000_000


def check_limit(file: File, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise LayoutLimitError("text_too_large", f"{file.path} is over the limit of {limit:,} {unit}.")


def check_json_values(file: File, text: str) -> None:
    check_limit(file, sum(map(text.count, ",[{")), _MAX_JSON_VALUES, "values")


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
