"""The keywords that the library's calls share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from fewsight.datasets.sources import Images
from fewsight.model.sets import Progress
from fewsight.results import Detail, Metadata, Method


class FitKeywords(TypedDict, total=False):
    checkpoint: str | Path
    device: str
    skip_unreadable: bool
    progress: Progress | None
    normal: str | int | None
    detail: Detail | None
    normal_share: float | None
    unknown_below: float | None
    words: bool | None
    crop: Sequence[float] | None
    descriptions: Mapping[Any, str | None] | None
    boxes: Mapping[str, Sequence[Sequence[float]]] | None
    metadata: Mapping[Any, Metadata] | None
    rejects: Images | None
    holdout: Images | None
    pool: Images | None


class QueryKeywords(TypedDict, total=False):
    method: Method
    top_k: int
    tau0: float
    unknown_below: float | None
    transductive: bool
    regions: bool
    max_error: float | None
    coverage: float | None
    use_pool: bool
    effort: Literal["auto", "full"]
    classes: Iterable[str | int] | None
    box: Sequence[float] | None
    min_score: float
