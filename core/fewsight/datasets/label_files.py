"""A label file's rows -> the label of each image that it names."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fewsight.datasets.listing import (
    MAX_FOLDER_DEPTH,
    MOST_NAMED,
    File,
    LayoutError,
    Parts,
    clean_label,
    some_of,
)
from fewsight.datasets.names import stem
from fewsight.datasets.paths import Endings, parts_of
from fewsight.datasets.tables import NoColumnError, read_rows
from fewsight.errors import ImageError
from fewsight.results import Notice

NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "labels.json", "_classes.csv")

_ABSOLUTE = re.compile(
    r"[/\\]|[a-z][a-z0-9]*:[/\\]", re.IGNORECASE
)  # from the root, a drive or a URL's scheme
_LABEL_STUDIO = re.compile(r"^/data/upload/\d+/[0-9a-f]{8}-")  # what it puts before an uploaded file's name


class NoLabelsError(LayoutError):
    """The file has no columns of files and of labels."""


class GivenLabels(NamedTuple):
    """A label file that the user has named, wherever it lies."""

    file: File
    root: Parts  # the data set's own path, with any end of which a row's may begin


def read_labels(
    file: File, images: Sequence[File], max_length: int, root: Parts | None = None
) -> tuple[dict[File, str], list[Notice]]:
    """Also warns of the rows that name no image."""
    paths = _Paths(images, len(file.parts) - 1 if root is None else 0, root or ())
    labels: dict[Parts, str] = {}
    unmatched, first_unmatched = 0, list[str]()
    try:
        for path, text in read_rows(file):
            if len(found := paths.named_by(path)) > 1:
                raise ValueError(f"{path!r} fits {len(found)} images. Give its folder too")
            if not found:
                if (unmatched := unmatched + 1) <= MOST_NAMED:
                    first_unmatched.append(path)
            elif text:
                label = clean_label(text, max_length)
                if (earlier := labels.setdefault(found[0], label)) != label:
                    raise ValueError(f"{path!r} is labelled both {earlier!r} and {label!r}")
        if not labels:
            raise ValueError("it labels none of the data set's images")
    except UnicodeDecodeError:
        raise LayoutError("bad_label_file", f"{file.path} is not UTF-8. Save it as CSV UTF-8.") from None
    except (ValueError, RecursionError, csv.Error, ImageError) as error:
        kind = NoLabelsError if isinstance(error, NoColumnError) else LayoutError
        raise kind("bad_label_file", f"{file.path} can't be used: {error}.") from None
    message = f"In {file.path}, no image matches: {some_of(first_unmatched, unmatched)}."
    return (
        {image: label for path, label in labels.items() for image in paths.images[path]},
        [Notice("unmatched_rows", file.path, message)] if unmatched else [],
    )


class _Paths:
    """The images by their paths from the label file, which begin at the part `start` of their own."""

    def __init__(self, images: Sequence[File], start: int, root: Parts) -> None:
        self.images: dict[Parts, list[File]] = defaultdict(list)
        for image in images:
            if path := parts_of("/".join(image.parts[start:])):
                self.images[path].append(image)
        root = parts_of("/".join(root))
        self._whole = Endings((root + path, path) for path in self.images)
        self._bare = Endings(((*root, *path[:-1], stem(path[-1])), path) for path in self.images)

    def named_by(self, written: str) -> list[Parts]:
        """A row gives the path or any end of it, with or without its suffix, or else where the file once lay."""
        parts = parts_of(_LABEL_STUDIO.sub("", written))
        if parts in self.images:
            return [parts]
        if (found := self._whole.find(parts) or self._bare.find(parts)) or not _ABSOLUTE.match(written):
            return found
        ends = (parts[-length:] for length in range(min(len(parts), MAX_FOLDER_DEPTH + 1), 0, -1))
        return next(([end] for end in ends if end in self.images), [])
