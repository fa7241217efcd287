"""Which files a run has yet to classify, in memory that doesn't grow with their number."""

import io
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import PurePosixPath

from fewsight.datasets.selection import is_hidden
from fewsight.errors import FewsightError
from fewsight.images import IMAGE_SUFFIXES
from fewsight.images.formats import foreign_name
from fewsight_client.images import printable
from fewsight_service.batch import places

_LONGEST_LINE = 4096
_TRIED = 100  # lines of a list, of which one must name a file


def paths_in(source: str, warn: Callable[[str], None]) -> Iterator[str]:
    """Of the images under a folder or a prefix, or of all the files that a list names."""
    if not (kind := places.kind(source)):
        raise FewsightError(f"There is nothing at {source}.")
    return _images_under(source, warn) if kind == "folder" else _listed(source)


def _images_under(root: str, warn: Callable[[str], None]) -> Iterator[str]:
    others, example = 0, ""
    for path in _walk(root, frozenset(), warn):
        if PurePosixPath(path).suffix.lower() in IMAGE_SUFFIXES or foreign_name(
            path
        ):  # its row will say why not
            yield path
        else:
            others, example = others + 1, example or path
    if others:
        warn(f"Files that aren't named as images were passed over: {others:,}, such as {printable(example)}.")


def _walk(folder: str, above: frozenset[str], warn: Callable[[str], None]) -> Iterator[str]:
    """Links are followed, but not back into a folder that is being read."""
    if (real := places.real(folder)) in above:
        return
    try:
        for name, is_folder in places.children(folder):
            if not is_hidden((name,), ()):
                path = f"{folder.rstrip('/')}/{name}"
                yield from _walk(path, above | {real}, warn) if is_folder else [path]
    except OSError as error:
        if not above:
            raise
        warn(f"{printable(folder)} was passed over: {error.strerror}.")


def _listed(source: str) -> Iterator[str]:
    folder = source.rpartition("/")[0] or "/"
    paths = (places.absolute(line, folder) for line in _lines(source))
    first = list(islice(paths, _TRIED))
    if first and not any(places.kind(path) == "file" for path in first):
        raise FewsightError(
            f"{source} must list files, one on each line, but its first lines name none that exists, such as "
            f"{printable(first[0])}. A relative path starts from the list's own folder."
        )
    yield from chain(first, paths)


def _lines(source: str) -> Iterator[str]:
    """Bytes that aren't UTF-8 are kept, since a name on disk can hold them."""
    with io.TextIOWrapper(places.open_file(source), "utf-8-sig", "surrogateescape") as text:
        while line := text.readline(_LONGEST_LINE + 1):
            if "\0" in line or len(line) > _LONGEST_LINE:
                raise FewsightError(f"{source} is neither a folder nor a list of paths in UTF-8.")
            if name := line.strip():
                yield name[1:-1] if name[0] == name[-1] == '"' else name  # as Windows copies a path


class Pending:
    """The paths that have no row yet, each once and in the order given. They wait in a temporary file."""

    def __init__(self, paths: Iterable[str], done: Iterable[str]) -> None:
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE files (shown TEXT UNIQUE, path BLOB)")
        add = "INSERT OR IGNORE INTO files VALUES (?, ?)"
        self.done = self._table.executemany(add, ((shown, None) for shown in done)).rowcount
        rows = ((printable(path), path.encode(errors="surrogateescape")) for path in paths)
        self.count = self._table.executemany(add, rows).rowcount

    def chunks(self, size: int) -> Iterator[list[bytes]]:
        rows = self._table.execute("SELECT path FROM files WHERE path IS NOT NULL ORDER BY rowid")
        while chunk := rows.fetchmany(size):
            yield [path for (path,) in chunk]

    def close(self) -> None:
        self._table.close()
