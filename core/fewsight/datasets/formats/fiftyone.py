"""FiftyOne's `labels.json` and `samples.json`. Boxes are a corner and a size, in fractions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter

from fewsight.datasets.formats.cells import labelled
from fewsight.datasets.records import Mark, Record, from_corner, quoted
from fewsight.datasets.structure import split_among

_KINDS = {"Classification": None, "Classifications": "classifications", "Detections": "detections"}


class _Detection(BaseModel):
    label: int | str
    bounding_box: tuple[float, float, float, float]


class _Sample(BaseModel, extra="allow"):
    filepath: str
    tags: list[str] = []


_DETECTIONS, _SAMPLES = TypeAdapter(list[_Detection]), TypeAdapter(list[_Sample])


def record(image: str, value: object, classes: Sequence[object] = ()) -> Record:
    """Of a label, a class's number, an object that holds either, or a list of those or of detections."""

    def name(label: Any) -> object:
        label = label.get("label") if isinstance(label, dict) else label
        if classes and isinstance(label, str) and label.isdecimal() and label not in classes:
            label = int(label)
        if not (classes and isinstance(label, int)) or label == -1:
            return label
        if not 0 <= label < len(classes):
            raise ValueError(f"{quoted(image)} has the class {label}, and `classes` lists {len(classes):,}")
        return classes[label]

    if not isinstance(value, list):
        return labelled(image, name(value))
    if all(isinstance(each, dict) and "bounding_box" in each for each in value):
        found = _DETECTIONS.validate_python(value)
        return Record(
            image, marks=[Mark(str(name(each.label)), from_corner(*each.bounding_box)) for each in found]
        )
    return labelled(image, list(map(name, value)))


def read_samples(value: object) -> Iterator[Record]:
    """The labels are in the field `ground_truth`, or in the only one that holds any."""
    samples = _SAMPLES.validate_python(value)
    fields = {name for sample in samples for name in _label_fields(sample)}
    if len(fields := fields & {"ground_truth"} or fields) > 1:
        raise ValueError(f"any of {sorted(fields)[:12]} could hold the labels. Name one ground_truth")
    for sample in samples:
        labels = next((each for name, each in _label_fields(sample).items() if name in fields), None)
        if labels and (listed := _KINDS[labels["_cls"]]):
            labels = labels.get(listed, [])
        yield record(sample.filepath, labels)._replace(split=split_among(sample.tags))


def _label_fields(sample: _Sample) -> Mapping[str, Any]:
    return {
        name: value
        for name, value in (sample.model_extra or {}).items()
        if isinstance(value, dict) and str(value.get("_cls")) in _KINDS
    }
