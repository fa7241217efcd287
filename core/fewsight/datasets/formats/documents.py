"""Which format a file of labels or annotations is in, and so who reads it."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fewsight.datasets.formats import coco, createml, fiftyone, label_studio, labelme, tables
from fewsight.datasets.formats.cells import labelled
from fewsight.datasets.listing import File
from fewsight.datasets.records import NoColumnError, Record, at_line
from fewsight.datasets.text import JsonDocument, head

_OF_A_TOOL = re.compile(
    r'"(images|annotations?|completions|shapes|samples)"\s*:\s*\[|"bounding_box"|"(rectangle|polygon)labels"'
)


def is_of_a_tool(file: File) -> bool:
    """Whether it begins as an annotation tool's JSON does, whatever its name."""
    return file.suffix == ".json" and bool(_OF_A_TOOL.search(head(file)))


def read_records(file: File, *, tools_only: bool = False) -> Iterator[Record]:
    """Raises ValueError or csv.Error, with the cause."""
    if file.suffix == ".json":
        return _of_json(JsonDocument(file), tools_only)
    return tables.json_lines(file) if file.suffix == ".jsonl" else tables.csv_rows(file)


def _is_annotated(task: object) -> bool:
    """It then shows no objects if it lists none."""
    return isinstance(task, dict) and bool(task.get("annotation_id")) and isinstance(task.get("image"), str)


def _of_json(document: JsonDocument, tools_only: bool) -> Iterator[Record]:
    def each(rows: Iterable[tuple[Any, ...]], record: Callable[..., Record]) -> Iterator[Record]:
        for image, *rest in rows:
            with at_line(line := document.line_of_next(image)):
                yield record(image, *rest)._replace(line=line)

    match value := document.value:
        case {"images": [{"file_name": _}, *_]} | {"images": list(), "annotations": list()}:
            return coco.read(value)
        case {"shapes": list(), "imagePath": _}:
            return iter([labelme.read(value)])
        case {"samples": [{"filepath": _}, *_] as samples}:
            return fiftyone.read_samples(samples)
        case {"labels": dict(labels)}:
            classes = value["classes"] if isinstance(value.get("classes"), list) else []
            return each(labels.items(), lambda image, label: fiftyone.record(image, label, classes))
        case [{"data": dict()}, *_]:
            return each(
                label_studio.read(value),
                lambda image, label, marks: labelled(image, label)._replace(marks=marks),
            )
        case [{"annotations": list()} | {"annotation": list()}, *_]:
            return createml.read(value)
        case [{"annotation_id": _}, *_]:  # Label Studio's JSON-MIN
            records = tables.of_records(value, document.line_of_next)
            done = {each.get("image") for each in value if _is_annotated(each)}
            return (each._replace(marks=each.marks or ()) if each.image in done else each for each in records)
        case _ if tools_only:
            raise NoColumnError("it is in none of the formats that are read")
        case dict():
            return each(value.items(), labelled)
        case _:
            return tables.of_records(value if isinstance(value, list) else [value], document.line_of_next)
