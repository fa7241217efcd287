"""Class folders, on disk or in a zip, as people make them -> labelled image files."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

from fewsight.datasets.archive import Window, list_zip
from fewsight.datasets.export import MANIFEST, read_manifest
from fewsight.datasets.imports import read_export
from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.layouts import common_folder, lay_out
from fewsight.datasets.listing import (
    MAX_LABEL_LENGTH,
    File,
    LayoutError,
    LayoutLimitError,
    Listing,
    clean_name,
)
from fewsight.datasets.names import SYSTEM_FOLDERS
from fewsight.datasets.nested import unpacked
from fewsight.errors import ImageError
from fewsight.images import IMAGE_SUFFIXES, ImageLimits
from fewsight.images.formats import foreign_name
from fewsight.results import Notice

_MAX_FILE_BYTES = ImageLimits().max_bytes
_MAX_MANIFEST_BYTES = 64 * 2**20
_MAX_NAMED_WARNINGS = 20


@dataclass(kw_only=True)
class DataSetReader:
    """Reads one data set. Its limits are for all of that set's zips together."""

    labelled: bool = True
    labels: GivenLabels | None = None
    encoding: str | None = None
    max_unpacked: int = sys.maxsize
    max_files: int = 10**6
    max_others: int = 0
    """`max_files` counts images, and an export may hold so many more besides its support."""
    max_file_bytes: int = _MAX_FILE_BYTES
    max_label_length: int = MAX_LABEL_LENGTH
    strays_to_pool: bool = False
    """Whether an image outside any class, or beside the class folders, is simply unlabelled."""

    def __post_init__(self) -> None:
        # Folders, sidecar files and macOS's twin of every file are members too.
        self._members_left = max(100_000, 4 * self.max_files, self.max_files + self.max_others + 1)
        self._bytes_left = self.max_unpacked

    def folder(self, path: Path) -> Listing:
        unreadable: list[Notice] = []
        listing = self.files(list(_walk(path, (), frozenset(), unreadable)))
        return replace(listing, warnings=unreadable + listing.warnings)

    def zip(self, file: BinaryIO) -> Listing:
        return self.files(self.members(file))

    def members(self, file: BinaryIO | Window) -> list[File]:
        """A zip's files, in archive order, readable while it is open."""
        members = list_zip(
            file, encoding=self.encoding, max_members=self._members_left, max_unpacked=self._bytes_left
        )
        self._members_left -= len(members)
        self._bytes_left -= sum(each.size for each in members if each.suffix != ".zip")
        limited = []
        for member in members:
            limit = _MAX_MANIFEST_BYTES if member.parts[-1] == MANIFEST else self.max_file_bytes
            limited.append(member if member.size <= limit else replace(member, read=partial(_refuse, limit)))
        return limited

    def files(self, files: Sequence[File]) -> Listing:
        """With `labelled`, each image must be in a class."""
        files = _visible(files)
        if not any(map(_is_image, files)):
            files = _visible(unpacked(files, self.members))
        images, others = list(filter(_is_image, files)), [file for file in files if not _is_image(file)]
        manifests = [file for file in others if file.parts[-1] == MANIFEST]
        if len(images) > (most := self.max_files + (self.max_others if manifests and self.labelled else 0)):
            raise LayoutLimitError(
                "too_many_files", f"There are {len(images):,} images; the limit is {most:,}."
            )

        top = common_folder(images or files) if files else ()
        for manifest in manifests:
            is_above = manifest.parts[:-1] == top[: len(manifest.parts) - 1]
            if is_above if images else not read_manifest(manifest).lines:  # an emptied episode's has none
                listing = read_export(images, manifest, self.labelled, self.max_label_length)
                return replace(
                    listing, warnings=_passed_over([each for each in others if each is not manifest])
                )
        if not images:
            raise _no_images(others)
        if not self.labelled:
            return Listing([image.as_entry(None) for image in images], _passed_over(others))
        layout = lay_out(
            images, others, self.max_label_length, self.labels, strays_to_pool=self.strays_to_pool
        )
        placed = ((layout.places[image.parts], image) for image in images)
        return Listing.of(
            ((role, image.as_entry(label)) for (role, label), image in placed),
            _passed_over([file for file in others if file not in layout.label_files]) + layout.warnings,
        )


def read_folder(path: str | os.PathLike[str], *, labelled: bool = True) -> Listing:
    """The images under a folder, sorted by path."""
    return DataSetReader(labelled=labelled).folder(Path(path))


def read_file(path: str | os.PathLike[str]) -> bytes:
    """One image file's bytes, or an ImageError."""
    data = _read_at(path, 0, _MAX_FILE_BYTES + 1)
    return data if len(data) <= _MAX_FILE_BYTES else _refuse(_MAX_FILE_BYTES)


def _read_at(path: str | os.PathLike[str], start: int, size: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            if start:  # a pipe can't seek
                file.seek(start)
            return file.read(size)
    except OSError as error:
        raise ImageError("unreadable_file", f"The file can't be read: {error.strerror}.") from None


def _refuse(limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The file is larger than the limit of {limit:,} bytes.")


def _visible(files: Sequence[File]) -> list[File]:
    exports = {file.parts[:-1] for file in files if file.parts[-1] == MANIFEST}
    return [
        file
        for file in files
        if not any(
            _is_hidden(name, in_export=file.parts[:at] in exports) for at, name in enumerate(file.parts)
        )
    ]


def _is_hidden(name: str, *, in_export: bool) -> bool:
    """An export's class may have any name, even one that a file server's folder once gave it."""
    return name.startswith(".") or name == "__MACOSX" or (name.casefold() in SYSTEM_FOLDERS and not in_export)


def _is_image(file: File) -> bool:
    return file.suffix in IMAGE_SUFFIXES


def _walk(
    folder: Path, parts: tuple[str, ...], above: frozenset[Path], warnings: list[Notice]
) -> Iterator[File]:
    """Links are followed, but not back into a folder that is being read."""
    if (real := Path(os.path.realpath(folder))) in above:
        return
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        if not parts:
            raise
        name = clean_name("/".join(parts))
        warnings.append(Notice("unreadable_folder", name, f"{name} was passed over: {error.strerror}."))
        return
    in_export = folder / MANIFEST in children
    for child in children:
        if _is_hidden(child.name, in_export=in_export):
            continue
        try:
            status = child.stat()
        except OSError:  # a broken link: reading it will say so
            yield File((*parts, child.name), 0, partial(read_file, str(child)))
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(child, (*parts, child.name), above | {real}, warnings)
        elif stat.S_ISREG(status.st_mode):
            in_parts = partial(_read_at, child) if child.suffix.lower() == ".zip" else None
            yield File((*parts, child.name), status.st_size, partial(read_file, str(child)), in_parts)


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
