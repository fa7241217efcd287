"""The JSON shape of one prediction, shared by the API and `fewsight classify --format jsonl`."""

from collections.abc import Callable
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fewsight.errors import ImageError
from fewsight.results import Effort, Metadata, Prediction, Region


class Score(BaseModel):
    label: str
    probability: float


class Evidence(BaseModel):
    id: str | None = Field(description="The support image's id in its episode.")
    name: str
    similarity: float
    weight: float


class Failure(BaseModel):
    code: str
    message: str


class Answer(BaseModel):
    """One image's prediction. An unreadable image has `name` and `error`, and null elsewhere."""

    model_config = ConfigDict(title="Prediction", json_schema_serialization_defaults_required=True)

    name: str
    decision: str | None = Field(
        default=None,
        description="What to act on: the label, or null if it is `unknown` or, under `max_error`, not `accepted`.",
    )
    label: str | None = Field(default=None, description="The nearest class, even when `unknown` is true.")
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
    accepted: bool | None = Field(
        default=None, description="With `max_error`: whether the promise covers it."
    )
    labels: list[str] | None = Field(
        default=None, description="With `coverage`: most probable first; perhaps none."
    )
    metadata: Metadata | None = Field(default=None, description="Its class's.")
    id: str | None = Field(default=None, description="With `keep`: its id in the pool, if it was kept.")
    picture: str | None = Field(
        default=None, description="With `pictures=true`: a reduced copy, as a `data:` URL."
    )
    error: Failure | None = None

    @classmethod
    def of(
        cls, name: str, prediction: Prediction | ImageError, support: Callable[[int], tuple[str | None, str]]
    ) -> Self:
        """`support` gives the id and the name of the support image at an index."""
        if isinstance(prediction, ImageError):
            return cls(name=name, error=Failure(code=prediction.code, message=prediction.message))
        evidence = []
        for item in prediction.evidence:
            id_, its_name = support(item.index)
            evidence.append(Evidence(id=id_, name=its_name, similarity=item.similarity, weight=item.weight))
        return cls(
            name=name,
            decision=prediction.decision,
            label=prediction.label,
            confidence=prediction.confidence,
            scores=[Score(label=score.label, probability=score.probability) for score in prediction.scores],
            reliability=prediction.reliability,
            stage=prediction.stage,
            effort=prediction.effort,
            encoders=prediction.encoders,
            unknown=prediction.unknown,
            familiarity=prediction.familiarity,
            evidence=evidence,
            anomaly=prediction.anomaly,
            heatmap=prediction.heatmap,
            regions=prediction.regions,
            accepted=prediction.accepted,
            labels=prediction.labels,
            metadata=prediction.metadata,
        )
