"""File names made from users' text."""

import re
import unicodedata
from pathlib import PurePosixPath

from fewsight.images import IMAGE_SUFFIXES

SYSTEM_FOLDERS = frozenset(
    (
        *("__macosx", "$recycle.bin", "system volume information", "lost+found"),
        *(
            "@eadir",
            "#recycle",
            "#snapshot",
            "@recycle",
            "@recently-snapshot",
            "@__thumb",
        ),  # Synology and QNAP
    )
)
"""What systems leave among users' files: thumbnails, snapshots and bins."""

_MAX_STEM_BYTES = 100
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*]|^[.\s]|[.\s]$')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d|fewsight-(manifest|reject|holdout|pool))\s*(\.|$)", re.IGNORECASE
)


def stem(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else name


class FileNames:
    """Hands out names that are legal, visible and distinct on Linux, macOS and Windows."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        short = wanted.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
        base = _UNSAFE.sub("_", unicodedata.normalize("NFC", short)) or "_"
        name = base = f"_{base}" if _RESERVED.match(base) or base.casefold() in SYSTEM_FOLDERS else base
        while _folded(name) in self._uses:
            self._uses[_folded(base)] += 1
            name = f"{base} ({self._uses[_folded(base)]})"
        self._uses[_folded(name)] = 1
        return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name.upper().casefold())
