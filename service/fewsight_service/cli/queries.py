"""What `fewsight classify` is asked about, and each answer with where it came from."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import fewsight_client
from fewsight.datasets.animations import Animations
from fewsight.datasets.listing import Entry, clean_name
from fewsight.datasets.sources import as_entry, open_listing
from fewsight.errors import FewsightError, ImageError
from fewsight_client import video
from fewsight_service.api.answers import Answer
from fewsight_service.cli.output import Cell, warn


class Line(Answer):
    time: float | None = None
    version: int | None = None
    fingerprint: str | None = None

    @property
    def place(self) -> str:
        return self.name if self.time is None else f"{self.name} at {self.time:.3f} s"

    def cells(self, columns: Iterable[str]) -> list[Cell]:
        return [getattr(self, column) for column in columns]


class _Timed(NamedTuple):
    entry: Entry
    time: float | None = None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.VIDEO_SUFFIXES and not path.is_dir()


class Queries:
    """Images are listed at once. A video's frames are decoded as their turn comes."""

    def __init__(
        self, paths: Sequence[Path], fps: float | None, zip_encoding: str | None, stack: ExitStack
    ) -> None:
        self.has_video = any(map(is_video, paths))
        if fps is not None and not self.has_video:
            raise FewsightError("--fps needs a video among the queries.")
        self.images: list[Entry] = []
        self._sources: list[list[Entry] | Iterator[_Timed]] = []
        for path in paths:
            path.stat()  # a mistyped path stops the command before any work
            if is_video(path):
                try:
                    self._sources.append(_timed(path, video.frames(path, 1 if fps is None else fps)))
                except fewsight_client.FewsightError as error:
                    raise FewsightError(str(error)) from None
            else:
                self._sources.append(images := _images(path, zip_encoding, stack))
                self.images += images

    def warn_of_animations(self, stack: ExitStack) -> None:
        """Once all have been read."""
        animations = Animations()
        self._sources = [
            animations.watching(each) if isinstance(each, list) else each for each in self._sources
        ]

        @stack.callback
        def tell() -> None:
            for notice in animations.warnings:
                warn(notice.message)

    def answered(self, ask: Callable[[Iterator[Entry]], Iterable[Line]]) -> Iterator[tuple[Entry, Line]]:
        """`ask` answers in order, and may read ahead."""
        waiting: deque[_Timed] = deque()

        def entries() -> Iterator[Entry]:
            for source in self._sources:
                for query in map(_Timed, source) if isinstance(source, list) else source:
                    waiting.append(query)
                    yield query.entry

        for line in ask(entries()):
            entry, line.time = waiting.popleft()
            line.name = entry.path
            yield entry, line


def _images(path: Path, zip_encoding: str | None, stack: ExitStack) -> list[Entry]:
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [as_entry(path)]
    listing = stack.enter_context(open_listing(path, labelled=False, zip_encoding=zip_encoding))
    for notice in listing.warnings:
        warn(notice.message)
    return listing.entries


def _timed(path: Path, frames: Iterable[video.Frame | fewsight_client.ImageError]) -> Iterator[_Timed]:
    shown = clean_name(str(path))
    for frame in frames:
        if isinstance(frame, video.Frame):
            name = clean_name(f"{path.stem}-{frame.time:.3f}s.png")  # for what is drawn on it
            yield _Timed(replace(as_entry(frame.image), name=name, path=shown), frame.time)
        else:
            yield _Timed(Entry(None, shown, shown, 0, partial(_fail, frame)), frame.time)


def _fail(error: fewsight_client.ImageError) -> NoReturn:
    raise ImageError(error.code, error.message)
