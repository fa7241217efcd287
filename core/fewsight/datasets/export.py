"""An episode as a zip: class folders that any system can unpack, and a manifest of what they can't say.

The manifest is JSON Lines: a header with the format's version and the episode's options, then one line for
each image, in order. Readers ignore fields that they don't know. The folders are the truth,
so an export can be unpacked, edited and zipped again.
"""

import io
import json
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple, cast

from pydantic import BaseModel, Field

from fewsight.datasets.listing import (
    EPISODE_NAME,
    IMAGE_ID,
    MAX_NAME_LENGTH,
    EpisodeOptions,
    File,
    LayoutError,
    clean_name,
    digest_of,
)
from fewsight.errors import ImageError
from fewsight.images import IMAGE_SUFFIXES, media_type
from fewsight.results import Method

MANIFEST = "fewsight-manifest.jsonl"
FORMAT_VERSION = 1

_MAX_LINE_BYTES = 64 * 1024
_MAX_STEM_BYTES = 100
_YEAR_9999 = 253_370_764_800_000
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*]|^[.\s]|[.\s]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|__macosx|fewsight-manifest)\s*(\.|$)", re.IGNORECASE)


class Exported(NamedTuple):
    label: str
    name: str
    digest: str  # of the bytes that the picture was made from
    picture: bytes
    id: str | None = None


class _Options(BaseModel, strict=True):
    name: str | None = Field(None, max_length=MAX_NAME_LENGTH, pattern=EPISODE_NAME)
    method: Method = "icrl"
    expires_at: int | None = Field(None, gt=0, lt=_YEAR_9999)


class ManifestLine(BaseModel, strict=True):
    """One image's."""

    path: str
    label: str
    name: str
    digest: str = Field(pattern=r"^[0-9a-f]{16,128}$")
    checksum: str  # of the file at `path`: tells whether it has been replaced since
    id: str | None = Field(None, pattern=f"^{IMAGE_ID}$")


def write_export(file: BinaryIO, images: Iterable[Exported], options: EpisodeOptions | None = None) -> None:
    """Write the zip one image at a time. `file` need not be seekable."""
    folders: dict[str, str] = {}
    folder_names = _Names()
    file_names: dict[str, _Names] = defaultdict(_Names)
    lines = [json.dumps({"format": "fewsight-export", "version": FORMAT_VERSION, "episode": options or {}})]
    with zipfile.ZipFile(file, "w") as archive:
        for label, name, digest, picture, image_id in images:
            if label not in folders:
                folders[label] = folder_names.claim(label)
            suffix = ".png" if media_type(picture) == "image/png" else ".jpg"
            path = f"{folders[label]}/{file_names[label].claim(_stem(name))}{suffix}"
            _add(archive, path, picture)
            line = ManifestLine(
                path=path,
                label=label,
                name=clean_name(name),
                digest=digest,
                checksum=digest_of(picture),
                id=image_id,
            )
            lines.append(line.model_dump_json())
        _add(archive, MANIFEST, "".join(f"{line}\n" for line in lines).encode())


def read_manifest(file: File) -> tuple[EpisodeOptions, list[ManifestLine]]:
    try:
        stream = io.BytesIO(file.read())
        lines = (
            json.loads(line) for line in iter(lambda: stream.readline(_MAX_LINE_BYTES), b"") if line.strip()
        )
        header = next(lines)
        if (version := header["version"]) > FORMAT_VERSION:
            raise LayoutError(
                "newer_export",
                f"This export has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Fewsight.",
            )
        options = _Options.model_validate(header.get("episode", {})).model_dump(exclude_unset=True)
        images = list(map(ManifestLine.model_validate, lines))
        if len(ids := [image.id for image in images if image.id]) != len(set(ids)):
            raise ValueError("two images have one id")
        return cast(EpisodeOptions, options), images
    except (ImageError, StopIteration, KeyError, TypeError, ValueError, RecursionError):
        raise LayoutError(
            "bad_manifest", f"{file.path} is damaged. Without it, the folders' names are the labels."
        ) from None


def _add(archive: zipfile.ZipFile, path: str, data: bytes) -> None:
    info = zipfile.ZipInfo(path)  # its fixed date makes the same episode give the same bytes
    info.external_attr = 0o100644 << 16
    # Deflated in form only: streaming unzippers can't find the end of a stored member of unstated size.
    archive.writestr(info, data, zipfile.ZIP_DEFLATED, compresslevel=0)


def _stem(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in IMAGE_SUFFIXES else name


class _Names:
    """Hands out names that are legal, visible and distinct on Linux, macOS and Windows."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        short = wanted.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
        base = _UNSAFE.sub("_", unicodedata.normalize("NFC", short)) or "_"
        name = base = f"_{base}" if _RESERVED.match(base) else base
        while _folded(name) in self._uses:
            self._uses[_folded(base)] += 1
            name = f"{base} ({self._uses[_folded(base)]})"
        self._uses[_folded(name)] = 1
        return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name.upper().casefold())
