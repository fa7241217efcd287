"""The JSON shape of one prediction, shared by the API and `fewsight classify --format jsonl`."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fewsight.errors import ImageError
from fewsight.results import Box, Effort, Metadata, Prediction, Region

Origin = Callable[[int], tuple[str | None, str, Box | None]]
"""Gives the id and the name of the support image at an index and, for an object, its box."""


class Score(BaseModel):
    label: str
    probability: float


class Evidence(BaseModel):
    id: str | None = Field(description="The support image's id in its episode.")
    name: str
    box: Box | None = Field(default=None, description="Of an object in that image.")
    similarity: float
    weight: float


class Failure(BaseModel):
    code: str
    message: str


class _Named(BaseModel):
    """What is said of an image, or of an object in one."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    decision: str | None = Field(
        default=None,
        description="What to act on: the label, or null if it is `unknown` or, under `max_error`, not `accepted`.",
    )
    label: str | None = Field(
        default=None,
        description="The nearest class, even when `unknown` is true. Null if no object was found.",
    )
    confidence: float | None = Field(
        default=None,
        description="The chance that `label` is right, allowing that the image may be of no class. "
        "At most 0.5 if `unknown`.",
    )
    scores: list[Score] | None = Field(default=None, description="The `top_k` classes, most probable first.")
    reliability: float | None = Field(
        default=None,
        description="τ: the global stage's top probability over its second. Null with one class.",
    )
    stage: Literal["global", "local"] | None = Field(default=None, description="`local` when τ < `tau0`.")
    effort: Effort | None = Field(
        default=None, description="Whether a glance at a smaller picture was enough."
    )
    encoders: list[str] | None = Field(default=None, description="The encoders that were asked.")
    unknown: bool | None = Field(default=None, description="Whether `familiarity` < `unknown_below`.")
    familiarity: float | None = Field(
        default=None, description="The estimated share of the classes' true members that look less familiar."
    )
    evidence: list[Evidence] | None = Field(
        default=None, description="Up to three support images of the chosen class, most like the query first."
    )
    accepted: bool | None = Field(
        default=None, description="With `max_error`: whether the promise covers it."
    )
    labels: list[str] | None = Field(
        default=None, description="With `coverage`: most probable first; perhaps none."
    )
    metadata: Metadata | None = Field(default=None, description="Its class's.")


class FoundObject(_Named):
    box: Box = Field(description="x0, y0, x1, y1, in fractions of the whole upright image.")
    score: float = Field(description="The chance that it is an object at all.")


class _OfAnImage(BaseModel):
    name: str  # so that it comes first


class Answer(_Named, _OfAnImage):
    """One image's prediction. An unreadable image has `name` and `error`, and null elsewhere."""

    model_config = ConfigDict(title="Prediction")

    objects: list[FoundObject] | None = Field(
        default=None,
        description="Where the task is `objects`: the surest first. The fields above are the first's.",
    )
    counts: dict[str, int] | None = Field(
        default=None, description="How many `objects` have each `decision`."
    )
    anomaly: float | None = Field(
        default=None,
        description="With `normal`: how far it departs from that class. About 5% of normal images pass 1.",
    )
    heatmap: list[list[float]] | None = Field(
        default=None,
        description="With `regions=true`: rows of numbers from 0 to 1, which cover the upright image.",
    )
    regions: list[Region] | None = Field(
        default=None, description="With `regions=true`: the strongest first."
    )
    id: str | None = Field(default=None, description="With `keep`: its id in the pool, if it was kept.")
    picture: str | None = Field(
        default=None, description="With `pictures=true`: a reduced copy, as a `data:` URL."
    )
    error: Failure | None = None

    @classmethod
    def of(cls, name: str, prediction: Prediction | ImageError, origin: Origin) -> Self:
        if isinstance(prediction, ImageError):
            return cls(name=name, error=Failure(code=prediction.code, message=prediction.message))
        objects = [
            FoundObject(box=each.box, score=each.score, **_named(each, origin))
            for each in prediction.objects or ()
        ]
        return cls(
            name=name,
            objects=None if prediction.objects is None else objects,
            counts=prediction.counts,
            anomaly=prediction.anomaly,
            heatmap=prediction.heatmap,
            regions=prediction.regions,
            **_named(prediction, origin),
        )


def _named(prediction: Prediction, origin: Origin) -> dict[str, Any]:
    evidence = []
    for item in prediction.evidence:
        id_, name, box = origin(item.index)
        evidence.append(Evidence(id=id_, name=name, box=box, similarity=item.similarity, weight=item.weight))
    scores = [Score(label=score.label, probability=score.probability) for score in prediction.scores]
    return {name: getattr(prediction, name) for name in _NAMED} | {"scores": scores, "evidence": evidence}


_NAMED = tuple(_Named.model_fields)
