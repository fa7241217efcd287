"""The warning that an animation, or a file of several pages, is read as its first frame."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from fewsight.datasets.listing import Entry, some_of
from fewsight.images import has_more_frames
from fewsight.results import Notice


class Animations:
    """Notes such files as they are read, so that none is read for this alone."""

    def __init__(self) -> None:
        self._paths: set[str] = set()

    def watching(self, entries: Iterable[Entry]) -> list[Entry]:
        return [replace(entry, read=partial(self._read, entry.path, entry.read)) for entry in entries]

    @property
    def warnings(self) -> list[Notice]:
        return first_frame_only(self._paths)

    def _read(self, path: str, read: Callable[[], bytes]) -> bytes:
        if has_more_frames(data := read()):
            self._paths.add(path)
        return data


def first_frame_only(paths: Collection[str]) -> list[Notice]:
    if not paths:
        return []
    message = (
        f"Only the first frame or page was read of {some_of(sorted(paths), len(paths))}. "
        "To use the others, save each as an image of its own."
    )
    return [Notice("first_frame_only", min(paths), message)]
