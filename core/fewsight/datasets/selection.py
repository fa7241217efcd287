"""Which of a data set's files are read, and as what, by their names alone."""

from collections.abc import Container, Sequence
from typing import Literal

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.label_files import NAMES
from fewsight.datasets.listing import File, Parts
from fewsight.datasets.names import SYSTEM_FOLDERS
from fewsight.images import IMAGE_SUFFIXES

Kind = Literal["image", "mask", "text", "zip"]

ZIP_SUFFIXES = (".zip", ".tm")  # the second is a Teachable Machine project


def select(files: Sequence[File], *, picked: bool = False) -> dict[File, Kind | None]:
    """The visible files, with None for those that are passed over, as a zip is where there are images.

    With `picked`, a file outside any folder was chosen by itself, so it is never passed over.
    """
    exports = {file.parts[:-1] for file in files if file.parts[-1] == MANIFEST}
    kinds = {file: _kind(file) for file in files if not is_hidden(file.parts, exports)}
    has_images = "image" in kinds.values()
    for file, kind in kinds.items():
        if picked and len(file.parts) == 1:
            kinds[file] = kind or "image"
        elif kind == "zip" and has_images:
            kinds[file] = None
    return kinds


def may_measure_in_pixels(path: str) -> bool:
    """Whether it could be annotations that need their images' sizes."""
    return path.lower().endswith((".json", ".xml"))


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
