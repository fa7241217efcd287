"""Class folders, on disk or in a zip, as people make them -> labelled image files."""

import os
import stat
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NoReturn

from fewsight.datasets.archive import list_zip
from fewsight.datasets.export import MANIFEST, ManifestLine, read_manifest
from fewsight.datasets.layouts import common_folder, lay_out, outside_any_class
from fewsight.datasets.listing import (
    MAX_LABEL_LENGTH,
    Entry,
    File,
    LayoutError,
    LayoutLimitError,
    Listing,
    clean_boxes,
    clean_label,
    clean_name,
    digest_of,
)
from fewsight.datasets.names import SYSTEM_FOLDERS
from fewsight.errors import ImageError
from fewsight.images import IMAGE_SUFFIXES, ImageLimits
from fewsight.results import Notice, Role

_MAX_FILE_BYTES = ImageLimits().max_bytes
_MAX_MANIFEST_BYTES = 64 * 2**20
_MAX_NAMED_WARNINGS = 20


def read_folder(path: str | os.PathLike[str], *, labelled: bool = True) -> Listing:
    """The images under a folder, sorted by path. With `labelled`, each must be within a class folder."""
    unreadable: list[Notice] = []
    listing = _arrange(list(_walk(Path(path), (), frozenset(), unreadable)), labelled, MAX_LABEL_LENGTH)
    return replace(listing, warnings=unreadable + listing.warnings)


def read_zip(
    file: BinaryIO,
    *,
    labelled: bool = True,
    encoding: str | None = None,
    max_unpacked: int = 2**30,
    max_files: int = 20_000,
    max_others: int = 0,
    max_file_bytes: int = _MAX_FILE_BYTES,
    max_label_length: int = MAX_LABEL_LENGTH,
) -> Listing:
    """The images in a zip, in archive order, readable while `file` is open.

    `max_files` counts images, and an export may hold `max_others` more besides its support.
    """
    # Folders, sidecar files and macOS's twin of every file are members too.
    max_members = max(100_000, 4 * max_files, max_files + max_others + 1)
    files = []
    members = list_zip(file, encoding=encoding, max_members=max_members, max_unpacked=max_unpacked)
    exports = {member.parts[:-1] for member in members if member.parts[-1] == MANIFEST}
    for member in members:
        limit = _MAX_MANIFEST_BYTES if member.parts[-1] == MANIFEST else max_file_bytes
        if not any(
            _is_hidden(name, in_export=member.parts[:at] in exports) for at, name in enumerate(member.parts)
        ):
            files.append(member if member.size <= limit else replace(member, read=partial(_refuse, limit)))
    if labelled and any(file.parts[-1] == MANIFEST for file in files):
        max_files += max_others
    if (count := sum(map(_is_image, files))) > max_files:
        raise LayoutLimitError(
            "too_many_files", f"The zip holds {count:,} images; the limit is {max_files:,}."
        )
    return _arrange(files, labelled, max_label_length)


def read_file(path: str | os.PathLike[str]) -> bytes:
    """One image file's bytes, or an ImageError."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ImageError("unreadable_file", f"The file can't be read: {error.strerror}.") from None
    return data if len(data) <= _MAX_FILE_BYTES else _refuse(_MAX_FILE_BYTES)


def _refuse(limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The file is larger than the limit of {limit:,} bytes.")


def _is_hidden(name: str, *, in_export: bool) -> bool:
    """An export's class may have any name, even one that a system's folder once gave it."""
    return name.startswith(".") or name == "__MACOSX" or (name.casefold() in SYSTEM_FOLDERS and not in_export)


def _is_image(file: File) -> bool:
    return PurePosixPath(file.parts[-1]).suffix.lower() in IMAGE_SUFFIXES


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
            yield File((*parts, child.name), status.st_size, partial(read_file, str(child)))


def _arrange(files: Sequence[File], labelled: bool, max_label_length: int) -> Listing:
    images = [file for file in files if _is_image(file)]
    if not images:
        for file in files:
            if (
                file.parts[-1] == MANIFEST and not (read := read_manifest(file)).lines
            ):  # an emptied episode's export
                return Listing(
                    [], _passed_over([other for other in files if other is not file]), read.options
                )
        raise LayoutError(
            "no_images", f"No file has the name of an image ({', '.join(sorted(IMAGE_SUFFIXES))})."
        )
    top, others = common_folder(images), [file for file in files if not _is_image(file)]
    if manifest := next(
        (file for file in others if file.parts == (*top[: len(file.parts) - 1], MANIFEST)), None
    ):
        listing = _of_an_export(images, manifest, labelled, max_label_length)
        return replace(listing, warnings=_passed_over([file for file in others if file is not manifest]))
    if not labelled:
        return Listing([_entry(image, None) for image in images], _passed_over(others))

    layout = lay_out(images, others, max_label_length)
    by_role: dict[Role, list[Entry]] = {}
    for image in images:
        role, label = layout.places[image.parts]
        by_role.setdefault(role, []).append(_entry(image, label))
    warnings = _passed_over([file for file in others if file not in layout.label_files]) + layout.warnings
    return Listing(by_role.pop("support", []), warnings, None, by_role)


def _entry(image: File, label: str | None) -> Entry:
    return Entry(label, clean_name(image.parts[-1]), image.path, image.size, image.read)


def _of_an_export(images: Sequence[File], manifest: File, labelled: bool, max_label_length: int) -> Listing:
    """The classes are below the manifest."""
    exported = read_manifest(manifest)
    records, roles = exported.lines, exported.role_folders
    labels = {_folders_of(record.path, roles)[1]: record.label for record in records}
    places = {record.path: place for place, record in enumerate(records)}
    placed = []
    for image in images:
        within = unicodedata.normalize("NFC", "/".join(image.parts[len(manifest.parts) - 1 :]))
        role, folder = _folders_of(within, roles)
        if labelled and not folder and role in ("support", "holdout"):
            raise outside_any_class(image)
        has_label = labelled and folder and role != "pool"
        entry = _entry(
            image, clean_label(labels.get(folder, folder), max_label_length) if has_label else None
        )
        if (place := places.get(within, len(records))) < len(records):
            entry = _as_recorded(entry, records[place])
        placed.append((place, role if labelled else "support", entry))
    by_role: dict[Role, list[Entry]] = {}
    for _, role, entry in sorted(placed, key=lambda item: item[0]):
        by_role.setdefault(role, []).append(entry)
    return Listing(by_role.pop("support", []), [], exported.options, by_role)


def _folders_of(path: str, roles: Mapping[str, Role]) -> tuple[Role, str]:
    """An image's role, and its class folder if it is in one."""
    *folders, _ = path.split("/")
    role = roles[folders.pop(0)] if folders and folders[0] in roles else "support"
    return role, folders[0] if folders else ""


def _as_recorded(entry: Entry, record: ManifestLine) -> Entry:
    """The image under its first name, digest, id and boxes, unless its file has been replaced since the export."""
    try:
        unchanged = digest_of(entry.read()) == record.checksum
    except ImageError:  # whoever reads the entry will hear of it
        return entry
    if not unchanged:
        return entry
    return replace(
        entry,
        name=clean_name(record.name),
        digest=record.digest,
        id=record.id,
        boxes=clean_boxes(record.boxes),
    )


def _passed_over(files: Sequence[File]) -> list[Notice]:
    notices = [
        Notice("not_an_image", file.path, f"{file.path} was passed over: its name is not an image's.")
        for file in files[:_MAX_NAMED_WARNINGS]
    ]
    if rest := len(files) - len(notices):
        notices.append(Notice("not_an_image", None, f"{rest:,} more such files were passed over."))
    return notices
