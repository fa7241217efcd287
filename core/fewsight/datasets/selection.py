"""Which of a data set's files are read, and as what, by their names alone."""

from collections.abc import Container, Iterator, Sequence
from typing import Literal

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.formats.yolo import NAME_FILES, SETTINGS_SUFFIXES
from fewsight.datasets.label_files import NAMES, TABLE_SUFFIXES
from fewsight.datasets.listing import File, Parts
from fewsight.datasets.masks import find_masks
from fewsight.datasets.names import SYSTEM_FOLDERS
from fewsight.datasets.structure import holds_labels, own_folders, split_of
from fewsight.images import IMAGE_SUFFIXES

Kind = Literal["image", "mask", "text", "zip"]

ZIP_SUFFIXES = (".zip", ".tm")  # the second is a Teachable Machine project


def select(files: Sequence[File], *, picked: bool = False) -> dict[File, Kind | None]:
    """The visible files, with None for those that are passed over, as a zip is where there are images.

    With `picked`, a file outside any folder was chosen by itself, so it is never passed over.
    """
    exports = {file.parts[:-1] for file in files if file.parts[-1] == MANIFEST}
    kinds = {file: _kind(file) for file in files if not is_hidden(file.parts, exports)}
    images = [file for file, kind in kinds.items() if kind == "image"]
    if not exports:
        kinds.update(dict.fromkeys(find_masks(images), "mask"))
        kinds.update(
            dict.fromkeys(_may_annotate([file for file, kind in kinds.items() if not kind], images), "text")
        )
    for file, kind in kinds.items():
        if picked and len(file.parts) == 1:
            kinds[file] = kind or "image"
        elif kind == "zip" and images:
            kinds[file] = None
    return kinds


def may_measure_in_pixels(path: str) -> bool:
    """Whether it could be annotations that need their images' sizes."""
    return path.lower().endswith((".json", ".xml"))


def may_mark_objects(path: str) -> bool:
    return may_measure_in_pixels(path) or path.lower().endswith(".txt")


def is_hidden(parts: Parts, exports: Container[Parts]) -> bool:
    """An export's class may have any name, even one that a file server's folder once gave it."""
    return any(
        name.startswith(".")
        or name == "__MACOSX"
        or (name.casefold() in SYSTEM_FOLDERS and parts[:at] not in exports)
        for at, name in enumerate(parts)
    )


def _kind(file: File) -> Kind | None:
    if (suffix := file.suffix) in IMAGE_SUFFIXES:
        return "image"
    if suffix in ZIP_SUFFIXES:
        return "zip"
    return "text" if file.parts[-1] == MANIFEST or file.parts[-1].lower() in NAMES else None


def _may_annotate(files: Sequence[File], images: Sequence[File]) -> Iterator[File]:
    """Only their content tells. Where there are class folders, a table would lose to them, unless it is a split's."""
    stems = {image.stem.casefold() for image in images}
    has_classes = len({own_folders(image.parts) for image in images}) > 1
    for file in files:
        if (
            file.suffix in (".json", ".xml", *SETTINGS_SUFFIXES)
            or NAME_FILES.fullmatch(file.parts[-1])
            or (file.suffix in TABLE_SUFFIXES and (not has_classes or split_of(file.stem)))
            or (
                file.suffix == ".txt"
                and (
                    file.stem.casefold() in stems
                    or split_of(file.stem)
                    or any(map(holds_labels, file.parts[:-1]))
                )
            )
        ):
            yield file
