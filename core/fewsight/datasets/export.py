"""An episode as a zip: class folders that any system can unpack, and a manifest of what they can't say.

The manifest is JSON Lines: a header with the format's version, the episode's options and its described classes,
then one line for each image, in order. Readers ignore fields that they don't know. The folders are the truth,
so an export can be unpacked, edited and zipped again.
"""

import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, cast

from pydantic import BaseModel, Field, TypeAdapter

from fewsight.datasets.listing import (
    EPISODE_NAME,
    IMAGE_ID,
    MAX_NAME_LENGTH,
    EpisodeOptions,
    File,
    LayoutError,
    clean_name,
    digest_of,
    metadata_of,
)
from fewsight.datasets.names import FileNames, stem
from fewsight.datasets.text import MAX_JSON_BYTES, MAX_RECORD_LENGTH, MAX_TEXT_BYTES, Lines, check_json_values
from fewsight.errors import ImageError
from fewsight.images import media_type
from fewsight.results import Box, Detail, Metadata, Method, Role

MANIFEST = "fewsight-manifest.jsonl"
ROLE_FOLDERS: dict[str, Role] = {
    "fewsight-reject": "reject",
    "fewsight-holdout": "holdout",
    "fewsight-pool": "pool",
}
"""Beside the support's class folders. Within them, an image that has a label lies in a folder of that name."""
FORMAT_VERSION = 2

_MANIFEST_BYTES_PER_IMAGE = 16 * 1024  # more than the longest line that is written
_YEAR_9999 = 253_370_764_800_000


class Exported(NamedTuple):
    label: str
    name: str
    digest: str  # of the bytes that the picture was made from
    picture: bytes
    id: str | None = None
    boxes: tuple[Box, ...] = ()
    role: Role = "support"
    metadata: str = ""
    class_metadata: str = ""


class _Options(BaseModel, strict=True):
    name: str | None = Field(None, max_length=MAX_NAME_LENGTH, pattern=EPISODE_NAME)
    method: Method = "icrl"
    expires_at: int | None = Field(None, gt=0, lt=_YEAR_9999)
    normal: str | None = None
    detail: Detail = "standard"
    normal_share: float | None = Field(None, gt=0, lt=1)
    unknown_below: float | None = Field(None, ge=0, le=1)
    words: bool = False


class DescribedClass(BaseModel, strict=True):
    description: str = ""  # without one, it goes by its label
    metadata: Metadata | None = None  # if it has no image, whose line would hold that


_DESCRIBED = TypeAdapter(dict[str, DescribedClass])


class ManifestLine(BaseModel, strict=True):
    """One image's."""

    path: str
    label: str
    name: str
    digest: str = Field(pattern=r"^[0-9a-f]{16,128}$")
    checksum: str  # of the file at `path`: tells whether it has been replaced since
    id: str | None = Field(None, pattern=f"^{IMAGE_ID}$")
    boxes: list[list[float]] = []
    metadata: Metadata | None = None
    class_metadata: Metadata | None = None  # on the first line of a class


class ExportManifest(NamedTuple):
    options: EpisodeOptions
    lines: Iterator[ManifestLine]
    role_folders: Mapping[str, Role]
    described: Mapping[str, DescribedClass]


def write_export(
    file: BinaryIO,
    images: Iterable[Exported],
    options: EpisodeOptions | None = None,
    described: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the zip one image at a time. `file` need not be seekable. `metadata` is the `described` classes'."""
    folders: dict[str, str] = {}
    folder_names = FileNames()
    file_names: dict[str, FileNames] = defaultdict(FileNames)
    lines = []
    with zipfile.ZipFile(file, "w") as archive:
        for image in images:
            if is_first := bool(image.label) and image.label not in folders:
                folders[image.label] = folder_names.claim(image.label)
            parts = (
                f"fewsight-{image.role}" if image.role != "support" else "",
                folders.get(image.label, ""),
            )
            folder, suffix = (
                "/".join(filter(None, parts)),
                ".png" if media_type(image.picture) == "image/png" else ".jpg",
            )
            path = f"{folder}/{file_names[folder].claim(stem(image.name))}{suffix}"
            _add(archive, path, image.picture)
            line = ManifestLine(
                path=path,
                label=image.label,
                name=clean_name(image.name),
                digest=image.digest,
                checksum=digest_of(image.picture),
                id=image.id,
                boxes=list(map(list, image.boxes)),
                metadata=metadata_of(image.metadata),
                class_metadata=metadata_of(image.class_metadata) if is_first else None,
            )
            lines.append(line.model_dump_json(exclude_defaults=True))
        unwritten = {label: text for label, text in (metadata or {}).items() if label not in folders}
        header = _header(options or {}, described or {}, unwritten)
        _add(archive, MANIFEST, "".join(f"{line}\n" for line in (header, *lines)).encode())


def _header(options: EpisodeOptions, described: Mapping[str, str], metadata: Mapping[str, str]) -> str:
    classes = {
        label: DescribedClass(description=text, metadata=metadata_of(metadata.get(label, "")))
        for label, text in described.items()
    }
    header = {"format": "fewsight-export", "version": FORMAT_VERSION, "episode": options}
    if classes:
        header["classes"] = _DESCRIBED.dump_python(classes, exclude_defaults=True)
    return json.dumps(header)


def read_manifest(file: File, images: int = 0) -> ExportManifest:
    """Its lines are parsed as they are asked for. The more `images` it comes with, the larger it may be."""
    with _damage_named(file):
        lines = Lines(file, max(MAX_TEXT_BYTES, images * _MANIFEST_BYTES_PER_IMAGE))
        records = lines.records()
        lines.max_record_length = MAX_JSON_BYTES  # the header holds every description
        check_json_values(file, first := next(records, ""))
        lines.max_record_length = MAX_RECORD_LENGTH
        header = json.loads(first)
        if (version := header["version"]) > FORMAT_VERSION:
            raise LayoutError(
                "newer_export",
                f"This export has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade Fewsight.",
            )
        options = _Options.model_validate(header.get("episode", {})).model_dump(exclude_unset=True)
        described = _DESCRIBED.validate_python(header.get("classes", {}))
    return ExportManifest(
        cast(EpisodeOptions, options), _lines(file, records), ROLE_FOLDERS if version > 1 else {}, described
    )


def _lines(file: File, records: Iterable[str]) -> Iterator[ManifestLine]:
    with _damage_named(file):
        yield from (ManifestLine.model_validate(json.loads(record)) for record in records)


def damaged(manifest: File) -> LayoutError:
    return LayoutError(
        "bad_manifest", f"{manifest.path} is damaged. Without it, the folders' names are the labels."
    )


@contextmanager
def _damage_named(file: File) -> Iterator[None]:
    try:
        yield
    except (ImageError, KeyError, TypeError, ValueError, RecursionError):
        raise damaged(file) from None


def _add(archive: zipfile.ZipFile, path: str, data: bytes) -> None:
    info = zipfile.ZipInfo(path)  # its fixed date makes the same episode give the same bytes
    info.external_attr = 0o100644 << 16
    # Deflated in form only: streaming unzippers can't find the end of a stored member of unstated size.
    archive.writestr(info, data, zipfile.ZIP_DEFLATED, compresslevel=0)
