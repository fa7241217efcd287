"""Few-shot image classification as a library.

    classifier = fewsight.Classifier.from_folder("pets")
    classifier.classify("photo.jpg").decision

The names in `__all__` are the public interface. PyTorch is imported when `Classifier` is first used.
"""

from typing import TYPE_CHECKING

from fewsight.errors import FewsightError, ImageError
from fewsight.results import (
    Annotation,
    ClassReport,
    ClassScore,
    Confusion,
    Evaluation,
    Evidence,
    FoundObject,
    Highlights,
    Leak,
    Mistake,
    Notice,
    PoolImage,
    Prediction,
    Region,
    Report,
    Score,
    SupportImage,
    Threshold,
)

if TYPE_CHECKING:
    from fewsight.library import Classifier, Frame, embed, suggest
else:

    def __getattr__(name: str) -> object:
        if name not in ("Classifier", "Frame", "embed", "suggest"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fewsight import library

        return getattr(library, name)


__all__ = [
    "Annotation",
    "ClassReport",
    "ClassScore",
    "Classifier",
    "Confusion",
    "Evaluation",
    "Evidence",
    "FewsightError",
    "FoundObject",
    "Frame",
    "Highlights",
    "ImageError",
    "Leak",
    "Mistake",
    "Notice",
    "PoolImage",
    "Prediction",
    "Region",
    "Report",
    "Score",
    "SupportImage",
    "Threshold",
    "embed",
    "suggest",
]
