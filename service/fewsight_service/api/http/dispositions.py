"""A multipart part's field name and file name. Each is UTF-8, under the escapes that the header itself declares."""

import re
from base64 import b64decode
from typing import NamedTuple
from urllib.parse import unquote

from python_multipart.multipart import parse_options_header

_QUOTED = re.compile(rb'"(?:\\.|[^"\\])*"')
# RFC 2047, in the one form that .NET writes. A header names no codec for Python to look up.
_ENCODED_WORD = re.compile(
    rb"=\?utf-8\?B\?((?:[A-Z0-9+/]{4})*(?:[A-Z0-9+/]{2}==|[A-Z0-9+/]{3}=)?)\?=", re.IGNORECASE
)
_STILL_ENCODED = re.compile(r"%[0-9A-Fa-f]{2}|^=\?.*\?=$")


class Disposition(NamedTuple):
    field: str  # bytes that aren't UTF-8 are lone surrogates, which no label may hold
    filename: str | None
    doubt: str | None  # a warning, if the field may not be what its sender meant


def read_disposition(header: bytes) -> Disposition | None:
    """Reads a Content-Disposition. None without a field name."""
    options = parse_options_header(header)[1]
    filename = _extended(header, b"filename", "replace") or _plain(options.get(b"filename"), "replace")
    if field := _extended(header, b"name", "surrogateescape"):
        return Disposition(field, filename, None)
    if (field := _plain(options.get(b"name"), "surrogateescape")) is None:
        return None
    if (label := field.removesuffix("[]")) not in ("", field):  # how axios, jQuery and PHP mark a list
        return Disposition(label, filename, f"The field {field!r} was read as a list of the class {label!r}.")
    doubt = f"The label {field!r} was kept as it is, though the client may have encoded it."
    return Disposition(field, filename, doubt if _STILL_ENCODED.search(field) else None)


def _plain(value: bytes | None, errors: str) -> str | None:
    """HTML writes a quote as %22, and a quoted string may put a backslash before a space."""
    if value is None:
        return None
    if word := _ENCODED_WORD.fullmatch(value):
        return b64decode(word[1]).decode(errors=errors)
    return value.replace(b"%22", b'"').replace(b"\\ ", b" ").decode(errors=errors)


def _extended(header: bytes, name: bytes, errors: str) -> str | None:
    """RFC 8187's `name*=utf-8''…`, which the parser drops."""
    pattern = rb";\s*%b\*=(utf-8|iso-8859-1)'[\w-]*'([^;\s]*)" % name
    if found := re.search(pattern, _QUOTED.sub(b"", header), re.IGNORECASE):
        return unquote(found[2], found[1].decode(), errors)
    return None
