"""What the names of a data set's folders say: a split, a mere holder of files, or the normal class."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Literal, cast

from fewsight.datasets.listing import File, LayoutError, Parts
from fewsight.results import Role

Split = Literal["train", "val", "test", "unlabelled"]

ROLE_OF: dict[Split | None, Role] = {
    None: "support",
    "train": "support",
    "val": "holdout",
    "test": "holdout",
    "unlabelled": "pool",
}

_FILLER = "(?:images?|imgs?|data|set|split|seg|obj|part|batch|auto|public|private|mixed)*"
_SPLIT = re.compile(
    f"{_FILLER}(?:(?P<train>train(?:ing|val)?|support)"
    "|(?P<val>val|valid|validat(?:e|ion)|dev|eval(?:uation)?|holdout|heldout)"
    "|(?P<test>test(?:ing)?|query|queries)"
    f"|(?P<unlabelled>unlabell?ed|pred(?:ict|iction)?)){_FILLER}"
)
_HOLDS_IMAGES = re.compile(
    f"(?:jpe?g|png|raw|all)?(?:images?|imgs?){_FILLER}|.*images(?:part|batch)|data(?:set)?|fold|rgb"
)
_HOLDS_LABELS = re.compile("labels?|annotations?|anns?|xmls?")
_HOLDS_MASKS = re.compile("groundtruths?|gt|masks?|segmentation(?:class|object|s)?")
_NORMAL = re.compile("good|ok|normal|defectfree|nodefects?")
_EVERYDAY = {"train", "test", "valid", "dev", "eval", "support", "query", "data", "image", "fold"}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(1024)
def _letters(name: str) -> str:
    return "".join(words_of(name))


@lru_cache(1024)
def split_of(name: str) -> Split | None:
    """Of a name that says nothing else, such as `Training`, `val2017` or `test_images`."""
    return cast(Split, found.lastgroup) if (found := _SPLIT.fullmatch(_letters(name))) else None


def splits_of(names: Collection[str]) -> dict[str, Split | None]:
    """Of folders side by side, less the words that they share: `casting_train` beside `casting_test`."""
    shared = set.intersection(*(set(words_of(name)) for name in names)) if names else set()
    return {
        name: split_of(name) or split_of("".join(word for word in words_of(name) if word not in shared))
        for name in names
    }


def split_among(names: Iterable[str]) -> Split | None:
    """The last one, among a path's folders or a name's words."""
    return next(filter(None, map(split_of, reversed(list(names)))), None)


def paired_splits(names: Collection[str]) -> set[str]:
    """Those that differ in the name of a split alone, among any others."""
    by_the_rest = defaultdict(set)
    for name in names:
        if len(rest := tuple(filterfalse(split_of, words := words_of(name)))) < len(words):
            by_the_rest[rest].add(name)
    return {name for some in by_the_rest.values() if len(set(map(_letters, some))) > 1 for name in some}


@lru_cache(1024)
def holds_images(name: str) -> bool:
    return bool(split_of(name) or _HOLDS_IMAGES.fullmatch(_letters(name)))


def holds_labels(name: str) -> bool:
    return bool(_HOLDS_LABELS.fullmatch(_letters(name)))


def holds_masks(name: str) -> bool:
    return bool(_HOLDS_MASKS.fullmatch(_letters(name)))


def is_normal(name: str) -> bool:
    return bool(_NORMAL.fullmatch(_letters(name)))


def could_be_a_class(name: str) -> bool:
    """A `train` may be a vehicle, and `valid` the opposite of `invalid`."""
    return name.lower() in _EVERYDAY


def own_folders(parts: Parts) -> Parts:
    """The folders of a path that say more than how the data set is arranged."""
    return tuple(filterfalse(_is_structural, parts[:-1]))


@lru_cache(1024)
def _is_structural(name: str) -> bool:
    return holds_images(name) or holds_labels(name) or holds_masks(name)


def common_folder(files: Sequence[File]) -> Parts:
    first, last = min(file.parts[:-1] for file in files), max(file.parts[:-1] for file in files)
    return first[: next((at for at, part in enumerate(first) if part != last[at]), len(first))]


def above(images: Sequence[File], files: Sequence[File]) -> list[File]:
    """The files whose folder holds all the images, at any depth."""
    top = common_folder(images)
    return [file for file in files if file.parts[:-1] == top[: len(file.parts) - 1]]


def outside_any_class(image: File) -> LayoutError:
    message = f"{image.path} is outside any class. Put each image in a folder named after its class."
    return LayoutError("image_outside_class", message)
