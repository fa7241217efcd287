"""COCO's object detection format, to read and to write. Boxes are a corner and a size, in pixels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from fewsight.datasets.records import Mark, NoColumnError, Record, around, from_corner, quoted, size_of
from fewsight.results import Annotation, Box


class _Listed(BaseModel, coerce_numbers_to_str=True):
    id: str


class _Image(_Listed):
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(_Listed):
    name: str


class _Annotation(BaseModel, coerce_numbers_to_str=True):
    id: str | None = None
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: Any = None
    iscrowd: bool | None = False


class _Document(BaseModel):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation]


class _Polygons(BaseModel):
    segmentation: list[list[float]]


Listed = TypeVar("Listed", bound=_Listed)


def read(value: dict[str, Any]) -> Iterator[Record]:
    found = value.get("annotations") or []
    if isinstance(found, list) and not any(
        isinstance(each, dict) and (each.get("bbox") or each.get("segmentation")) for each in found
    ):
        raise NoColumnError("none of its annotations has a bbox")
    document = _Document.model_validate(value)
    images, categories = _by_id(document.images, "images"), _by_id(document.categories, "categories")
    marks: dict[str, list[Mark]] = {id_: [] for id_ in images}
    crowds = dict.fromkeys(images, 0)
    for at, each in enumerate(document.annotations):
        place = f"annotations[{at}]" if each.id is None else f"annotation {each.id[:40]}"
        if each.image_id not in images:
            raise ValueError(f"{place} has the image_id {quoted(each.image_id)}, which no image has")
        if each.category_id not in categories:
            raise ValueError(f"{place} has the category_id {quoted(each.category_id)}, which no category has")
        if each.iscrowd:
            crowds[each.image_id] += 1
        else:
            marks[each.image_id].append(Mark(categories[each.category_id].name, _corners(each, place), place))
    for id_, image in images.items():
        size = size_of(image.width, image.height)
        yield Record(image.file_name, marks=marks[id_], in_pixels=True, size=size, crowds=crowds[id_])


def _by_id(items: Sequence[Listed], name: str) -> dict[str, Listed]:
    found: dict[str, Listed] = {}
    for item in items:
        if found.setdefault(item.id, item) != item:
            raise ValueError(f"two {name} have the id {quoted(item.id)}")
    return found


def _corners(annotation: _Annotation, place: str) -> Box:
    if annotation.bbox and len(annotation.bbox) == 4:
        return from_corner(*annotation.bbox)
    if annotation.bbox or not (annotation.segmentation and isinstance(annotation.segmentation, list)):
        raise ValueError(f"{place} needs a bbox of x, y, width and height")
    return around(list(chain(*_Polygons(segmentation=annotation.segmentation).segmentation)))


class Frame(NamedTuple):
    file_name: str
    size: tuple[int, int]  # of that file, upright
    objects: Sequence[Annotation]


def coco_document(frames: Sequence[Frame], labels: Iterable[str] = ()) -> dict[str, Any]:
    """Ids count from 1: the images in their order, and the categories in that of `labels`, and then as they occur."""
    names = dict.fromkeys(chain(labels, (each.label for frame in frames for each in frame.objects)))
    categories = {name: id_ for id_, name in enumerate(names, 1)}
    images, annotations = [], list[dict[str, Any]]()
    for image_id, (file_name, (width, height), objects) in enumerate(frames, 1):
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for each in objects:
            bbox = coco_bbox(each.box, (width, height))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": categories[each.label],
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], 4),
                    "iscrowd": 0,
                }
            )
    return {
        "info": {},  # pycocotools wants one
        "images": images,
        "categories": [{"id": id_, "name": name} for name, id_ in categories.items()],
        "annotations": annotations,
    }


def coco_bbox(box: Box, size: tuple[int, int]) -> list[float]:
    (x0, y0, x1, y1), (width, height) = box, size
    return [round(each, 4) for each in (x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height)]
