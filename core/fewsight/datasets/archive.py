"""The files in a zip, read in bounded memory whatever the zip claims about itself."""

import io
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO

from fewsight.datasets.listing import MAX_PATH_LENGTH, File, LayoutError, LayoutLimitError, split_path
from fewsight.errors import ImageError

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, OSError, ValueError)
_DIRECTORY_RECORD = b"PK\x01\x02"
_DIRECTORY_BYTES_PER_MEMBER = 512
_ENCRYPTED = 0x1
_UNIX = 3
_WINDOWS_ENCODINGS = ("cp850", "cp437", "cp852", "cp866", "cp932", "gbk", "cp950", "cp949")


class Window(io.RawIOBase):
    """A file that holds nothing open, for a zip among many."""

    def __init__(self, read_at: Callable[[int, int], bytes], size: int) -> None:
        self._read_at = read_at
        self._size = size
        self._at = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("a seek before the start")
        self._at = at
        return at

    def read(self, size: int = -1, /) -> bytes:
        rest = max(0, self._size - self._at)
        data = self._read_at(self._at, rest if size < 0 else min(size, rest))
        self._at += len(data)
        return data


class Scratch:
    """Holds the zips that came out of others, since a zip is read out of order. It goes with the last of them."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()

    def keep(self, file: File) -> Callable[[int, int], bytes]:
        """Gives the copy's `read_at`."""
        data = file.read()
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            _check_unpacked(start + len(data), self._max_bytes)
            self._file.write(data)
        return partial(self._read, start)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _read(self, offset: int, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset + start)
            return self._file.read(size)


def list_zip(
    file: BinaryIO | Window, *, encoding: str | None, max_members: int, max_unpacked: int
) -> list[File]:
    """Every file in the zip, in archive order. They can be read for as long as `file` is open."""
    source = _Source(file, max_members)
    archive = _open(source, encoding or "utf-8")
    source.listing = False

    members = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    _check_unpacked(sum(info.file_size for info in members), max_unpacked)
    if sum(info.compress_size for info in members) > file.seek(0, io.SEEK_END):
        raise LayoutError("bad_zip", "The zip is damaged: it lists more data than it holds.")
    for info in members:
        _check_readable(info)

    lock = threading.Lock()
    return [
        File(
            split_path(_path(info)),
            info.file_size,
            partial(_read, archive, info, lock),
            open=partial(_stream, archive, info),
        )
        for info in members
    ]


class _Source:
    """The zip's bytes. zipfile loads a directory of any size, so a huge one is stopped on its way there."""

    def __init__(self, file: BinaryIO | Window, max_members: int) -> None:
        self.seek, self.tell, self.seekable = file.seek, file.tell, lambda: True
        self.listing = True
        self._file = file
        self._max_members = max_members

    def read(self, size: int = -1, /) -> bytes:
        if not self.listing:
            return self._file.read(size)
        if size <= self._max_members * _DIRECTORY_BYTES_PER_MEMBER:
            data = self._file.read(size)
            if data.count(_DIRECTORY_RECORD) <= self._max_members:
                return data
        raise LayoutLimitError(
            "too_many_files", f"The zip lists too many files; the limit is {self._max_members:,} of any kind."
        )


def _open(source: _Source, encoding: str) -> zipfile.ZipFile:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise LayoutError("zip_encoding", f"{encoding!r} is not a known text encoding.") from None
    try:
        return zipfile.ZipFile(source, metadata_encoding=encoding)
    except UnicodeError as cause:
        error = LayoutError(
            "zip_encoding",
            f"The names in the zip are not {encoding}. Give their encoding as ?zip_encoding= "
            "(--zip-encoding on the command line): Windows writes cp850 in Western Europe, "
            "cp437 in the US, cp866 for Russian, cp932 for Japanese and gbk for Chinese.",
        )
        if isinstance(cause, UnicodeDecodeError):
            error.readings = _readings(cause.object)
        raise error from None
    except _DAMAGE as error:
        raise LayoutError("bad_zip", f"The zip is damaged or cut short ({error}).") from None


def _readings(name: bytes) -> dict[str, str]:
    readings = {}
    for encoding in _WINDOWS_ENCODINGS:
        with suppress(UnicodeDecodeError):
            readings[encoding] = name.decode(encoding)[:MAX_PATH_LENGTH]
    return readings


def _check_unpacked(size: int, limit: int) -> None:
    if size > limit:
        raise LayoutLimitError("zip_too_large", f"The zip unpacks to {size:,} bytes; the limit is {limit:,}.")


def _check_readable(info: zipfile.ZipInfo) -> None:
    if info.flag_bits & _ENCRYPTED:
        raise LayoutError("encrypted_zip", "The zip is encrypted. Make it again without a password.")
    # zipfile puts no bound on what one block of bzip2 or LZMA unpacks to.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise LayoutError(
            "zip_compression",
            f"{info.filename!r} is compressed with method {info.compress_type}. "
            "Make the zip again with Deflate, the usual method, or without compression.",
        )


def _path(info: zipfile.ZipInfo) -> str:
    """Some Windows tools separate with backslashes; on Unix a name may hold one."""
    name = info.filename
    return name if info.create_system == _UNIX and "/" in name else name.replace("\\", "/")


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo, lock: threading.Lock) -> bytes:
    with _damage_named(), lock, archive.open(info) as member:
        return member.read(info.file_size + 1)  # without a size, it would inflate all there is


def _stream(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> BinaryIO:
    with _damage_named():
        return io.BufferedReader(_Member(archive.open(info)))


class _Member(io.RawIOBase):
    """Inflates as it is read, and raises ImageError where it is damaged."""

    def __init__(self, member: IO[bytes]) -> None:
        self._member = member

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        with _damage_named():
            data = self._member.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ImageError("corrupt_image", f"The file is damaged within the zip ({error}).") from None
