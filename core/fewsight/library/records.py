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


def record(name: str, answer: Prediction | ImageError) -> dict[str, Any]:
    if isinstance(answer, ImageError):
        return {"name": name, **dict.fromkeys(_COLUMNS), "error": answer.message}
    return {"name": name, **{column: getattr(answer, column) for column in _COLUMNS}, "error": None}
