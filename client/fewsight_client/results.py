"""What the server answers. Fields that a later server adds are passed over."""

from datetime import date, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Method = Literal["icrl", "ipn"]
Detail = Literal["standard", "high"]
Task = Literal["classify", "inspect", "objects"]
Role = Literal["support", "reject", "holdout", "pool"]
Box = tuple[float, float, float, float]
Metadata = dict[str, Any]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)


class Notice(Result):
    code: str
    name: str | None
    message: str


class BadImage(Result):
    index: int
    name: str
    code: str
    message: str


class Problem(Result):
    status: int
    code: str
    detail: str
    type: str = "about:blank"
    title: str = ""
    errors: list[BadImage] | None = None
    readings: dict[str, str] | None = None


class Score(Result):
    label: str
    probability: float


class Evidence(Result):
    id: str | None
    name: str
    box: Box | None = None
    similarity: float
    weight: float


class Region(Result):
    box: Box
    score: float


class Highlights(Result):
    heatmap: list[list[float]]
    regions: list[Region]


class Annotation(Result):
    label: str
    box: Box


class _Named(Result):
    decision: str | None
    label: str | None
    confidence: float
    scores: list[Score]
    reliability: float | None
    stage: str
    effort: str
    encoders: list[str] = []
    unknown: bool
    familiarity: float
    evidence: list[Evidence]
    accepted: bool | None
    labels: list[str] | None
    metadata: Metadata | None


class FoundObject(_Named):
    label: str
    box: Box
    score: float


class Prediction(_Named):
    name: str
    objects: list[FoundObject] | None = None
    counts: dict[str, int] | None = None
    anomaly: float | None
    heatmap: list[list[float]] | None
    regions: list[Region] | None
    id: str | None
    picture: str | None
    version: int | None = None  # the episode's, as it answered
    fingerprint: str | None = None  # the checkpoint's
    time: float | None = None  # of a video's frame, in seconds from its first


class OfflineAnswer(Result):
    """The fields of a `Prediction` that an exported model gives. Only a frame with no object has no label."""

    decision: str | None = None
    label: str | None = None
    confidence: float = 0.0
    scores: list[Score] = []
    unknown: bool = False
    familiarity: float = 0.0
    accepted: bool | None = None
    metadata: Metadata | None = None


class OfflineObject(OfflineAnswer):
    box: Box
    score: float


class OfflinePrediction(OfflineAnswer):
    name: str
    time: float | None = None
    anomaly: float | None = None
    heatmap: list[list[float]] | None = None
    objects: list[OfflineObject] | None = None
    counts: dict[str, int] | None = None


class OfflineInfo(Result):
    """What an exported model says of itself. One that the library saved has no episode or version."""

    labels: list[str]
    metadata: dict[str, Metadata]
    task: str
    method: Method
    unknown_below: float
    max_error: float | None = None
    episode: str | None = None
    version: int | None = None
    fingerprint: str


class Embedding(Result):
    name: str
    vector: list[float]
    model: str


class SupportImage(Result):
    id: str
    name: str
    digest: str
    significance: float
    weight: float
    suspect: bool
    boxes: list[Box]
    box: Box | None = None
    metadata: Metadata | None


class ListedSupportImage(SupportImage):
    label: str
    doubt: float
    more_like: str | None


class ListedImage(Result):
    id: str
    name: str
    digest: str | None
    label: str | None
    confidence: float | None
    metadata: Metadata | None
    objects: list[Annotation] | None = None


class Frame(Result):
    id: str
    name: str
    digest: str
    objects: list[Annotation]
    metadata: Metadata | None


class EpisodeClass(Result):
    label: str
    description: str | None = None
    metadata: Metadata | None
    support: list[SupportImage]


class EpisodeSummary(Result):
    id: str
    name: str | None
    method: Method
    normal: str | None
    task: Task = "classify"
    crop: Box | None = None
    detail: Detail
    normal_share: float | None
    unknown_below: float
    words: bool = False
    version: int
    undo_name: str | None = None
    model: str
    created_at: datetime
    expires_at: datetime | None
    class_count: int
    image_count: int
    reject_count: int
    holdout_count: int
    pool_count: int


class EpisodeInfo(EpisodeSummary):
    classes: list[EpisodeClass]
    frames: list[Frame] = []
    views: dict[str, float] = {}
    warnings: list[Notice]
    added: list[str] | None
    etag: str | None = None


class ClassReport(Result):
    label: str
    images: int
    accuracy: float | None


class Confusion(Result):
    label: str
    predicted: str
    count: int


class Report(Result):
    accuracy: float | None
    classes: list[ClassReport]
    confusions: list[Confusion]


class ClassScore(Result):
    label: str
    images: int
    precision: float | None
    recall: float | None
    unknown: int
    ap50: float | None = None
    counting_error: float | None = None


class Mistake(Result):
    id: str | None
    name: str
    label: str | None
    predicted: str | None
    confidence: float
    decision: str | None
    box: Box | None = None


class Threshold(Result):
    confidence: float
    accepted: float
    error: float


class Leak(Result):
    id: str | None
    name: str
    label: str
    repeats: str


class Evaluation(Result):
    version: int
    images: int
    accuracy: float | None
    interval: tuple[float, float] | None
    unknown: float | None
    classes: list[ClassScore]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    calibration_error: float | None
    thresholds: list[Threshold]
    leaks: list[Leak]
    missed: float | None
    false_alarms: float | None
    objects: int | None = None
    ap50: float | None = None
    mean_ap50: float | None = None
    counting_error: float | None = None
    accepted: float | None
    warnings: list[Notice]


class VersionSummary(Result):
    version: int
    created_at: datetime
    change: str
    class_count: int
    image_count: int
    tags: list[str]


class Tag(Result):
    tag: str
    version: int


class Day(Result):
    date: date
    queries: int
    labels: dict[str, int]
    unknown_share: float
    mean_confidence: float


class Activity(Result):
    days: list[Day]
    drift: bool


class Job(Result):
    id: str
    episode_id: str
    state: Literal["running", "succeeded", "failed", "cancelled"]
    done: int
    total: int
    result: EpisodeInfo | None
    file: str | None = None
    problem: Problem | None


class Upload(Result):
    name: str
    token: str
    total: int
    wanted: list[int]
    deciding: int


class ModelInfo(Result):
    fingerprint: str
    backbone: str
    methods: list[Method]
    has_words: bool
    device: str
    encoder: str
    limits: dict[str, int]
    tenant: str
