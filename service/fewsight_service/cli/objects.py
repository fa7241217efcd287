"""The answers for frames: one row an object, or COCO's results."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewsight.datasets.listing import Entry
from fewsight.errors import FewsightError
from fewsight_service.cli.output import box_text, csv_line, start, table_line, warn, width

if TYPE_CHECKING:
    from fewsight.images.overlay import Captioned
    from fewsight_service.api.answers import FoundObject
    from fewsight_service.cli.queries import Line

_COLUMNS = ("decision", "label", "confidence", "unknown", "familiarity", "score")
_CORNERS = ("x0", "y0", "x1", "y1")


def begin(
    format: str, classes: Sequence[str], extras: list[str], origin: list[str]
) -> Callable[["Line"], str]:
    """Prints the header, and gives what makes a frame's lines. A frame without objects has one, which is empty."""
    start(format, ("name", *_COLUMNS, *extras, *_CORNERS, "error", *origin))
    if format == "csv":
        return partial(_csv, (*_COLUMNS, *extras), origin)
    header = ("decision", "label", "confidence", "score", "box", "name")
    widths = (width(["decision", *classes]), width(["label", *classes]), 10, 6, len(box_text([0] * 4)))
    print(table_line(header, widths))
    return partial(_table, widths)


def _table(widths: tuple[int, ...], answer: "Line") -> str:
    rows: list[tuple[str, ...]] = [
        (
            each.decision or "-",
            str(each.label),
            f"{each.confidence:.1%}",
            f"{each.score:.1%}",
            box_text(each.box),
            answer.place,
        )
        for each in answer.objects or ()
    ]
    nothing = (*"-----", f"{answer.place}: {answer.error.message if answer.error else 'no objects'}")
    return "\n".join(table_line(row, widths) for row in rows or [nothing])


def _csv(columns: Sequence[str], origin: list[str], answer: "Line") -> str:
    def cell(found: "FoundObject", column: str) -> Any:
        return json.dumps(found.labels, ensure_ascii=False) if column == "labels" else getattr(found, column)

    rows: list[list[Any]] = [
        [*(cell(each, column) for column in columns), *each.box] for each in answer.objects or ()
    ]
    error, nothing = answer.error.message if answer.error else None, [None] * (len(columns) + len(_CORNERS))
    return "\n".join(csv_line((answer.name, *row, error, *answer.cells(origin))) for row in rows or [nothing])


def captioned(answer: "Line") -> list["Captioned"]:
    from fewsight.images.overlay import Captioned

    return [
        Captioned(each.box, each.decision or f"{each.label}?", bool(each.decision))
        for each in answer.objects or ()
    ]


class CocoResults:
    """They take the ids of a COCO file of the same frames, so that pycocotools can score them against that.

    Without one, the frames count from 1 in the order given, and the classes in the order of their labels.
    """

    def __init__(self, annotations: Path | None, classes: Sequence[str], entries: Sequence[Entry]) -> None:
        from fewsight.images import Decoder

        self._decoder, self._results = Decoder(), list[dict[str, Any]]()
        self._categories: dict[str, Any] = {label: number for number, label in enumerate(sorted(classes), 1)}
        self._images: dict[str, Any] = {entry.path: number for number, entry in enumerate(entries, 1)}
        if annotations:
            self._categories, self._images = _ids_in(annotations, entries)
            if lacking := sorted(set(classes) - self._categories.keys()):
                warn(f"{annotations} has no category {', '.join(lacking)}, so those objects are left out.")

    def add(self, entry: Entry, answer: "Line") -> None:
        from fewsight.datasets.formats.coco import coco_bbox

        if answer.error:
            warn(f"{answer.name}: {answer.error.message}")
            return
        shape = self._decoder.shape(entry.read())
        self._results += [
            {
                "image_id": self._images[entry.path],
                "category_id": self._categories[each.label],
                "bbox": coco_bbox(each.box, (shape.width, shape.height)),
                "score": each.score * (each.confidence or 0),
                "file_name": answer.name,
                "label": each.label,
            }
            for each in answer.objects or ()
            if each.label in self._categories
        ]

    def print(self) -> None:
        start("json", ())
        print(json.dumps(self._results, ensure_ascii=False))


def coco_file_in(folders: Sequence[Path]) -> Path | None:
    """Find the one COCO file that lies among the queries, if there is one."""
    found = [file for folder in folders if folder.is_dir() for file in folder.glob("*.json")]
    found = [file for file in found if b'"categories"' in file.read_bytes()]
    return found[0] if len(found) == 1 else None


def _ids_in(path: Path, entries: Sequence[Entry]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the ids of its categories by label, and of these images by path."""
    from fewsight.datasets.paths import Endings, parts_of, plain

    try:
        document = json.loads(path.read_bytes())
        categories = {plain(str(each["name"])): each["id"] for each in document["categories"]}
        listed = [(parts_of(each["file_name"]), each["id"]) for each in document["images"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FewsightError(f"{path} is not a COCO file with `images` and `categories`.") from None
    known, images = Endings(listed), {}
    for entry in entries:
        parts = parts_of(entry.path)
        ends = (known.find(parts[-length:]) for length in range(1, len(parts) + 1))
        if not (ids := next((ids for ids in ends if len(ids) == 1), None)):
            raise FewsightError(f"{path} doesn't list {entry.path}, or lists several images of that name.")
        images[entry.path] = ids[0]
    return categories, images
