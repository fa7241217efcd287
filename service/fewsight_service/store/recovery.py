"""Mends what a power cut leaves of the embedded store's append-only log."""

import logging
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

_PARTS = "appendonlydir/*.incr.aof"
_BLOCK = 1 << 20


def trim_zero_tail(directory: Path) -> None:
    """A file system may record a file's new length before its bytes, which then read as zeros.

    An acknowledged write is on disk and ends in a line break, so none lies in those zeros. The server itself drops
    the half-written command that may come before them.
    """
    for path in directory.glob(_PARTS):
        with path.open("r+b") as log:
            size = log.seek(0, os.SEEK_END)
            if (kept := _end_of_data(log, size)) < size:
                copy = shutil.copy(path, tempfile.mkdtemp(prefix="damaged-", dir=directory))
                with Path(copy).open("rb") as written:
                    os.fsync(written.fileno())
                log.truncate(kept)
                os.fsync(log.fileno())
                logger.warning(
                    "Cut %d zeros from the store's log. It is kept as it was in %s.", size - kept, copy
                )


def _end_of_data(file: BinaryIO, end: int) -> int:
    while end:
        start = file.seek(max(0, end - _BLOCK))
        if data := file.read(end - start).rstrip(b"\0"):
            return start + len(data)
        end = start
    return 0


def repair_advice(directory: Path, server: Path) -> str:
    """For damage within the log, where a repair drops acknowledged changes, and so is the operator's to choose."""
    checker = directory / "valkey-check-aof"  # the server is also that program, under that name
    checker.unlink(missing_ok=True)
    checker.symlink_to(server)
    # The newest part by itself: given the manifest, Valkey 9's checker takes its own snapshot for damage.
    newest = max(directory.glob(_PARTS), key=lambda path: path.stat().st_mtime)
    command = shlex.join([str(checker), "--fix", str(newest)])
    return f"Its log is damaged. Copy {directory}, then drop all that follows the damage with: {command}"
