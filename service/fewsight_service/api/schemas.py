"""What requests may say and what responses hold. The descriptions go into the OpenAPI document."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fewsight.datasets.listing import EPISODE_NAME, MAX_NAME_LENGTH
from fewsight.episode.notices import notices as of_the_fit
from fewsight.results import Box, Detail, Method, Notice, Options
from fewsight_service.api.answers import Answer
from fewsight_service.episodes.edits import duplicates_across_classes
from fewsight_service.episodes.reader import LoadedEpisode
from fewsight_service.problems import BadImage
from fewsight_service.records import Header
from fewsight_service.settings import Limits

_DEFAULTS = Options()

Label = Annotated[
    str, Field(min_length=1, description="Text without control characters; trimmed, and put in NFC.")
]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=EPISODE_NAME)]
_NORMAL = "The class in which nothing is wrong. The others are then told apart by their regions too."
_DETAIL = "How finely an episode with `normal` looks: about 256 or 1,024 patches."
Seconds = Annotated[int, Field(ge=1, le=100 * 365 * 24 * 3600)]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


NoParameters = Annotated[Parameters, Query()]  # so that an unknown one is refused


class BodyParameters(Parameters):
    filename: str = Field("image", description="The name of a body that is one image.")
    zip_encoding: str | None = Field(None, description="The encoding of a zip's names, if it is not UTF-8.")


class SupportParameters(BodyParameters):
    label: Label | None = Field(None, description="One class for the whole body.")


class CreateParameters(SupportParameters):
    method: Method = "icrl"
    name: Name | None = None
    ttl_seconds: Seconds | None = Field(None, description="Delete the episode this long from now.")
    normal: Label | None = Field(None, description=_NORMAL)
    detail: Detail = Field("standard", description=_DETAIL)


class AddParameters(SupportParameters):
    replace: bool = Field(False, description="Replace the classes sent, instead of adding to them.")


class ClassParameters(Parameters):
    label: Label


class ListParameters(Parameters):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,15}$", description="The last page's `next_cursor`.")


class ClassifyParameters(BodyParameters):
    top_k: int = Field(_DEFAULTS.top_k, ge=1, le=1_000_000, description="How many `scores` to return.")
    tau0: float = Field(
        _DEFAULTS.tau0, ge=1, description="The local stage decides when τ is less. 1 turns it off."
    )
    unknown_below: float = Field(
        _DEFAULTS.unknown_below, ge=0, le=1, description="About the share of known images flagged as unknown."
    )
    transductive: bool = Field(False, description="Let the queries refine the prototypes. `icrl` only.")
    regions: bool = Field(False, description="Give each prediction a `heatmap` and `regions`.")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class EncodedImage(Body):
    label: Label | None = Field(None, description="For support images, unless `?label=` is given.")
    name: str | None = None
    data: str = Field(description="The file in base64, or a base64 `data:` URL.")


class EncodedImages(Body):
    images: list[EncodedImage] = Field(min_length=1, fail_fast=True)


class EpisodePatch(Body):
    """What is left out stays as it is."""

    name: Name | None = None
    method: Method = Field(default_factory=lambda: _DEFAULTS.method)  # so that the schema shows no default
    ttl_seconds: Seconds | None = Field(
        None, description="Counted from now. Null keeps the episode for good."
    )
    normal: Label | None = Field(None, description=f"{_NORMAL} Null clears it.")
    detail: Detail = Field(default_factory=lambda: Header.detail, description=_DETAIL)
    rename_classes: dict[str, Label] = Field({}, description="From old labels to new ones, all at once.")
    merge: bool = Field(False, description="Allow a rename onto a label that exists.")


class ImagePatch(Body):
    """One of the two, or both."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    label: Label = Field(default_factory=str)
    boxes: list[list[float]] = Field(
        default_factory=list,
        description="Where its defects are: [x0, y0, x1, y1], in fractions of its size. [] clears them.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give a label, boxes or both")
        return self


class SupportImage(BaseModel):
    id: str
    name: str
    significance: float = Field(description="AIRN's output, from 0 to 1.")
    weight: float = Field(description="Its share of the class's prototype.")
    suspect: bool = Field(description="It probably doesn't belong in the class.")
    boxes: tuple[Box, ...] = Field(description="The user's own marks of its defects.")


class EpisodeClass(BaseModel):
    label: str
    support: list[SupportImage]


class EpisodeSummary(BaseModel):
    id: str
    name: str | None
    method: Method
    normal: str | None
    detail: Detail
    version: int = Field(description="Grows with each change.")
    model: str = Field(description="The fingerprint of the checkpoint that answered.")
    created_at: datetime
    expires_at: datetime | None
    class_count: int
    image_count: int

    @classmethod
    def from_header(cls, id_: str, model: str, header: Header, **more: Any) -> Self:
        return cls(
            id=id_,
            name=header.name,
            method=header.method,
            normal=header.normal,
            detail=header.detail,
            version=header.version,
            model=model,
            created_at=_moment(header.created_at),
            expires_at=_moment(header.expires_at) if header.expires_at else None,
            class_count=header.class_count,
            image_count=header.image_count,
            **more,
        )


class Episode(EpisodeSummary):
    classes: list[EpisodeClass]
    warnings: list[Notice]

    @classmethod
    def of(cls, id_: str, model: str, episode: LoadedEpisode, notices: list[Notice]) -> Self:
        manifest, classes = episode.support.manifest, []
        warnings = notices + duplicates_across_classes(manifest)
        if state := episode.support.state:
            warnings += of_the_fit(state, lambda place: episode.support.images[place].name)
            rows = zip(
                state.significance.tolist(), state.weight.tolist(), state.suspect.tolist(), strict=True
            )
            for label, images in manifest.items():
                support = [
                    SupportImage(
                        id=image.id,
                        name=image.name,
                        significance=row[0],
                        weight=row[1],
                        suspect=row[2],
                        boxes=image.boxes,
                    )
                    for image, row in zip(images, rows, strict=False)
                ]
                classes.append(EpisodeClass(label=label, support=support))
        return cls.from_header(id_, model, episode.header, classes=classes, warnings=warnings)


class EpisodeList(BaseModel):
    episodes: list[EpisodeSummary] = Field(description="Newest first.")
    next_cursor: str | None


class Classification(BaseModel):
    episode_id: str
    version: int
    method: Method
    model: str
    predictions: list[Answer] = Field(description="One for each image, in the order sent.")


class ModelInfo(BaseModel):
    fingerprint: str
    backbone: str
    methods: list[Method]
    device: str
    encoder: str = Field(description="Which path runs the backbone, and why.")
    limits: Limits


class Status(BaseModel):
    status: str


class Problem(BaseModel):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, and meant for programs.")
    detail: str = Field(description="The cause, in words.")
    errors: list[BadImage] | None = Field(None, description="Each image that can't be read.")


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds // 1000, UTC)
