"""The keywords that calls take. They are the API's parameters, under the same names."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from fewsight_client.results import Detail, Method

Version = int | str | None


class EpisodeOptions(TypedDict, total=False):
    name: str | None
    method: Method
    normal: str | None
    detail: Detail
    ttl_seconds: int | None


class AnswerOptions(TypedDict, total=False):
    version: Version
    classes: Sequence[str | int] | None
    use_pool: bool
    tau0: float
    unknown_below: float
    max_error: float | None


class QueryOptions(AnswerOptions, total=False):
    top_k: int
    coverage: float | None
    keep: Literal["unsure", "all"] | None
    transductive: bool
    regions: bool
    pictures: bool
    effort: Literal["auto", "full"]
