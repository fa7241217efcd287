"""Bytes set aside for the length of a request: in memory while they are few, then in a temporary file."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from fewsight_service.problems import FullError

Read = Callable[[], bytes]

_IN_MEMORY = 1 << 20


class Spool:
    """Thread-safe, and one file however many pieces it holds."""

    def __init__(self) -> None:
        self.file = cast(BinaryIO, SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        self.size = 0
        self._lock = threading.Lock()

    def append(self, data: bytes) -> Read:
        """Returns a function that reads the piece back."""
        with self._lock:
            start = self.file.seek(self.size)
            try:
                self.size += self.file.write(data)
                self.file.flush()
            except OSError as error:
                raise disk_full(error) from error
        return partial(self.read, start, len(data))

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self.file.seek(start)
            return self.file.read(size)

    def close(self) -> None:
        with self._lock, suppress(OSError):  # on a full disk, closing tries the failed write again
            self.file.close()


def disk_full(error: OSError) -> FullError:
    return FullError("disk_full", f"The service can't write a temporary file: {error.strerror}.")
