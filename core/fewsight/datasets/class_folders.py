"""The splits and the classes that a data set's folders give, by their names alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from fewsight.datasets.listing import File, LayoutError, clean_name, some_of
from fewsight.datasets.paths import plain
from fewsight.datasets.structure import (
    ROLE_OF,
    Split,
    common_folder,
    could_be_a_class,
    holds_images,
    is_normal,
    outside_any_class,
    own_folders,
    paired_splits,
    split_of,
    splits_of,
    words_of,
)
from fewsight.results import Notice

_TEACHABLE_MACHINE = "-!-"  # stands between the class and a number, in the names within a project

Labels = dict[File, str]


@dataclass(frozen=True)
class Group:
    """A split's images, or all of a data set that has no splits."""

    name: str
    split: Split | None
    images: Sequence[File]
    folders: Labels
    """The folder at the classes' level, for each image that lies in one."""

    @cached_property
    def structural(self) -> set[str]:
        """The folders that only say how the data set is arranged. Among real classes, one `train` is a class too."""
        names = {name for name in set(self.folders.values()) if split_of(name) != "unlabelled"}
        found = set(filter(holds_images, names)) | paired_splits(names)
        if len(found) == 1 < len(names) and could_be_a_class(name := min(found)):
            inner = {image.parts[-2] for image, folder in self.folders.items() if folder == name}
            return found if len(inner) > 1 and name not in inner else set()  # which holds the classes
        return found

    @cached_property
    def classes(self) -> set[str]:
        return {
            name for name in set(self.folders.values()) if split_of(name) != "unlabelled"
        } - self.structural

    @property
    def is_settled(self) -> bool:
        """Whether there are class folders. They win over a label file, since they are what people rearrange."""
        return len(self.classes) > 1 and not self.structural and len(self.folders) == len(self.images)

    def labels(self, known: Collection[str], *, strays_to_pool: bool) -> tuple[Labels, list[Notice]]:
        """For when no file gives them. A held-out split may have none, and its `train` may be a `known` class."""
        may_lack = strays_to_pool or ROLE_OF[self.split] != "support"
        if (unknown := self.structural.difference(known)) and (self.classes or not may_lack):
            raise _not_classes(unknown, self.images)
        labels = {
            image: name
            for image, name in self.folders.items()
            if name in self.classes or (name in self.structural and not unknown)
        }
        if strays_to_pool or (may_lack and not labels):
            return labels, []
        if self.split and not labels:
            raise _not_classes([self.name], self.images)
        if loose := next((image for image in self.images if image not in self.folders), None):
            raise outside_any_class(loose)
        return labels, _single_class(self.images) if len(self.classes) == 1 else []


def group(images: Sequence[File], *, strays_to_pool: bool) -> list[Group]:
    """Splits lie above the classes, as in `train/cat`, or right below them, as in `cat/train`."""
    depth = len(common_folder(images))
    folders = _by_part(images, depth)
    splits = splits_of(folders.keys() - {""})
    if len(splits) > 1 and all(splits.values()):
        return [
            Group(
                name,
                splits.get(name),
                members,
                _by_folder(members, depth + 1, strays_to_pool) if name else {},
            )
            for name, members in folders.items()
        ]
    below = _by_part(images, depth + 1)
    splits = {name: split_of(name) for name in below}
    if (
        all(splits.values())
        and len(below) > 1
        and not any(own_folders(each.parts[depth + 1 :]) for each in images)
    ):
        return [
            Group(name, splits[name], members, {image: plain(image.parts[depth]) for image in members})
            for name, members in below.items()
        ]
    labels = _by_folder(images, 0, strays_to_pool)
    return _with_normal_test(images, labels) or [Group("", None, images, labels)]


def check_one_data_set(whole: Group, *, has_masks: bool) -> None:
    """Folders that hold splits of their own, or masks and normal images of their own, are no classes."""
    depth = len(common_folder(whole.images))
    within: dict[str, set[str]] = defaultdict(set)
    for image in whole.images:
        within[image.parts[depth]].update(image.parts[depth + 1 : -1])
    if sets := sorted(
        name
        for name, names in within.items()
        if {"support", "holdout"} <= {ROLE_OF[split] for split in map(split_of, names) if split}
        or (has_masks and any(map(is_normal, names)))
    ):
        raise LayoutError(
            "unknown_layout",
            f"There are whole data sets here, and not classes: {some_of(sets, len(sets))}. "
            f"Give one of them, such as {clean_name(sets[0])}, by itself.",
        )


def _by_part(images: Sequence[File], at: int) -> dict[str, list[File]]:
    """By their folder at that depth, or under no name."""
    found = defaultdict(list)
    for image in images:
        found[image.parts[at] if len(image.parts) > at + 1 else ""].append(image)
    return found


def _by_folder(images: Sequence[File], floor: int, strays_to_pool: bool) -> Labels:
    """The classes are below the wrappers: sole folders that hold no image. None lies above `floor`."""
    top = common_folder(images)
    if all(image.parts[:-1] == top and _TEACHABLE_MACHINE in image.parts[-1] for image in images):
        return {image: plain(image.parts[-1].rpartition(_TEACHABLE_MACHINE)[0]) for image in images}
    below = _by_part(images, len(top))
    # If strays go to the pool, those beside two or more folders don't make one class of them all.
    is_a_class = "" in below and not (strays_to_pool and len(below) > 2)
    depth = max(floor, len(top) - is_a_class)
    return {image: plain(name) for name, some in _by_part(images, depth).items() if name for image in some}


def _with_normal_test(images: Sequence[File], labels: Labels) -> list[Group]:
    """anomalib's Folder keeps the normal images to test with in a folder such as `normal_test`."""
    names = set(labels.values())
    for normal in sorted(filter(is_normal, names))[:1]:
        for name in sorted(names):
            if sorted(words_of(name)) == sorted([*words_of(normal), "test"]):
                held = {image: normal for image, folder in labels.items() if folder == name}
                rest = {image: folder for image, folder in labels.items() if folder != name}
                others = [image for image in images if image not in held]
                return [Group("", None, others, rest), Group(name, "test", list(held), held)]
    return []


def _single_class(images: Sequence[File]) -> list[Notice]:
    top = common_folder(images)
    beside = [image for image in images if image.parts[:-1] == top]
    if not 0 < len(beside) < len(images):
        return []
    message = (
        f"{clean_name(top[-1])} was read as one class, with its sub-folders, because it holds "
        f"{beside[0].path}. If the sub-folders are the classes, move the images that lie beside them."
    )
    return [Notice("single_class", beside[0].path, message)]


def _not_classes(names: Collection[str], images: Sequence[File]) -> LayoutError:
    counts = Counter("/".join(image.parts[:-1]) or "." for image in images)
    seen = some_of([f"{folder[-150:]} ({count:,})" for folder, count in counts.items()], len(counts))
    return LayoutError(
        "unknown_layout",
        f"This layout isn't understood. The images lie in {seen}. A name such as {clean_name(min(names))!r} says how "
        "a data set is arranged, so it is not taken for a class. Put the images in a folder for each class, or add a "
        "labels.csv with the columns file_name and label, or annotations in the format of COCO, YOLO or VOC.",
    )
