"""Annotations that come as one file for each image, as VOC's and YOLO's do, and the lists of their splits."""

from collections.abc import Iterator, Sequence

from fewsight.datasets.formats import voc, yolo
from fewsight.datasets.label_files import Said, reading
from fewsight.datasets.listing import File, LayoutError, Parts, some_of
from fewsight.datasets.matching import Namesakes, Paths
from fewsight.datasets.names import stem
from fewsight.datasets.paths import parts_of
from fewsight.datasets.records import Record
from fewsight.datasets.structure import ROLE_OF, holds_labels, split_of
from fewsight.datasets.text import Lines
from fewsight.results import Notice


def read_voc(images: Sequence[File], texts: Sequence[File], said: Said) -> None:
    """A file goes by its own name first: the one within it is often stale."""
    if not (files := list(filter(voc.is_voc, texts))):
        return
    namesakes, recognised = Namesakes(images), set(files)
    folders = {file.parts[:-1] for file in files}
    # One that is empty or damaged is named, and doesn't just leave its image without objects.
    files += [
        file
        for file in texts
        if file.suffix == ".xml"
        and file not in recognised
        and file.parts[:-1] in folders
        and namesakes.of(file.parts, [file.stem])
    ]
    found = []
    for file in files:
        with reading(file):
            record = voc.read(file)
            named = [stem(name) for name in parts_of(record.image)[-1:]] or [file.stem]
            its = namesakes.of(file.parts, [file.stem]) or namesakes.of(file.parts, named)
            found.append((file, its))
            _add(said, file, its, record)
    _check_found(found)


def read_yolo(images: Sequence[File], texts: Sequence[File], said: Said, *, has_classes: bool) -> None:
    """In class folders, rows of numbers are YOLO's only in a folder of labels, or if a file names their classes."""
    namers = [file for file in texts if yolo.names_classes(file)]
    stems = {each.stem for each in images}
    files = [
        file for file in texts if file.suffix == ".txt" and (file.stem in stems or not _is_of_the_set(file))
    ]
    if has_classes and not namers:
        files = [file for file in files if any(map(holds_labels, file.parts[-2:-1]))]
    if not any(map(yolo.is_yolo, files)):
        return
    namesakes, classes, found = Namesakes(images), _classes(namers, said), []
    for file in files:
        if (its := namesakes.of(file.parts, [file.stem])) or yolo.is_yolo(file):
            found.append((file, its))
            with reading(file):
                _add(said, file, its, yolo.read(file, classes))
    _check_found(found)
    if not classes.file:
        message = "No data.yaml or classes.txt names the classes, so they go by their numbers."
        said.warnings.append(Notice("unnamed_classes", None, message))
    elif classes.file.suffix in yolo.SETTINGS_SUFFIXES:
        _add_backgrounds(images, classes.file, said)
    folders = {
        tuple(part for part in parts_of(path) if part != ".."): split for path, split in classes.folders
    }
    for image, (file, record) in said.records.items():
        ends = (image.parts[at:-1] for at in range(len(image.parts) - 1))
        said.records[image] = file, record._replace(split=next(filter(None, map(folders.get, ends)), None))


def read_split_lists(images: Sequence[File], texts: Sequence[File], said: Said) -> None:
    """VOC's `ImageSets/Main/val.txt`, or Darknet's `valid.txt`. An image that `train` lists too is not held out."""
    lists = [
        file for file in texts if file.suffix == ".txt" and file not in said.used and split_of(file.stem)
    ]
    said.used.update(lists)
    lists = [file for file in lists if file.parts[-2:-1] == ("Main",)] or lists
    paths = Paths(images if lists else (), 0)
    for file in sorted(lists, key=lambda file: ROLE_OF[split_of(file.stem)] == "support"):
        split = split_of(file.stem)
        for image in _listed(file, paths) if file.stem != "trainval" else ():
            if image in said.records:
                source, record = said.records[image]
                said.records[image] = source, record._replace(split=split)


def _listed(file: File, paths: Paths) -> Iterator[File]:
    with reading(file):
        for line in Lines(file).records():
            if len(found := paths.named_by(line) or paths.named_by(f"/{line}")) == 1:
                yield from paths.images[found[0]]


def _is_of_the_set(file: File) -> bool:
    return bool(yolo.NAME_FILES.fullmatch(file.parts[-1]) or split_of(file.stem))


def _add(said: Said, file: File, images: Sequence[File], record: Record) -> None:
    if len(images) > 1:
        raise ValueError(
            f"it fits {some_of([each.path for each in images], len(images))}. Keep one, or rename"
        )
    said.used.add(file)
    for image in images:
        said.add(image, file, record)


def _check_found(found: Sequence[tuple[File, Sequence[File]]]) -> None:
    if orphans := [file.path for file, images in found if not images]:
        raise LayoutError(
            "bad_label_file", f"These annotate images that are missing: {some_of(orphans, len(orphans))}."
        )


def _classes(files: Sequence[File], said: Said) -> yolo.Classes:
    """A `data.yaml` comes before a plain list. Files of one kind must agree."""
    found = []
    for file in [file for file in files if file.suffix in yolo.SETTINGS_SUFFIXES] or files:
        with reading(file):
            found.append(yolo.read_classes(file))
            if found[-1].names != found[0].names and found[0].file:
                raise ValueError(f"it names other classes than {found[0].file.path} does. Keep one")
    said.used.update(files)
    return found[0] if found else yolo.Classes()


def _add_backgrounds(images: Sequence[File], settings: File, said: Said) -> None:
    """To Ultralytics, an image without a label file shows nothing. A folder with no such file is unlabelled."""
    folders: set[Parts] = {image.parts[:-1] for image in said.records}
    if bare := [image for image in images if image.parts[:-1] in folders and image not in said.records]:
        said.records.update(dict.fromkeys(bare, (settings, Record("", marks=()))))
        paths = some_of([image.path for image in bare], len(bare))
        message = f"With no label file, so read as frames with no objects, as YOLO does: {paths}."
        said.warnings.append(Notice("empty_frames", None, message))
