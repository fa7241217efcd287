"""What a classifier is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fewsight.errors import FewsightError

Method = Literal["icrl", "ipn"]
Stage = Literal["global", "local"]
Effort = Literal["glance", "full"]
Role = Literal["support", "reject", "holdout", "pool"]
Detail = Literal["standard", "high"]
TaskName = Literal["classify", "inspect", "objects"]
ExportFormat = Literal["fewsight", "coco", "onnx"]
Box = tuple[float, float, float, float]
"""x0, y0, x1, y1, in fractions of the upright image's width and height."""

Metadata = dict[str, Any]
"""The user's own JSON object."""

PATCHES: dict[Detail, int] = {"standard": 256, "high": 1024}
NORMAL_SHARE = 0.9
"""The share of parts that an inspection expects to be good, unless its `normal_share` says otherwise."""
UNKNOWN_BELOW = 0.05
"""The familiarity under which an answer is unknown, unless the query or its episode says otherwise."""
MAX_OBJECTS = 300
"""That a frame may hold, unless the service is set otherwise."""


@dataclass(frozen=True, kw_only=True)
class Options:
    method: Method = "icrl"
    top_k: int = 5
    tau0: float = 1.5
    """The local stage decides when the reliability τ is under this; 1 turns it off."""
    unknown_below: float = UNKNOWN_BELOW
    transductive: bool = False
    """Let the queries refine the prototypes, so that each answer depends on the other queries."""
    regions: bool = False
    """Give each answer a heat map and its regions."""
    max_error: float | None = None
    """Accept only so many answers that, with 90% confidence, at most this share of them is wrong."""
    coverage: float | None = None
    """Give each answer a set of labels that holds the true one this often."""
    use_pool: bool = False
    """Let the unlabelled pool refine the prototypes."""
    classes: tuple[str, ...] | None = None
    """Only these compete."""
    effort: Literal["auto", "full"] = "auto"
    """`auto` stops looking once the answer is sure. `full` asks every encoder that the episode uses."""
    box: Box | None = None
    """The part of each image to look at."""
    min_score: float = 0.5
    """Objects that are less likely to be one are left out."""
    max_objects: int = MAX_OBJECTS

    def __post_init__(self) -> None:
        if self.method not in ("icrl", "ipn"):
            raise FewsightError(f"The method must be icrl or ipn, not {self.method!r}.")
        if self.effort not in ("auto", "full"):
            raise FewsightError(f"The effort must be auto or full, not {self.effort!r}.")
        if self.transductive and self.method != "icrl":
            raise FewsightError("Only the icrl method can be transductive.")
        if not (self.top_k >= 1 and self.tau0 >= 1 and 0 <= self.unknown_below <= 1):
            raise FewsightError("top_k and tau0 must be at least 1, and unknown_below from 0 to 1.")
        if not all(0 < share < 1 for share in (self.max_error, self.coverage) if share is not None):
            raise FewsightError("max_error and coverage must lie between 0 and 1.")
        if not 0 <= self.min_score <= 1:
            raise FewsightError("min_score must be from 0 to 1.")
        if self.classes is not None and not self.classes:
            raise FewsightError("`classes` must name at least one class.")
        if self.transductive and (self.promises or self.use_pool):
            raise FewsightError(
                "Transductive answers depend on each other, so they go with no promise, nor use_pool."
            )

    @property
    def deciding(self) -> "Options":
        """Only those that a holdout's outcomes depend on."""
        names = ("method", "tau0", "use_pool", "classes", "min_score", "max_objects")
        return Options(**{name: getattr(self, name) for name in names})

    @property
    def promises(self) -> bool:
        return self.max_error is not None or self.coverage is not None


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that didn't stop the work, but that the user should hear of."""

    code: str
    name: str | None
    message: str


@dataclass(frozen=True)
class Annotation:
    """An object in a frame, as a person has marked it."""

    label: str
    box: Box


@dataclass(frozen=True)
class SupportImage:
    """An image of a class or, where the task is `objects`, one object in the frame `name`."""

    label: str
    name: str
    path: str
    significance: float
    weight: float
    suspect: bool
    id: str | None = None
    """Its id in the episode, if it comes from an export."""
    boxes: tuple[Box, ...] = ()
    doubt: float = 0
    """The higher, the likelier misfiled. It only ranks."""
    more_like: str | None = None
    """The other class that it is most like."""
    metadata: Metadata | None = field(default=None, hash=False)
    box: Box | None = None
    """Of an object."""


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
    decision: str | None = field(init=False)
    """What to act on: the label, or None if the answer is unknown or, under `max_error`, not accepted."""
    label: str | None
    """The nearest class, whatever the decision. None only for a frame in which no object was found."""
    confidence: float
    """The chance that `label` is right, allowing that the image may be of no class. At most 0.5 if `unknown`."""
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
    accepted: bool | None = None
    """With `max_error`: whether the promise covers this answer."""
    labels: list[str] | None = None
    """With `coverage`: most probable first. It is empty if no class is likely enough."""
    metadata: Metadata | None = None
    """Its class's."""
    effort: Effort = "full"
    encoders: list[str] = field(default_factory=list)
    """The models that looked at the image, by name."""
    objects: "list[FoundObject] | None" = None
    """Where the task is `objects`: the surest first. The other fields are then those of the first."""
    counts: dict[str, int] | None = None
    """How many of `objects` have each class as their decision."""

    @property
    def parts(self) -> Sequence["Prediction"]:
        """Its objects if it is a frame's, and otherwise itself."""
        return [self] if self.objects is None else self.objects

    def __post_init__(self) -> None:
        object.__setattr__(self, "decision", None if self.unknown or self.accepted is False else self.label)


@dataclass(frozen=True, kw_only=True)
class FoundObject(Prediction):
    """An object in a frame, with the prediction for its crop."""

    label: str
    box: Box
    score: float
    """The chance that it is an object at all."""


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


@dataclass(frozen=True)
class PoolImage:
    """An unlabelled image, with what the classifier would say of it, if there is one yet."""

    id: str | None
    name: str
    label: str | None
    confidence: float | None
    metadata: Metadata | None = field(default=None, hash=False)


@dataclass(frozen=True)
class ClassScore:
    label: str
    images: int
    precision: float | None
    recall: float | None
    unknown: int
    """How many of its images came out unknown."""
    ap50: float | None = None
    """Of objects: COCO's average precision at an overlap of 0.5."""
    counting_error: float | None = None
    """Of objects: by how many a frame's count is wrong, on average."""


@dataclass(frozen=True)
class Mistake:
    id: str | None
    name: str
    label: str | None
    """None for an object that was found where none is marked."""
    predicted: str | None
    """The nearest class, which may be right if the answer was unknown. None for an object that wasn't found."""
    confidence: float
    decision: str | None
    """None if the answer was unknown."""
    box: Box | None = None
    """Of an object."""


@dataclass(frozen=True)
class Threshold:
    """Of the answers that aren't unknown and are at least this confident: their share, and their error."""

    confidence: float
    accepted: float
    error: float


@dataclass(frozen=True)
class Leak:
    """A holdout image that repeats the image `repeats`, from which the episode learned."""

    id: str | None
    name: str
    label: str
    repeats: str


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How a classifier fares on its holdout.

    An image is right if its label is the nearest class, which for the normal class must not be unknown. An image of a
    class that the classifier lacks is right if it is unknown.
    """

    images: int
    accuracy: float | None
    interval: tuple[float, float] | None
    """Exact (Clopper-Pearson), at 95%."""
    unknown: float | None
    """The share of the known classes' images that came out unknown."""
    classes: list[ClassScore]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    """Every image that isn't right, the most confident first."""
    calibration_error: float | None
    thresholds: list[Threshold]
    leaks: list[Leak]
    missed: float | None = None
    """With a normal class: the share of defects that pass as normal. Of objects: the share that aren't found."""
    false_alarms: float | None = None
    """With a normal class: the share of normal images that don't. Of objects found: the share that aren't marked."""
    objects: int | None = None
    """How many are marked in a holdout of frames. `accuracy` is then of those and of the false finds."""
    ap50: float | None = None
    """COCO's average precision at an overlap of 0.5, for any object, whatever its label."""
    mean_ap50: float | None = None
    """The mean of the classes' own."""
    counting_error: float | None = None
    """By how many a frame's `counts` are wrong, summed over the classes, on average."""
    warnings: list[Notice]
