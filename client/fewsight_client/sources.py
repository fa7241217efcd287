"""The files that an upload is made of. Which of a folder's count, and as what, is the server's to say."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from fewsight_client.errors import FewsightError, ImageError
from fewsight_client.images import PART_BYTES, Example, File, Image, printable, read, several, unreadable
from fewsight_client.options import in_json
from fewsight_client.results import Metadata


class Source(NamedTuple):
    path: str  # as the server is told it
    size: int
    stamp: str  # changes whenever the content does
    content: Path | Callable[[], bytes] | ImageError
    label: str | None = None
    metadata: Metadata | None = None
    objects: list[dict[str, Any]] | None = None

    def read(self) -> bytes:
        if isinstance(self.content, ImageError):
            raise self.content
        try:
            return self.content.read_bytes() if isinstance(self.content, Path) else self.content()
        except OSError as error:
            raise unreadable(self.path, error) from None

    def digest(self, most_bytes: int) -> str | None:
        """By which the server knows an image that it already holds. None for a file that can be no such image."""
        with suppress(ImageError):
            return hashlib.sha256(self.read()).hexdigest() if self.size <= most_bytes else None
        return None

    def open(self) -> IO[bytes]:
        """Only a large file, which is a part by itself, is streamed: a process may open few at once."""
        if self.size > PART_BYTES and isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.read())


def on_disk(file: Path, path: str) -> Source:
    try:
        status = file.stat()
    except OSError:  # reading it will say why
        return Source(printable(path), 0, "", file)
    stamp = f"{file.absolute()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return Source(printable(path), status.st_size, stamp, file)


def walk(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[Source]:
    """All but what is hidden. Links are followed, but not back into a folder that is being read."""
    if (real := folder.resolve()) in above:
        return
    for child in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
        if child.is_dir():
            if printable(child.name) != child.name:  # it may be a class's
                raise FewsightError(f"The name of the folder {printable(child)} is not UTF-8. Rename it.")
            yield from walk(child, f"{prefix}{child.name}/", above | {real})
        elif child.is_file() or not child.exists():  # a broken link, but no pipe
            yield on_disk(child, prefix + child.name)


def in_hand(images: Mapping[Any, Iterable[Image]] | Iterable[Image], spool: IO[bytes]) -> Iterator[Source]:
    """Anything but a path is spooled at once: a file may be closed later, and a camera reuses its array."""
    groups = images if isinstance(images, Mapping) else {}
    for key, members in groups.items() or [(None, images)]:
        label, number = str(key) if groups else None, -1
        for number, each in enumerate(several(members)):
            example = each if isinstance(each, Example) else Example(each)
            if isinstance(example.image, str | os.PathLike):
                source = on_disk(Path(example.image).expanduser(), Path(example.name or example.image).name)
            else:
                source = _spooled(read(example, f"{label or 'image'}[{number}]"), spool)
            yield source._replace(label=label, metadata=example.metadata, objects=in_json(example.objects))
        if number < 0:
            raise FewsightError(f"The class {label!r} has no images." if label else "There are no images.")


def _spooled(file: File | ImageError, spool: IO[bytes]) -> Source:
    name = Path(file.name).name
    if isinstance(file, ImageError):
        return Source(name, 0, "", file)
    start, size = spool.seek(0, os.SEEK_END), spool.write(file.data)
    return Source(name, size, hashlib.sha256(file.data).hexdigest(), partial(_read_at, spool, start, size))


def _read_at(spool: IO[bytes], start: int, size: int) -> bytes:
    spool.seek(start)
    return spool.read(size)
