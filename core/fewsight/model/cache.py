"""Support images' features and reduced pictures on disk, so that a second run embeds only what is new."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from fewsight.errors import FewsightError
from fewsight.system import cache_dir, replacing

Tensors = dict[str, Tensor]

_LIMIT_VARIABLE = "FEWSIGHT_DISK_CACHE_BYTES"
_DEFAULT_LIMIT = "2GiB"
_ENCODER_FOLDER = re.compile(r"\d.*-[0-9a-f]{16}(-\w+)?")
"""A release, a fingerprint and a precision. Any other folder may be the user's own, and is never emptied."""


class FeatureCache:
    """A least-recently-used cache of one file an entry. One that is damaged or read-only only costs time.

    A file's modification time is its last use, so processes share the cache with no index and no lock. Each writer
    clears a tenth of the limit at a time, and looks at the folder again when it has filled that.
    """

    def __init__(self, encoder_fingerprint: str) -> None:
        # The release is part of the key because it decides how a file becomes pixels.
        self._folder = cache_dir() / "features" / f"{version('fewsight')}-{encoder_fingerprint}"
        self._limit = _limit()
        self._room = 0
        self._writing = threading.Lock()

    def get(self, key: str) -> Tensors | None:
        with suppress(OSError):
            os.utime(self._folder / key)
        try:
            return load((self._folder / key).read_bytes())
        except (OSError, SafetensorError):
            return None

    def put(self, key: str, tensors: Tensors) -> Tensors:
        """Returns them as they are kept: on the CPU."""
        kept = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        data = save(kept)
        if len(data) > self._limit:
            return kept
        with self._writing, suppress(OSError):
            if len(data) > self._room:
                self._room = max(len(data), self._limit // 10)
                _evict(self._folder.parent, down_to=self._limit - self._room)
            self._room -= len(data)
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / key) as partial:
                partial.write_bytes(data)
        return kept

    def through(self, key: str, compute: Callable[[], Tensors]) -> Tensors:
        return self.get(key) or self.put(key, compute())


def _limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValidationError:
        raise FewsightError(f"{_LIMIT_VARIABLE} must be a size such as 500MiB, or 0, not {text!r}.") from None


def _evict(features: Path, *, down_to: int) -> None:
    """Deletes the least recently used files, of any encoder. Another process may be deleting the same ones."""
    files = []
    for folder in features.glob("*"):
        if _ENCODER_FOLDER.fullmatch(folder.name):
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(OSError):
                        status = entry.stat()
                        files.append((status.st_mtime_ns, status.st_size, entry.path))
    for _, size, path in sorted(files, reverse=True):
        down_to -= size
        if down_to < 0:
            with suppress(OSError):
                Path(path).unlink()
