"""The keywords that calls take. They are the API's parameters, under the same names."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from fewsight_client.results import Box, Detail, Metadata, Method, Role

Version = int | str | None


class EpisodeOptions(TypedDict, total=False):
    name: str | None
    method: Method
    normal: str | None
    detail: Detail
    normal_share: float | None
    unknown_below: float | None
    words: bool
    descriptions: Mapping[Any, str | None]
    ttl_seconds: int | None


def by_label(descriptions: Mapping[Any, str | None]) -> dict[str, str | None]:
    """As JSON takes them. A label that is a number becomes its text, as an image's does."""
    return {str(label): text for label, text in descriptions.items()}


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
    metadata: Metadata | None


class AnswerOptions(TypedDict, total=False):
    version: Version
    classes: Sequence[str | int] | None
    use_pool: bool
    tau0: float
    unknown_below: float | None
    max_error: float | None


class QueryOptions(AnswerOptions, total=False):
    top_k: int
    coverage: float | None
    keep: Literal["unsure", "all"] | None
    transductive: bool
    regions: bool
    pictures: bool
    effort: Literal["auto", "full"]
