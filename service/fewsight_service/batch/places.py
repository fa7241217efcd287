"""Files on a disk or in S3, each named by one string: an absolute path, or `s3://BUCKET/KEY`."""

import errno
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, cast

from pyarrow import fs

from fewsight.errors import FewsightError
from fewsight.system import replacing

_S3 = "s3://"
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")


class StoreError(FewsightError):
    """The object store didn't answer, which says nothing about any one file."""


def absolute(name: str, folder: str | None = None) -> str:
    """A relative name starts from `folder`, or else from the working directory."""
    if name.startswith(_S3):
        return name.rstrip("/")
    if _SCHEME.match(name):
        raise FewsightError(f"{name} is neither a path nor an {_S3} address.")
    if folder and folder.startswith(_S3) and not Path(name).is_absolute():
        return f"{folder}/{name.removeprefix('./')}"
    return os.path.normpath(Path(folder or "", os.path.expanduser(name)).absolute())  # noqa: PTH111 (it never raises)


def kind(place: str) -> Literal["folder", "file"] | None:
    if not place.startswith(_S3):
        return "folder" if os.path.isdir(place) else "file" if os.path.exists(place) else None  # noqa: PTH110, PTH112
    found = _ask(place, "get_file_info").type
    return "folder" if found == fs.FileType.Directory else "file" if found == fs.FileType.File else None


def children(folder: str) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is a folder. A disk's are streamed; S3 gives those of one folder at once."""
    if folder.startswith(_S3):
        for info in _ask(folder, "get_file_info", fs.FileSelector(folder.removeprefix(_S3))):
            yield info.base_name, not info.is_file
    else:
        with os.scandir(folder) as entries:
            yield from ((entry.name, os.path.isdir(entry)) for entry in entries)  # noqa: PTH112


def real(place: str) -> str:
    """Without links."""
    return place if place.startswith(_S3) else os.path.realpath(place)


def open_file(place: str) -> IO[bytes]:
    return (
        cast(IO[bytes], _ask(place, "open_input_file")) if place.startswith(_S3) else Path(place).open("rb")
    )


def read(place: str, most: int | None = None) -> bytes:
    """Raises OSError if this file can't be had, and StoreError if none can."""
    if not place.startswith(_S3):
        if kind(place) == "file" and not Path(place).is_file():  # a pipe would never end
            raise OSError(errno.EINVAL, "It is not a regular file", place)
        with open_file(place) as file:
            return file.read(most or -1)
    with _ask(place, "open_input_file") as remote:
        try:
            return bytes(remote.read(min(most or remote.size(), remote.size())))
        except OSError as error:
            raise _explained(place, error) from None


def write(place: str, data: bytes) -> None:
    """A kill leaves the whole file or none of it."""
    if place.startswith(_S3):
        try:
            with _ask(place, "open_output_stream") as remote:
                remote.write(data)
        except OSError as error:
            raise _explained(place, error) from None
        return
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    with replacing(Path(place)) as partial, partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _ask(place: str, method: str, argument: object = None) -> Any:
    key = place.removeprefix(_S3)
    try:
        return getattr(_store(key.partition("/")[0]), method)(argument or key)
    except ValueError as error:  # such as a key with an empty part
        raise OSError(errno.EINVAL, str(error), place) from None
    except OSError as error:
        raise _explained(place, error) from None


def _explained(place: str, error: OSError) -> Exception:
    if isinstance(error, FileNotFoundError) or "Not a regular file" in str(error):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), place)
    if re.search(
        "ACCESS_DENIED|INVALID_OBJECT_STATE|InvalidObjectState", str(error)
    ):  # the last are archived
        return PermissionError(errno.EACCES, str(error), place)
    return StoreError(f"{place}: {error}")


@cache
def _store(bucket: str) -> fs.FileSystem:
    """It reads AWS's usual variables and files, `AWS_ENDPOINT_URL` among them."""
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # or else it asks 169.254.169.254 who it is
    return fs.FileSystem.from_uri(f"{_S3}{bucket}")[0]
