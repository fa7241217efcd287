"""Multipart bodies into one spool. Starlette's parser keeps a megabyte of every file in memory."""

from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from fewsight_service.api.http.dispositions import Disposition, read_disposition
from fewsight_service.problems import TooLargeError, UnparsableError
from fewsight_service.spool import Spool


class Part(NamedTuple):
    disposition: Disposition
    start: int  # in the spool
    size: int


class Multipart:
    def __init__(self, content_type: str, spool: Spool, max_parts: int) -> None:
        self._spool = spool
        self._max_parts = max_parts
        self._parts: list[Part] = []
        self._headers: list[tuple[bytearray, bytearray]] = []
        self._ended = False
        try:
            self._parser = MultipartParser(
                parse_options_header(content_type)[1].get(b"boundary") or _missing_boundary(),
                {
                    "on_part_begin": self._headers.clear,
                    "on_header_begin": lambda: self._headers.append((bytearray(), bytearray())),
                    "on_header_field": lambda data, start, end: self._headers[-1][0].extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._headers[-1][1].extend(data[start:end]),
                    "on_headers_finished": self._begin_file,
                    "on_part_data": self._add_to_file,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _unparsable(error) from None

    def write(self, chunk: bytes) -> None:
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise _unparsable(error) from None

    def parts(self) -> list[Part]:
        if not self._ended:
            raise _unparsable("it ends before its closing boundary")
        return self._parts

    def _begin_file(self) -> None:
        disposition = next(
            (value for name, value in self._headers if name.lower() == b"content-disposition"), b""
        )
        if not (names := read_disposition(bytes(disposition))):
            raise _unparsable("a part has no Content-Disposition with a name")
        if len(self._parts) == self._max_parts:
            raise too_many_images(self._max_parts)
        self._parts.append(Part(names, self._spool.size, 0))

    def _add_to_file(self, data: bytes, start: int, end: int) -> None:
        self._spool.append(data[start:end])
        self._parts[-1] = self._parts[-1]._replace(size=self._spool.size - self._parts[-1].start)

    def _end(self) -> None:
        self._ended = True


def too_many_images(limit: int) -> TooLargeError:
    return TooLargeError("too_many_images", f"The request holds more than the limit of {limit:,} images.")


def _missing_boundary() -> bytes:
    raise FormParserError("its Content-Type names no boundary")


def _unparsable(cause: object) -> UnparsableError:
    return UnparsableError("invalid_multipart", f"The multipart body can't be parsed: {cause}.")
