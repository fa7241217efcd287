"""Zips among a data set's files, as the folders that unpacking each would make."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from threading import Lock

from fewsight.datasets.archive import Window
from fewsight.datasets.listing import File, LayoutError
from fewsight.errors import ImageError

_TEACHABLE_MACHINE = "-samples"  # follows the class's name, in the zips that it downloads


class _Scratch:
    """Holds the zips that came out of another, since a zip is read out of order. It goes with the last of them."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._lock = Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, data: bytes) -> Callable[[int, int], bytes]:
        start = self._file.seek(0, 2)
        self._file.write(data)
        return partial(self._read, start)

    def _read(self, offset: int, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset + start)
            return self._file.read(size)


def unpacked(files: Sequence[File], members_of: Callable[[Window], list[File]]) -> list[File]:
    found, scratch = [], None
    for file in files:
        if file.suffix != ".zip":
            found.append(file)
            continue
        try:
            read_at = file.read_at or (scratch := scratch or _Scratch()).keep(file.read())
            members = members_of(Window(read_at, file.size))
        except ImageError as error:
            raise LayoutError("bad_zip", f"{file.path}: {error.message} Unpack it first.") from None
        except LayoutError as error:
            raise type(error)(error.code, f"{file.path}: {error.message}") from None
        folder = (*file.parts[:-1], file.parts[-1][: -len(".zip")].removesuffix(_TEACHABLE_MACHINE))
        found += [replace(member, parts=(*folder, *member.parts)) for member in members]
    return found
