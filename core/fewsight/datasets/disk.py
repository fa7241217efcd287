"""The files in a folder on disk."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.listing import File, Parts, check_path, clean_name, too_large
from fewsight.datasets.selection import is_hidden
from fewsight.errors import ImageError
from fewsight.images import ImageLimits
from fewsight.results import Notice

MAX_FILE_BYTES = ImageLimits().max_bytes


def walk(
    folder: Path, warnings: list[Notice], parts: Parts = (), above: frozenset[Path] = frozenset()
) -> Iterator[File]:
    """Sorted by path. Links are followed, but not back into a folder that is being read."""
    if (real := Path(os.path.realpath(folder))) in above:
        return
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        if not parts:
            raise
        name = clean_name("/".join(parts))
        warnings.append(Notice("unreadable_folder", name, f"{name} was passed over: {error.strerror}."))
        return
    exports = [()] if folder / MANIFEST in children else []
    for child in children:
        if is_hidden((child.name,), exports):
            continue
        its_parts, path = check_path((*parts, child.name)), str(child)
        try:
            status = child.stat()
        except OSError:  # a broken link: reading it will say so
            yield File(its_parts, 0, partial(read_file, path))
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from walk(child, warnings, its_parts, above | {real})
        elif stat.S_ISREG(status.st_mode):
            read = partial(read_file, path, max(status.st_size, MAX_FILE_BYTES))
            yield File(its_parts, status.st_size, read, partial(_read_at, path))


def read_file(path: str | os.PathLike[str], limit: int = MAX_FILE_BYTES) -> bytes:
    """A file's bytes, or an ImageError."""
    data = _read_at(path, 0, limit + 1)
    return data if len(data) <= limit else too_large(limit)


def _read_at(path: str | os.PathLike[str], start: int, size: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            if start:  # a pipe can't seek
                file.seek(start)
            return file.read(size)
    except OSError as error:
        raise ImageError("unreadable_file", f"The file can't be read: {error.strerror}.") from None
