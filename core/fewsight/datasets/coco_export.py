"""An episode of objects as a COCO data set: a zip with a folder for each set, and the annotations in each."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

from PIL import Image

from fewsight.datasets.export import Exported, add_member, suffix_of
from fewsight.datasets.formats.coco import Frame, coco_document
from fewsight.datasets.listing import LayoutError
from fewsight.datasets.marks import objects_in
from fewsight.datasets.names import FileNames, stem
from fewsight.images.parts import WHOLE, into
from fewsight.results import Annotation, Role, TaskName

_FOLDERS: dict[Role, str] = {"support": "train", "holdout": "valid"}
_ANNOTATIONS = "_annotations.coco.json"


def check_has_objects(task: TaskName) -> None:
    if task != "objects":
        raise LayoutError("no_objects", f"COCO is a format for objects, and this task is {task}.")


def write_coco(file: BinaryIO, images: Iterable[Exported]) -> None:
    """The boxes are in the pixels of the pictures. A close-up is one object that fills its picture."""
    frames: dict[str, list[Frame]] = defaultdict(list)
    names: dict[str, FileNames] = defaultdict(FileNames)
    with zipfile.ZipFile(file, "w") as archive:
        for image in images:
            if not (folder := _FOLDERS.get(image.role)):
                continue
            name = names[folder].claim(stem(image.name)) + suffix_of(image.picture)
            add_member(archive, f"{folder}/{name}", image.picture)
            with Image.open(io.BytesIO(image.picture)) as picture:
                frames[folder].append(Frame(name, picture.size, _objects(image)))
        labels = sorted({each.label for some in frames.values() for frame in some for each in frame.objects})
        for folder, some in frames.items():
            add_member(archive, f"{folder}/{_ANNOTATIONS}", json.dumps(coco_document(some, labels)).encode())


def _objects(image: Exported) -> list[Annotation]:
    if (objects := objects_in(image.label, image)) is None:
        return [Annotation(image.label, WHOLE)]
    return [Annotation(each.label, into(each.box, image.crop)) for each in objects]
