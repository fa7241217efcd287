"""Which class and which set each image of a data set is in: by its folders, its splits, or a label file."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fewsight.datasets.label_files import NAMES, GivenLabels, NoLabelsError, Parts, read_labels
from fewsight.datasets.listing import File, LayoutError, clean_label, clean_name
from fewsight.results import Notice, Role

_HELD_OUT = {"val", "valid", "validation", "test"}
_TEACHABLE_MACHINE = "-!-"  # stands between the class and a number, in the names within a project
_MOST_NAMED = 5


class Layout(NamedTuple):
    places: dict[Parts, tuple[Role, str | None]]  # each image's role and label
    label_files: list[File]
    warnings: list[Notice]


def lay_out(
    images: Sequence[File],
    others: Sequence[File],
    max_length: int,
    given: GivenLabels | None = None,
    *,
    strays_to_pool: bool = False,
) -> Layout:
    """Images that a split or a label file leaves without a label go to the pool."""
    layout, top = Layout({}, [], []), common_folder(images)
    tables = [file for file in others if file.parts[-1].lower() in NAMES]
    splits = _splits(images, [given.file] if given else tables, len(top))
    of_the_given = _read(given.file, images, layout, max_length, given.root) if given else None
    if given:
        layout.label_files.extend(file for file in others if file.parts[-1] == given.file.parts[-1])
    for name, members in splits.items():
        role: Role = "holdout" if name.lower() in _HELD_OUT else "support"
        labels = _by_folder(members, len(top) + 1 if name else 0)
        if of_a_file := of_the_given or _by_file(members, images, tables, labels, layout, max_length):
            labels = of_a_file
        elif strays_to_pool:
            labels = _without_strays(members, labels)
        elif labels or role == "support":
            _check_folders(members, labels, layout)
        for image in members:
            label = clean_label(labels[image.parts], max_length) if image.parts in labels else None
            layout.places[image.parts] = role if label else "pool", label

    if len(splits) > 1:
        held = ", ".join(name for name in splits if name.lower() != "train")
        layout.warnings.append(Notice("splits", None, f"train is the support; {held} is held out."))
    if pooled := [image.path for image in images if layout.places[image.parts][0] == "pool"]:
        layout.warnings.append(
            Notice("unlabelled_images", None, f"With no label, so in the pool: {_some(pooled)}.")
        )
    return layout


def common_folder(files: Sequence[File]) -> Parts:
    first, last = min(file.parts[:-1] for file in files), max(file.parts[:-1] for file in files)
    return first[: next((at for at, part in enumerate(first) if part != last[at]), len(first))]


def _splits(images: Sequence[File], tables: Sequence[File], depth: int) -> dict[str, Sequence[File]]:
    """Folders are splits if all have such names, and `train` has classes of its own. Otherwise they are classes."""
    folders: dict[str, list[File]] = defaultdict(list)
    for image in images:
        folders[image.parts[depth]].append(image)
    train = [image for name in folders if name.lower() == "train" for image in folders[name]]
    if not train or not {name.lower() for name in folders} <= {"train", *_HELD_OUT}:
        return {"": images}
    has_classes = _above(train, tables) or all(len(image.parts) > depth + 2 for image in train)
    return dict(folders) if has_classes else {"": images}


def _above(images: Sequence[File], tables: Sequence[File]) -> list[File]:
    top = common_folder(images)
    return [file for file in tables if file.parts[:-1] == top[: len(file.parts) - 1]]


def _by_folder(images: Sequence[File], floor: int) -> dict[Parts, str]:
    """The classes are below the wrappers: sole folders that hold no image. None lies above `floor`."""
    if all(_TEACHABLE_MACHINE in image.parts[-1] for image in images) and not any(
        image.parts[1:] for image in images
    ):
        return {image.parts: image.parts[-1].rpartition(_TEACHABLE_MACHINE)[0] for image in images}
    top = common_folder(images)
    depth = max(floor, len(top) - any(image.parts[:-1] == top for image in images))
    return {image.parts: image.parts[depth] for image in images if len(image.parts) > depth + 1}


def _by_file(
    images: Sequence[File],
    everyone: Sequence[File],
    tables: Sequence[File],
    by_folder: dict[Parts, str],
    layout: Layout,
    max_length: int,
) -> dict[Parts, str]:
    """Class folders win over a label file, since they are what people rearrange."""
    if not (found := _above(images, tables)):
        return {}
    if len(set(by_folder.values())) > 1 and len(by_folder) == len(images):
        for file in found:
            message = (
                f"{file.path} was passed over: the folders are the classes. It is for one folder of images."
            )
            _note(layout, file, Notice("label_file_ignored", file.path, message))
        return {}
    *rivals, file = sorted(found, key=lambda file: len(file.parts))
    if rivals and len(rivals[-1].parts) == len(file.parts):
        raise LayoutError(
            "bad_label_file", f"Both {rivals[-1].path} and {file.path} could hold the labels. Keep one."
        )
    below = [image for image in everyone if image.parts[: len(file.parts) - 1] == file.parts[:-1]]
    try:
        return _read(file, below, layout, max_length)
    except NoLabelsError as error:
        if not file.parts[-1].lower().startswith("metadata") or len(by_folder) < len(images):
            raise
        _note(layout, file, Notice("label_file_ignored", file.path, error.message))  # captions, perhaps
        return {}


def _read(
    file: File, images: Sequence[File], layout: Layout, max_length: int, root: Parts | None = None
) -> dict[Parts, str]:
    labels, unmatched = read_labels(file, images, max_length, root)
    message = f"In {file.path}, no image matches: {_some(unmatched)}."
    _note(layout, file, *[Notice("unmatched_rows", file.path, message)] * bool(unmatched))
    return labels


def _without_strays(images: Sequence[File], labels: dict[Parts, str]) -> dict[Parts, str]:
    """Images that lie beside two or more folders don't make one class of them all."""
    depth = len(common_folder(images))
    below = {image.parts: image.parts[depth] for image in images if len(image.parts) > depth + 1}
    return below if len(set(below.values())) > 1 else labels


def _note(layout: Layout, file: File, *warnings: Notice) -> None:
    if file not in layout.label_files:
        layout.label_files.append(file)
        layout.warnings.extend(warnings)


def _check_folders(images: Sequence[File], labels: dict[Parts, str], layout: Layout) -> None:
    if loose := next((image for image in images if image.parts not in labels), None):
        raise outside_any_class(loose)
    top = common_folder(images)
    beside = [image for image in images if image.parts[:-1] == top]
    if 0 < len(beside) < len(images):
        message = (
            f"{clean_name(top[-1])} was read as one class, with its sub-folders, because it holds "
            f"{beside[0].path}. If the sub-folders are the classes, move the images that lie beside them."
        )
        layout.warnings.append(Notice("single_class", beside[0].path, message))


def outside_any_class(image: File) -> LayoutError:
    message = f"{image.path} is outside any class. Put each image in a folder named after its class."
    return LayoutError("image_outside_class", message)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(clean_name(name[:200]) for name in names[:_MOST_NAMED]) + more
