"""Finding files by the paths that people write for them."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from typing import Generic, TypeVar

from fewsight.datasets.listing import Parts

T = TypeVar("T")

_AS_THEY_LOOK = str.maketrans(
    "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{FIGURE SPACE}",
    "   ",
    "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{WORD JOINER}",
)


def plain(text: str) -> str:
    """As it looks: a no-break space comes with pasted text, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", text.translate(_AS_THEY_LOOK).strip())


def parts_of(path: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", plain(path)) if part not in ("", "."))


class Endings(Generic[T]):
    """Items by any end of their paths. Written backwards and sorted, the paths with one end lie together."""

    def __init__(self, items: Iterable[tuple[Parts, T]]) -> None:
        ordered = sorted(((parts[::-1], item) for parts, item in items), key=lambda pair: pair[0])
        self._paths, self._items = [path for path, _ in ordered], [item for _, item in ordered]

    def find(self, end: Parts) -> list[T]:
        if not end:
            return []
        first = end[::-1]
        past = (*first[:-1], f"{first[-1]}\0")
        return self._items[bisect_left(self._paths, first) : bisect_left(self._paths, past)]
