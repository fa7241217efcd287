"""A label file's rows -> the label of each image that it names."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fewsight.datasets.listing import MOST_NAMED, File, LayoutError, Parts, clean_label, some_of
from fewsight.datasets.paths import Endings, parts_of
from fewsight.datasets.tables import NoColumnError, read_rows
from fewsight.errors import ImageError
from fewsight.results import Notice

NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "labels.json", "_classes.csv")


class NoLabelsError(LayoutError):
    """The file has no columns of files and of labels."""


class GivenLabels(NamedTuple):
    """A label file that the user has named, wherever it lies."""

    file: File
    root: Parts  # the data set's own path, with any end of which a row's may begin


def read_labels(
    file: File, images: Sequence[File], max_length: int, root: Parts | None = None
) -> tuple[dict[File, str], list[Notice]]:
    """A row names an image by its path from the label file, or by any end of that which only one image has."""
    start, prefix = (len(file.parts) - 1, ()) if root is None else (0, parts_of("/".join(root)))
    by_path: dict[Parts, list[File]] = defaultdict(list)
    for image in images:
        by_path[parts_of("/".join(image.parts[start:]))].append(image)
    endings = Endings((prefix + path, path) for path in by_path)

    labels: dict[Parts, str] = {}
    unmatched, first_unmatched = 0, list[str]()
    try:
        for path, text in read_rows(file):
            found = [parts] if (parts := parts_of(path)) in by_path else endings.find(parts)
            if len(found) > 1:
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
        {image: label for path, label in labels.items() for image in by_path[path]},
        [Notice("unmatched_rows", file.path, message)] if unmatched else [],
    )
