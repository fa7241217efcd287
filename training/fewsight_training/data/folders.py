"""Data sets: folders of class folders."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from fewsight.datasets.folders import read_folder
from fewsight.datasets.listing import Entry
from fewsight.errors import FewsightError, ImageError
from fewsight.images import Decoder, Pixels, square
from fewsight_training.data.config import Config
from fewsight_training.data.domains import LOOKS, Look

Split = Literal["train", "val", "test"]


class DataError(FewsightError):
    """The data can't support what was asked of it."""


class Source(Config):
    """One data set. Either it holds `train`, `val` and `test` folders, or `splits` says which class is which."""

    path: Path = Path()
    splits: Path | None = None
    """A JSON file: {"train": [class, ...], "val": [...], "test": [...]}."""
    look: Look = "photo"
    classes: PositiveInt | None = None
    """Use only so many of a split's classes, evenly spread: embedding is most of a run's time."""
    images: PositiveInt | None = None
    """And only so many of a class's images."""


@dataclass(frozen=True)
class ClassFolders:
    name: str
    classes: dict[str, list[Entry]]
    look: Look = "photo"

    def members(self) -> list[Tensor]:
        """Each class's rows, with the images numbered class by class."""
        sizes = [len(entries) for entries in self.classes.values()]
        return list(torch.arange(sum(sizes)).split(sizes))

    def pixels(self, label: str, size: int) -> Iterator[Pixels]:
        """As the service sees a support image."""
        decoder = Decoder()
        for entry in self.classes[label]:
            try:
                picture = decoder.picture(entry.read())
            except ImageError as error:
                raise DataError(f"{self.name}: {entry.path}: {error}") from error
            yield square(LOOKS[self.look](decoder.decode(picture), random.Random(picture)), size)


def read_split(source: Source, split: Split) -> ClassFolders:
    name = f"{source.path.resolve().name}/{split}" + ("" if source.look == "photo" else f" as {source.look}")
    classes = _classes_of(source, split)
    labels, count = list(classes), min(source.classes or len(classes), len(classes))
    kept = (labels[number * len(labels) // count] for number in range(count))
    return ClassFolders(name, {label: classes[label][: source.images] for label in kept}, source.look)


def _classes_of(source: Source, split: Split) -> dict[str, list[Entry]]:
    if source.splits is None:
        if not (source.path / split).is_dir():
            raise DataError(
                f"{source.path} has no folder named {split}; add one, or name a file of class splits."
            )
        return read_classes(source.path / split).classes
    found, wanted = read_classes(source.path).classes, _read_splits(source.splits, split)
    if missing := [label for label in wanted if label not in found]:
        raise DataError(f"{source.splits} names classes that {source.path} lacks: {', '.join(missing[:5])}.")
    return {label: found[label] for label in wanted}


def read_classes(path: Path) -> ClassFolders:
    classes: dict[str, list[Entry]] = {}
    for entry in read_folder(path).entries:
        classes.setdefault(str(entry.label), []).append(entry)
    return ClassFolders("/".join(path.resolve().parts[-2:]), classes)


def _read_splits(path: Path, split: Split) -> list[str]:
    try:
        splits = {name: list(map(str, labels)) for name, labels in json.loads(path.read_bytes()).items()}
        wanted = splits[split]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f'{path} must be JSON with a list of class names under "{split}".') from error
    if shared := [
        label for name, labels in splits.items() if name != split for label in labels if label in wanted
    ]:
        raise DataError(f"{path} puts {shared[0]} in two splits.")
    return wanted
