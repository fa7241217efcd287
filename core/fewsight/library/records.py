"""Answers as flat rows, for a table."""

from typing import Any

from fewsight.errors import ImageError
from fewsight.results import Prediction

_COLUMNS = (
    "decision",
    "label",
    "confidence",
    "unknown",
    "familiarity",
    "anomaly",
    "accepted",
    "labels",
    "metadata",
)


def records(name: str, answer: Prediction | ImageError, *, of_objects: bool) -> list[dict[str, Any]]:
    """Give an image's row or, for a frame, one for each object. A frame without any has an empty row."""
    columns = (*_COLUMNS, "box", "score") if of_objects else _COLUMNS
    if isinstance(answer, ImageError) or answer.objects == []:
        error = answer.message if isinstance(answer, ImageError) else None
        return [{"name": name, **dict.fromkeys(columns), "error": error}]
    return [
        {"name": name, **{column: getattr(each, column) for column in columns}, "error": None}
        for each in answer.parts
    ]
