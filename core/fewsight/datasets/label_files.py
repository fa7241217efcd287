"""Which of a data set's files hold its labels or its boxes, and what they say of each image."""

import csv
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from fewsight.datasets.formats.documents import is_of_a_tool, read_records
from fewsight.datasets.listing import (
    MOST_NAMED,
    File,
    LayoutError,
    LayoutLimitError,
    Parts,
    clean_label,
    some_of,
)
from fewsight.datasets.matching import Paths
from fewsight.datasets.records import NoColumnError, Record, at_line, cause_of, quoted
from fewsight.datasets.structure import ROLE_OF, Split, common_folder, split_among, words_of
from fewsight.errors import ImageError
from fewsight.results import Notice

NAMES = ("metadata.csv", "metadata.jsonl", "labels.csv", "labels.json", "_classes.csv")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
MAX_OBJECTS = 1_000_000

_OF_LABELS = re.compile(r"label|anno|^project-\d+-at-", re.IGNORECASE)  # the last is Label Studio's
_OF_GUESSES = re.compile(r"submission|predict|answers", re.IGNORECASE)
_BESIDE_INSTANCES = ("captions", "panoptic", "person_keypoints", "stuff")  # COCO's other tasks


class NoLabelsError(LayoutError):
    """The file labels none of the images."""


class GivenLabels(NamedTuple):
    """A label file that the user has named, wherever it lies."""

    file: File
    root: Parts  # the data set's own path, with any end of which a row's may begin


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Names the file in whatever goes wrong with it."""
    try:
        yield
    except LayoutLimitError:
        raise
    except UnicodeDecodeError:
        form = "CSV UTF-8" if file.suffix == ".csv" else "UTF-8"
        raise LayoutError("bad_label_file", f"{file.path} is not UTF-8. Save it as {form}.") from None
    except (ValueError, OverflowError, RecursionError, csv.Error, ImageError) as error:
        kind = NoLabelsError if isinstance(error, NoColumnError) else LayoutError
        raise kind("bad_label_file", f"{file.path} can't be used: {cause_of(error)}.") from None


@dataclass
class Said:
    """What the files say of the images."""

    records: dict[File, tuple[File, Record]] = field(default_factory=dict)  # by image, each with its file
    covered: set[File] = field(default_factory=set)  # the images that those files could have named
    used: set[File] = field(default_factory=set)
    warnings: list[Notice] = field(default_factory=list)
    objects: int = 0

    def add(self, image: File, source: File, record: Record) -> None:
        self.objects += len(record.marks or ())
        if self.objects > MAX_OBJECTS:
            raise LayoutLimitError(
                "text_too_large", f"The annotations are over the limit of {MAX_OBJECTS:,} objects."
            )
        earlier_source, earlier = self.records.get(image, (source, Record("")))
        if not (earlier.label or earlier.marks):
            if record.label or record.marks is not None:
                self.records[image] = source, record
            return
        elsewhere = "" if earlier_source is source else f", here and in {earlier_source.path}"
        path = quoted(record.image or image.path)
        if record.label and earlier.label and record.label != earlier.label:
            raise ValueError(f"{path} is labelled both {earlier.label!r} and {record.label!r}{elsewhere}")
        if record.marks and [each[:2] for each in record.marks] != [each[:2] for each in earlier.marks or ()]:
            raise ValueError(f"{path} is annotated in two ways{elsewhere}. Keep one")
        if record.split and earlier.split and ROLE_OF[earlier.split] != ROLE_OF[record.split] == "support":
            self.records[image] = source, record  # what is learned from is not held out


class _Scope(NamedTuple):
    images: Sequence[File]
    paths: Paths
    is_settled: bool


class LabelFiles:
    """The files that speak of many images: tables and JSON documents."""

    def __init__(self, images: Sequence[File], settled: Container[File], said: Said, max_length: int) -> None:
        self._images, self._settled, self._said, self._max_length = images, settled, said, max_length
        self._depth = len(common_folder(images))
        self._below: dict[Parts, list[File]] = defaultdict(list)
        self._scopes: dict[tuple[Parts, Split | None], _Scope] = {}
        self._heeded: set[int] = set()
        self.failures: list[NoLabelsError] = []
        """Of files that are named as if they held the labels."""

    def read_given(self, given: GivenLabels) -> None:
        self._read(given.file, _Scope(self._images, Paths(self._images, 0, given.root), False), None)

    def read_usual(self, texts: Iterable[File], *, has_folders: bool) -> None:
        """Those with the usual names. `metadata` may be captions, if the images have folders to go by."""
        for file, error in self._read_all(file for file in texts if file.parts[-1].lower() in NAMES):
            if not self._said.records and not (has_folders and file.parts[-1].lower().startswith("metadata")):
                raise error
            self._ignore(file, error.message)

    def read_tools(self, texts: Iterable[File]) -> None:
        """Those that annotation tools write, under any name."""
        files = [file for file in texts if file not in self._said.used and is_of_a_tool(file)]
        if any(file.parts[-1].startswith("instances") for file in files):
            files = [file for file in files if not file.parts[-1].startswith(_BESIDE_INSTANCES)]
        self._read_all(files, tools_only=True)

    def read_others(self, texts: Iterable[File]) -> None:
        """Those named after a split or labels, such as `train.csv`, or else any table that names the images."""
        files = [
            file
            for file in texts
            if file.suffix in (*TABLE_SUFFIXES, ".json")
            and file not in self._said.used
            and not (_OF_GUESSES.search(file.parts[-1]) or self._scope(file).is_settled)
        ]
        named = [file for file in files if _split_in_name(file) or _OF_LABELS.search(file.parts[-1])]
        self.failures += [error for _, error in self._read_all(named)]
        if not self._said.records:
            self._read_all(file for file in files if file.suffix != ".json" and file not in set(named))

    def _read_all(
        self, files: Iterable[File], *, tools_only: bool = False
    ) -> list[tuple[File, NoLabelsError]]:
        """Gives those that label nothing, but for a held-out split's, which often come without labels."""
        idle = []
        for file in files:
            scope, split = self._scope(file), _split_in_name(file)
            if scope.is_settled and not is_of_a_tool(file):
                self._pass_over(file)
                continue
            try:
                self._read(file, scope, split, tools_only=tools_only)
            except NoLabelsError as error:
                if ROLE_OF[split or split_among(file.parts[self._depth : -1])] != "support":
                    self._said.used.add(file)
                elif not scope.is_settled:
                    idle.append((file, error))
        return idle

    def _read(self, file: File, scope: _Scope, split: Split | None, *, tools_only: bool = False) -> None:
        unmatched, first_unmatched, has_boxes, has_labels = 0, list[str](), False, False
        with reading(file):
            for record in read_records(file, tools_only=tools_only):
                has_boxes |= bool(record.marks)
                if scope.is_settled and record.marks is None:
                    continue
                with at_line(record.line):
                    if len(found := scope.paths.named_by(record.image)) > 1:
                        raise ValueError(
                            f"{quoted(record.image)} fits {len(found)} images. Give its folder too"
                        )
                    if not found and (unmatched := unmatched + 1) <= MOST_NAMED:
                        first_unmatched.append(record.image)
                    for image in scope.paths.images[found[0]] if found else ():
                        label = record.label and _clean(record.label, self._max_length)
                        self._said.add(image, file, record._replace(label=label, split=record.split or split))
                        has_labels |= bool(label) or record.marks is not None
            missing = some_of(first_unmatched, unmatched)
            if unmatched and has_boxes:
                raise ValueError(f"it annotates images that are missing: {missing}")
            if not has_labels:
                raise NoColumnError(
                    "it labels none of the data set's images" + f". It names {missing}" * bool(missing)
                )
        self._said.used.add(file)
        if id(scope) not in self._heeded:
            self._heeded.add(id(scope))
            self._said.covered.update(scope.images)
        if unmatched:
            message = f"In {file.path}, no image matches: {missing}."
            self._said.warnings.append(Notice("unmatched_rows", file.path, message))

    def _scope(self, file: File) -> _Scope:
        """The images in the nearest folder that has any, and of those the split's that the file is named after."""
        if not self._below:
            for image in self._images:
                for at in range(len(image.parts)):
                    self._below[image.parts[:at]].append(image)
        folder = next(
            file.parts[:at] for at in reversed(range(len(file.parts))) if file.parts[:at] in self._below
        )
        split = _split_in_name(file) or split_among(file.parts[len(folder) : -1])
        if (folder, split) not in self._scopes:
            by_split: dict[Split | None, list[File]] = defaultdict(list)
            for image in self._below[folder]:
                by_split[split_among(image.parts[len(folder) : -1]) if split else None].append(image)
            # A `val.csv` may pick its images from `train`, where the data set has no folder for them.
            images = by_split[split] or by_split[None] + by_split["train"] * (split == "val")
            is_settled = bool(images) and all(image in self._settled for image in images)
            self._scopes[folder, split] = _Scope(images, Paths(images, len(folder), folder), is_settled)
        return self._scopes[folder, split]

    def _pass_over(self, file: File) -> None:
        cause = "was passed over: the folders are the classes. It is for one folder of images."
        self._ignore(file, f"{file.path} {cause}")

    def _ignore(self, file: File, message: str) -> None:
        self._said.used.add(file)
        self._said.warnings.append(Notice("label_file_ignored", file.path, message))


def _split_in_name(file: File) -> Split | None:
    return split_among(words_of(file.stem))


def _clean(label: str, max_length: int) -> str:
    try:
        return clean_label(label, max_length)
    except LayoutError as error:
        raise ValueError(error.message[0].lower() + error.message[1:]) from None
