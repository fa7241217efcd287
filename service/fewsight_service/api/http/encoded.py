"""Images that come as text."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote_plus, unquote_to_bytes

from fewsight.errors import ImageError

SNIFFED = 64
"""The bytes that tell a file from text."""
_DATA_URL = re.compile(rb"data:[^,]{0,200};base64,", re.IGNORECASE)
_BASE64 = re.compile(rb"data:|[A-Za-z0-9+/_\r\n-]{%d}" % SNIFFED, re.IGNORECASE)
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]|^P[1-6]\s")
_FORM = re.compile(rb"[\w%+.*\[\]-]{1,2000}=[\w%+/-]{4}")


def is_base64(start: bytes) -> bool:
    return bool(_BASE64.match(start))


def is_binary(start: bytes) -> bool:
    return bool(_BINARY.search(start))


def is_form(start: bytes) -> bool:
    """curl calls any body a URL-encoded form, so the bytes decide."""
    return bool(_FORM.match(start))


def form_fields(body: bytes) -> Iterator[tuple[str, bytes]]:
    """A + in a value stays: base64 has no spaces, and is often sent unescaped."""
    for field in re.finditer(rb"([^&=]*)=?([^&]*)&?", body):
        if field[1]:
            yield (
                unquote_plus(field[1].decode(errors="surrogateescape"), errors="surrogateescape"),
                unquote_to_bytes(field[2]),
            )


def unbase64(text: bytes) -> bytes:
    """Line breaks, the URL-safe alphabet and missing padding are all as tools write them."""
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    text = text.translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ImageError(
            "invalid_base64",
            "`data` must be the file in base64, or a base64 data: URL. URLs are never fetched.",
        ) from None
