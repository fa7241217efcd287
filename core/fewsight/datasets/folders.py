"""A data set's files, from a folder, a zip or an upload -> each image's role and class."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from fewsight.datasets.archive import Scratch, Window, list_zip
from fewsight.datasets.disk import MAX_FILE_BYTES, walk
from fewsight.datasets.imports import find_manifest, read_export
from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.layouts import DataSet
from fewsight.datasets.listing import (
    MAX_LABEL_LENGTH,
    File,
    LayoutError,
    LayoutLimitError,
    Listing,
    check_path,
    some_of,
    too_large,
)
from fewsight.datasets.masks import photographs_among
from fewsight.datasets.selection import ZIP_SUFFIXES, Kind, select
from fewsight.errors import ImageError
from fewsight.images import IMAGE_SUFFIXES, Decoder
from fewsight.images.formats import foreign_name
from fewsight.results import Notice

_MAX_NESTED_ZIPS = 3
_MAX_NAMED_WARNINGS = 20
_TEACHABLE_MACHINE = "-samples"  # follows the class's name, in the zips that it downloads


@dataclass(kw_only=True)
class DataSetReader:
    """Reads one data set. Its limits are for all of that set's zips together."""

    labelled: bool = True
    labels: GivenLabels | None = None
    encoding: str | None = None
    max_unpacked: int = sys.maxsize
    max_files: int = 10**6
    max_others: int = 0
    """`max_files` counts images, and a labelled data set may hold so many more besides its support."""
    max_file_bytes: int = MAX_FILE_BYTES
    max_label_length: int = MAX_LABEL_LENGTH
    strays_to_pool: bool = False
    """Whether an image outside any class, or beside the class folders, is simply unlabelled."""
    picked: bool = False
    """Whether a file outside any folder was chosen by itself. It is then a zip, a label file or an image."""

    def __post_init__(self) -> None:
        # Folders, sidecar files and macOS's twin of every file are members too.
        self._members_left = max(100_000, 4 * self.max_files, self.max_files + self.max_others + 1)
        self._bytes_left = self.max_unpacked
        self._scratch = Scratch(self.max_unpacked)

    def folder(self, path: Path) -> Listing:
        unreadable: list[Notice] = []
        files = list(islice(walk(path, unreadable), self._members_left + 1))
        if len(files) > self._members_left:
            raise LayoutLimitError(
                "too_many_files",
                f"There are too many files; the limit is {self._members_left:,} of any kind.",
            )
        listing = self.files(files)
        return replace(listing, warnings=unreadable + listing.warnings)

    def zip(self, file: BinaryIO) -> Listing:
        return self.files(self.members(file))

    def files(self, files: Sequence[File]) -> Listing:
        """Reads the zips, texts and masks, and an image only for a `checksum` or a `shape` that it lacks."""
        kinds = self._select(self._unzipped(files))
        named = [self._limited(file) for file, kind in kinds.items() if kind == "mask"]
        photographs = {file.parts for file in photographs_among(named, Decoder())}
        kinds |= {file: "image" for file in kinds if file.parts in photographs}
        images = [self._limited(file) for file, kind in kinds.items() if kind == "image"]
        texts = [file for file, kind in kinds.items() if kind == "text"]
        masks = [file for file in named if file.parts not in photographs]
        if manifest := find_manifest(images, texts):
            if self.labels:
                raise LayoutError(
                    "bad_label_file",
                    f"An export's labels are its folders. To use {self.labels.file.path}, delete {manifest.path}.",
                )
            used = {manifest}
            listing = read_export(
                images,
                manifest,
                self.max_label_length,
                labelled=self.labelled,
                strays_to_pool=self.strays_to_pool,
            )
        elif not images:
            raise _no_images(list(kinds))
        elif self.labelled:
            listing, used = DataSet(
                images=images,
                texts=texts,
                masks=masks,
                max_length=self.max_label_length,
                given=self.labels,
                strays_to_pool=self.strays_to_pool,
            ).lay_out()
        else:
            listing, used = Listing([image.as_entry(None) for image in images], _not_examples(masks)), set()
        _check_count(len(listing.entries), self.max_files)
        given = self.labels.file.parts[-1] if self.labels else None
        unused = [
            file
            for file, kind in kinds.items()
            if kind not in ("image", "mask") and file not in used and file.parts[-1] != given
        ]
        return replace(listing, warnings=_passed_over(unused) + listing.warnings)

    def wanted(self, files: Sequence[File]) -> dict[File, Kind]:
        """The files whose content matters, by their names alone."""
        return {file: kind for file, kind in self._select(files).items() if kind}

    def members(self, file: BinaryIO | Window) -> list[File]:
        """A zip's files, in archive order, readable while it is open."""
        members = list_zip(
            file, encoding=self.encoding, max_members=self._members_left, max_unpacked=self._bytes_left
        )
        self._members_left -= len(members)
        self._bytes_left -= sum(each.size for each in members if each.suffix not in ZIP_SUFFIXES)
        return members

    def unzip(self, file: File, depth: int = 1) -> list[File]:
        """A zip among the files, as the folder that unpacking it and its own zips would make."""
        try:
            if depth > _MAX_NESTED_ZIPS:
                raise LayoutLimitError(
                    "path_too_long", f"It lies in too many zips; the limit is {_MAX_NESTED_ZIPS}."
                )
            members = self.members(Window(file.read_at or self._scratch.keep(self._limited(file)), file.size))
            members = self._unzipped(members, depth)
        except ImageError as error:
            raise LayoutError("bad_zip", f"{file.path}: {error.message} Unpack it first.") from None
        except LayoutError as error:
            named = type(error)(error.code, f"{file.path}: {error.message}")
            named.readings = error.readings
            raise named from None
        name = file.parts[-1].rpartition(".")[0]
        folder = (*file.parts[:-1], name.removesuffix(_TEACHABLE_MACHINE) or name)
        return [replace(member, parts=check_path(folder + member.parts)) for member in members]

    def _unzipped(self, files: Sequence[File], depth: int = 0) -> list[File]:
        kinds = select(files, picked=self.picked and not depth)
        return [
            each
            for file, kind in kinds.items()
            for each in (self.unzip(file, depth + 1) if kind == "zip" else [file])
        ]

    def _select(self, files: Sequence[File]) -> dict[File, Kind | None]:
        kinds = select(files, picked=self.picked)
        for kind in ("image", "mask"):
            _check_count(list(kinds.values()).count(kind), self.max_files + self.labelled * self.max_others)
        return kinds

    def _limited(self, file: File) -> File:
        """An oversized file fails alone, when it is read."""
        if file.size <= self.max_file_bytes:
            return file
        return replace(file, read=partial(too_large, self.max_file_bytes))


def read_folder(path: str | os.PathLike[str], *, labelled: bool = True) -> Listing:
    """The images under a folder, sorted by path."""
    return DataSetReader(labelled=labelled).folder(Path(path))


def _not_examples(masks: Sequence[File]) -> list[Notice]:
    paths = some_of([mask.path for mask in masks], len(masks))
    return (
        [Notice("unused_masks", None, f"These are masks, so they were passed over: {paths}.")]
        if masks
        else []
    )


def _check_count(images: int, most: int) -> None:
    if images > most:
        raise LayoutLimitError("too_many_files", f"There are {images:,} images; the limit is {most:,}.")


def _no_images(files: Sequence[File]) -> LayoutError:
    for file in files:
        if kind := foreign_name(file.parts[-1]):
            return LayoutError("no_images", f"There are no images that can be read. {file.path} is {kind}")
    return LayoutError(
        "no_images", f"No file has the name of an image ({', '.join(sorted(IMAGE_SUFFIXES))})."
    )


def _passed_over(files: Sequence[File]) -> list[Notice]:
    notices = []
    for file in files[:_MAX_NAMED_WARNINGS]:
        cause = f"it is {kind}" if (kind := foreign_name(file.parts[-1])) else "its name is not an image's."
        notices.append(Notice("not_an_image", file.path, f"{file.path} was passed over: {cause}"))
    if rest := len(files) - len(notices):
        notices.append(Notice("not_an_image", None, f"{rest:,} more such files were passed over."))
    return notices
