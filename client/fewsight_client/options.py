"""The keywords that calls take. They are the API's parameters, under the same names."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from fewsight_client.results import Annotation, Box, Detail, Metadata, Method, Role

Version = int | str | None
Objects = Iterable[Mapping[str, Any] | Annotation]
"""Each is `{"label": "nut", "box": [x0, y0, x1, y1]}`."""


class EpisodeOptions(TypedDict, total=False):
    name: str | None
    method: Method
    normal: str | None
    detail: Detail
    normal_share: float | None
    unknown_below: float | None
    words: bool
    crop: Sequence[float] | None
    descriptions: Mapping[Any, str | None]
    ttl_seconds: int | None


def by_label(descriptions: Mapping[Any, str | None]) -> dict[str, str | None]:
    """As JSON takes them. A label that is a number becomes its text, as an image's does."""
    return {str(label): text for label, text in descriptions.items()}


def in_a_query(box: Sequence[float] | None) -> str | None:
    return None if box is None else ",".join(repr(float(side)) for side in box)


def in_json(objects: Objects | None) -> list[dict[str, Any]] | None:
    """numpy's numbers are no JSON, and a label that is a number becomes its text."""
    if objects is None:
        return None
    given = (each.model_dump() if isinstance(each, Annotation) else each for each in objects)
    return [{"label": str(each["label"]), "box": list(map(float, each["box"]))} for each in given]


class UploadOptions(TypedDict, total=False):
    labels: str | os.PathLike[str] | None
    zip_encoding: str | None
    skip_unreadable: bool
    strays_to_pool: bool
    progress: Callable[[int, int], None] | None


class CreateOptions(EpisodeOptions, UploadOptions):
    pass


class ImageChange(TypedDict, total=False):
    label: str | None
    role: Role
    boxes: Sequence[Box]
    objects: Objects | None
    metadata: Metadata | None


class AnswerOptions(TypedDict, total=False):
    version: Version
    classes: Sequence[str | int] | None
    use_pool: bool
    tau0: float
    unknown_below: float | None
    max_error: float | None
    min_score: float


class QueryOptions(AnswerOptions, total=False):
    top_k: int
    coverage: float | None
    keep: Literal["unsure", "all"] | None
    transductive: bool
    regions: bool
    pictures: bool
    activity: bool
    effort: Literal["auto", "full"]
    box: Sequence[float] | None
