"""Which class and which set each image of a data set is in: by its folders, its splits, or a label file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fewsight.datasets.label_files import NAMES, GivenLabels, NoLabelsError, read_labels
from fewsight.datasets.listing import (
    Entry,
    File,
    LayoutError,
    Listing,
    Parts,
    clean_label,
    clean_name,
    some_of,
)
from fewsight.datasets.structure import above, common_folder, outside_any_class
from fewsight.results import Notice, Role

_HELD_OUT = {"val", "valid", "validation", "test"}
_TEACHABLE_MACHINE = "-!-"  # stands between the class and a number, in the names within a project

Labels = dict[File, str]


def lay_out(
    images: Sequence[File],
    texts: Sequence[File],
    max_length: int,
    given: GivenLabels | None = None,
    *,
    strays_to_pool: bool = False,
) -> tuple[Listing, set[File]]:
    """Also gives the label files that were heeded. What they or a split leave unlabelled goes to the pool."""
    tables = _Tables([file for file in texts if file.parts[-1].lower() in NAMES], images, max_length)
    depth, warnings = len(common_folder(images)), tables.warnings
    splits = _splits(images, [given.file] if given else tables.files, depth)
    of_the_given = tables.read(given.file, images, given.root) if given else None
    placed: dict[File, tuple[Role, Entry]] = {}
    for name, members in splits.items():
        role: Role = "holdout" if name in _HELD_OUT else "support"
        labels = _by_folder(members, depth + 1 if name else 0)
        if of_a_file := of_the_given or tables.labels_for(members, labels):
            labels = of_a_file
        elif strays_to_pool:
            labels = _without_strays(members, labels)
        elif labels or role == "support":
            warnings += _check_folders(members, labels)
        for image in members:
            label = clean_label(labels[image], max_length) if image in labels else None
            placed[image] = role if label else "pool", image.as_entry(label)

    if held := [name for name in splits if name in _HELD_OUT]:
        warnings.append(Notice("splits", None, f"train is the support; {', '.join(held)} is held out."))
    listing = Listing.of((placed[image] for image in images), warnings)
    if pool := listing.others.get("pool"):
        message = f"With no label, so in the pool: {some_of([each.path for each in pool], len(pool))}."
        listing.warnings.append(Notice("unlabelled_images", None, message))
    return listing, set(tables.heeded)


@dataclass
class _Tables:
    """A data set's label files. Each is read at most once, however many splits it serves."""

    files: Sequence[File]
    images: Sequence[File]
    max_length: int
    heeded: dict[File, Labels] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)

    def labels_for(self, images: Sequence[File], by_folder: Labels) -> Labels:
        """From the nearest file above them. Class folders win over it, since they are what people rearrange."""
        if not (found := above(images, self.files)):
            return {}
        *rivals, file = sorted(found, key=lambda file: len(file.parts))
        if len(set(by_folder.values())) > 1 and len(by_folder) == len(images):
            cause = "was passed over: the folders are the classes. It is for one folder of images."
            return self._ignore(file, f"{file.path} {cause}")
        if rivals and len(rivals[-1].parts) == len(file.parts):
            raise LayoutError(
                "bad_label_file", f"Both {rivals[-1].path} and {file.path} could hold the labels. Keep one."
            )
        below = [image for image in self.images if image.parts[: len(file.parts) - 1] == file.parts[:-1]]
        try:
            return self.heeded.get(file) or self.read(file, below)
        except NoLabelsError as error:
            if not file.parts[-1].lower().startswith("metadata") or len(by_folder) < len(images):
                raise
            return self._ignore(file, error.message)  # captions, perhaps

    def read(self, file: File, images: Sequence[File], root: Parts | None = None) -> Labels:
        self.heeded[file], warnings = read_labels(file, images, self.max_length, root)
        self.warnings += warnings
        return self.heeded[file]

    def _ignore(self, file: File, message: str) -> Labels:
        if file not in self.heeded:
            self.heeded[file] = {}
            self.warnings.append(Notice("label_file_ignored", file.path, message))
        return {}


def _splits(images: Sequence[File], tables: Sequence[File], depth: int) -> dict[str, Sequence[File]]:
    """Folders are splits if all have such names, and `train` has classes of its own. Otherwise they are classes."""
    folders: dict[str, list[File]] = defaultdict(list)
    for image in images:
        folders[image.parts[depth].lower()].append(image)
    if "train" not in folders or not folders.keys() <= {"train", *_HELD_OUT}:
        return {"": images}
    train = folders["train"]
    has_classes = above(train, tables) or all(len(image.parts) > depth + 2 for image in train)
    return dict(folders) if has_classes else {"": images}


def _by_folder(images: Sequence[File], floor: int) -> Labels:
    """The classes are below the wrappers: sole folders that hold no image. None lies above `floor`."""
    top = common_folder(images)
    if all(image.parts[:-1] == top and _TEACHABLE_MACHINE in image.parts[-1] for image in images):
        return {image: image.parts[-1].rpartition(_TEACHABLE_MACHINE)[0] for image in images}
    depth = max(floor, len(top) - any(image.parts[:-1] == top for image in images))
    return {image: image.parts[depth] for image in images if len(image.parts) > depth + 1}


def _without_strays(images: Sequence[File], labels: Labels) -> Labels:
    """Images that lie beside two or more folders don't make one class of them all."""
    depth = len(common_folder(images))
    below = {image: image.parts[depth] for image in images if len(image.parts) > depth + 1}
    return below if len(set(below.values())) > 1 else labels


def _check_folders(images: Sequence[File], labels: Labels) -> list[Notice]:
    if loose := next((image for image in images if image not in labels), None):
        raise outside_any_class(loose)
    top = common_folder(images)
    beside = [image for image in images if image.parts[:-1] == top]
    if not 0 < len(beside) < len(images):
        return []
    message = (
        f"{clean_name(top[-1])} was read as one class, with its sub-folders, because it holds "
        f"{beside[0].path}. If the sub-folders are the classes, move the images that lie beside them."
    )
    return [Notice("single_class", beside[0].path, message)]
