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
    clean_box,
    clean_name,
    digest_of,
    metadata_of,
)
from fewsight.datasets.names import FileNames, stem
from fewsight.datasets.text import MAX_JSON_BYTES, MAX_RECORD_LENGTH, MAX_TEXT_BYTES, Lines, check_json_values
from fewsight.errors import ImageError
from fewsight.images import media_type
from fewsight.results import Annotation, Box, Detail, Metadata, Method, Role

MANIFEST = "fewsight-manifest.jsonl"
ROLE_FOLDERS: dict[str, Role] = {
    "fewsight-reject": "reject",
    "fewsight-holdout": "holdout",
    "fewsight-pool": "pool",
}
"""Beside the support's class folders. Within them, an image that has a label lies in a folder of that name."""
FRAMES_FOLDER = "fewsight-frames"
"""In place of a class folder, for the frames, whose objects are in the manifest."""
FORMAT_VERSION = 3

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
    objects: tuple[Annotation, ...] | None = None
    crop: Box | None = None


class _Options(BaseModel, strict=True):
    name: str | None = Field(None, max_length=MAX_NAME_LENGTH, pattern=EPISODE_NAME)
    method: Method = "icrl"
    expires_at: int | None = Field(None, gt=0, lt=_YEAR_9999)
    normal: str | None = None
    detail: Detail = "standard"
    normal_share: float | None = Field(None, gt=0, lt=1)
    unknown_below: float | None = Field(None, ge=0, le=1)
    words: bool = False
    crop: list[float] | None = None


class DescribedClass(BaseModel, strict=True):
    description: str = ""  # without one, it goes by its label
    metadata: Metadata | None = None  # if it has no image, whose line would hold that


_DESCRIBED = TypeAdapter(dict[str, DescribedClass])
_METADATA = TypeAdapter(dict[str, Metadata])


class _Object(BaseModel, strict=True):
    label: str
    box: list[float]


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
    objects: list[_Object] | None = None
    crop: list[float] | None = None  # the part of the original that the file holds


class ExportManifest(NamedTuple):
    options: EpisodeOptions
    lines: Iterator[ManifestLine]
    role_folders: Mapping[str, Role]
    described: Mapping[str, DescribedClass]
    metadata: Mapping[str, Metadata]  # of the classes that have only objects


def write_export(
    file: BinaryIO,
    images: Iterable[Exported],
    options: EpisodeOptions | None = None,
    described: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the zip one image at a time. `file` need not be seekable. `metadata` is the classes'."""
    metadata = metadata or {}
    folders: dict[str, str] = {}
    folder_names = FileNames()
    folder_names.claim(FRAMES_FOLDER)
    file_names: dict[str, FileNames] = defaultdict(FileNames)
    lines = []
    with zipfile.ZipFile(file, "w") as archive:
        for image in images:
            if is_first := bool(image.label) and image.label not in folders:
                folders[image.label] = folder_names.claim(image.label)
            parts = (
                f"fewsight-{image.role}" if image.role != "support" else "",
                folders.get(image.label, "") if image.objects is None else FRAMES_FOLDER,
            )
            folder, suffix = "/".join(filter(None, parts)), suffix_of(image.picture)
            path = f"{folder}/{file_names[folder].claim(stem(image.name))}{suffix}"
            add_member(archive, path, image.picture)
            line = ManifestLine(
                path=path,
                label=image.label,
                name=clean_name(image.name),
                digest=image.digest,
                checksum=digest_of(image.picture),
                id=image.id,
                boxes=list(map(list, image.boxes)),
                metadata=metadata_of(image.metadata),
                class_metadata=metadata_of(metadata.get(image.label, "")) if is_first else None,
                objects=None
                if image.objects is None
                else [_Object(label=each.label, box=list(each.box)) for each in image.objects],
                crop=image.crop and list(image.crop),
            )
            lines.append(line.model_dump_json(exclude_defaults=True))
        unwritten = {label: text for label, text in metadata.items() if label not in folders}
        header = _header(options or {}, described or {}, unwritten)
        add_member(archive, MANIFEST, "".join(f"{line}\n" for line in (header, *lines)).encode())


def _header(options: EpisodeOptions, described: Mapping[str, str], metadata: Mapping[str, str]) -> str:
    classes = {
        label: DescribedClass(description=text, metadata=metadata_of(metadata.get(label, "")))
        for label, text in described.items()
    }
    header = {"format": "fewsight-export", "version": FORMAT_VERSION, "episode": options}
    if of_objects := {label: metadata_of(text) for label, text in metadata.items() if label not in classes}:
        header["metadata"] = of_objects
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
        metadata = _METADATA.validate_python(header.get("metadata", {}))
        if crop := options.get("crop"):
            options["crop"] = clean_box(crop)
    return ExportManifest(
        cast(EpisodeOptions, options),
        _lines(file, records),
        ROLE_FOLDERS if version > 1 else {},
        described,
        metadata,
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


def suffix_of(picture: bytes) -> str:
    return ".png" if media_type(picture) == "image/png" else ".jpg"


def add_member(archive: zipfile.ZipFile, path: str, data: bytes) -> None:
    info = zipfile.ZipInfo(path)  # its fixed date makes the same episode give the same bytes
    info.external_attr = 0o100644 << 16
    # Deflated in form only: streaming unzippers can't find the end of a stored member of unstated size.
    archive.writestr(info, data, zipfile.ZIP_DEFLATED, compresslevel=0)
