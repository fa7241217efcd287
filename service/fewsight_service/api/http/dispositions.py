"""A multipart part's field name and file name, as clients really write them."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from typing import NamedTuple
from urllib.parse import unquote

from python_multipart.multipart import parse_options_header

_QUOTED = re.compile(rb'"(?:\\.|[^"\\])*"')
_ENCODED_WORDS = re.compile(r"(=\?[\w-]+\?[bq]\?[^?\s]*\?=\s*)+", re.IGNORECASE)
_PERCENT = re.compile(r"%(?!22)[0-9A-Fa-f]{2}")


class Disposition(NamedTuple):
    field: str  # bytes that aren't UTF-8 are lone surrogates, which no label may hold
    filename: str | None
    doubt: str | None  # how else the field could have been meant


def read_disposition(header: bytes, user_agent: str) -> Disposition | None:
    """None without a field name."""
    options = parse_options_header(header)[1]
    filename = _plain(options.get(b"filename"), "replace")
    if filename and "aiohttp/" in user_agent:
        filename = unquote(filename)
    filename = _extended(header, b"filename", "replace") or filename
    if field := _extended(header, b"name", "surrogateescape"):
        return Disposition(field, filename, None)
    if (field := _plain(options.get(b"name"), "surrogateescape")) is None:
        return None

    doubt = None
    if field.count(" ") == field.count("\\ "):  # aiohttp puts a backslash before every space
        field = field.replace("\\ ", " ")
    if _PERCENT.search(field):
        doubt = (
            f"The label {field!r} was kept as it is, though it may be {unquote(field)!r}, percent-encoded."
        )
    if len(field) > 2 and field.endswith("[]"):  # how axios, jQuery and PHP mark a list
        field = field.removesuffix("[]")
        if not user_agent.startswith("axios/"):
            doubt = f"The field {field + '[]'!r} was read as a list of the class {field!r}."
    return Disposition(field, filename, doubt)


def _plain(value: bytes | None, errors: str) -> str | None:
    if value is None:
        return None
    text = value.decode(errors=errors).replace("%22", '"')
    if _ENCODED_WORDS.fullmatch(text):  # RFC 2047, from .NET
        with suppress(HeaderParseError, LookupError, UnicodeError):
            return str(make_header(decode_header(text)))
    return text


def _extended(header: bytes, name: bytes, errors: str) -> str | None:
    """RFC 8187's `name*=utf-8''…`, which the parser drops."""
    pattern = rb";\s*%b\*=(utf-8|iso-8859-1)'[\w-]*'([^;\s]*)" % name
    if found := re.search(pattern, _QUOTED.sub(b"", header), re.IGNORECASE):
        return unquote(found[2], found[1].decode(), errors)
    return None
