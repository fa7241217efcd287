"""What a classifier is asked, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from fewsight.errors import FewsightError

Method = Literal["icrl", "ipn"]
Stage = Literal["global", "local"]
Detail = Literal["standard", "high"]
Box = tuple[float, float, float, float]
"""x0, y0, x1, y1, in fractions of the upright image's width and height."""

PATCHES: dict[Detail, int] = {"standard": 256, "high": 1024}


@dataclass(frozen=True, kw_only=True)
class Options:
    method: Method = "icrl"
    top_k: int = 5
    tau0: float = 1.5
    """The local stage decides when the reliability τ is under this; 1 turns it off."""
    unknown_below: float = 0.05
    transductive: bool = False
    """Let the queries refine the prototypes, so that each answer depends on the other queries."""
    regions: bool = False
    """Give each answer a heat map and its regions."""

    def __post_init__(self) -> None:
        if self.method not in ("icrl", "ipn"):
            raise FewsightError(f"The method must be icrl or ipn, not {self.method!r}.")
        if self.transductive and self.method != "icrl":
            raise FewsightError("Only the icrl method can be transductive.")
        if not (self.top_k >= 1 and self.tau0 >= 1 and 0 <= self.unknown_below <= 1):
            raise FewsightError("top_k and tau0 must be at least 1, and unknown_below from 0 to 1.")


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that didn't stop the work, but that the user should hear of."""

    code: str
    name: str | None
    message: str


@dataclass(frozen=True)
class SupportImage:
    label: str
    name: str
    path: str
    significance: float
    weight: float
    suspect: bool
    id: str | None = None
    """Its id in the episode, if it comes from an export."""
    boxes: tuple[Box, ...] = ()


@dataclass(frozen=True)
class Score:
    label: str
    probability: float


@dataclass(frozen=True)
class Evidence:
    """A support image that the query resembles. `index` is its place in the support."""

    index: int
    similarity: float
    weight: float


@dataclass(frozen=True)
class Region:
    box: Box
    score: float


@dataclass(frozen=True)
class Highlights:
    """Where in an image to look."""

    heatmap: list[list[float]]
    """Rows of numbers from 0 to 1, which cover the upright image."""
    regions: list[Region]
    """Strongest first."""


@dataclass(frozen=True, kw_only=True)
class Prediction:
    label: str
    confidence: float
    scores: list[Score]
    reliability: float | None
    stage: Stage
    unknown: bool
    familiarity: float
    evidence: list[Evidence]
    anomaly: float | None = None
    """With a normal class: how far the image departs from it. About 5% of new normal images pass 1."""
    heatmap: list[list[float]] | None = None
    regions: list[Region] | None = None


@dataclass(frozen=True)
class ClassReport:
    label: str
    images: int
    accuracy: float | None


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Report:
    """Leave-one-out: each support image classified by the others. A class of one image has no accuracy."""

    accuracy: float | None
    classes: list[ClassReport]
    confusions: list[Confusion]
