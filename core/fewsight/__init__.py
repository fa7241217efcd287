"""Few-shot image classification as a library.

    classifier = fewsight.Classifier.from_folder("pets")
    classifier.classify("photo.jpg").label

The names in `__all__` are the public interface. PyTorch is imported when `Classifier` is first used.
"""

from typing import TYPE_CHECKING

from fewsight.errors import FewsightError, ImageError
from fewsight.results import (
    ClassReport,
    Confusion,
    Evidence,
    Highlights,
    Notice,
    Prediction,
    Region,
    Report,
    Score,
    SupportImage,
)

if TYPE_CHECKING:
    from fewsight.library import Classifier
else:

    def __getattr__(name: str) -> type:
        if name != "Classifier":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fewsight.library import Classifier

        return Classifier


__all__ = [
    "ClassReport",
    "Classifier",
    "Confusion",
    "Evidence",
    "FewsightError",
    "Highlights",
    "ImageError",
    "Notice",
    "Prediction",
    "Region",
    "Report",
    "Score",
    "SupportImage",
]
