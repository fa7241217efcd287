"""What requests may say. The descriptions go into the OpenAPI document."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fewsight.datasets.listing import (
    EPISODE_NAME,
    MAX_NAME_LENGTH,
    LayoutError,
    clean_box,
    clean_boxes,
    clean_label,
    clean_metadata,
)
from fewsight.datasets.marks import check_object_count
from fewsight.datasets.words import MAX_DESCRIPTION_LENGTH
from fewsight.results import (
    NORMAL_SHARE,
    UNKNOWN_BELOW,
    Annotation,
    Detail,
    ExportFormat,
    Metadata,
    Method,
    Options,
    Role,
)
from fewsight_service.records import Header
from fewsight_service.settings import NAME_PATTERN, Limits

_DEFAULTS = Options()

Label = Annotated[
    str, Field(min_length=1, description="Text without control characters; trimmed, and put in NFC.")
]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=EPISODE_NAME)]
_NORMAL = "The class in which nothing is wrong. The others are then told apart by their regions too."
_DETAIL = "How finely an episode with `normal` looks: about 256 or 1,024 patches."
_NORMAL_SHARE = f"With `normal`: the share of parts that are expected to be good. By default {NORMAL_SHARE}."
_UNKNOWN_BELOW = "About the share of known images that are flagged as unknown."
_OWN_UNKNOWN_BELOW = f"{_UNKNOWN_BELOW} By default {UNKNOWN_BELOW}. A query's own wins."
_WORDS = "A class without a description is described by its label."
_DESCRIPTION = f"What the class looks like, in at most {MAX_DESCRIPTION_LENGTH} characters. Null clears it."
_DESCRIPTIONS = (
    f"Each label's description, of at most {MAX_DESCRIPTION_LENGTH} characters, or null for none. "
    "A new label makes a class with no images; without a description, that needs `words`."
)
_METADATA = "Your own JSON object, of at most 4 KB."
_LABELLED = "If false, every image goes to the pool."
_STRAYS = "Take an image outside any class as unlabelled."
_ROOT = "The folder's own path, with which the rows of `labels` may begin."
_BOXES = (
    "Where its defects are or, without `normal`, the objects of its class: [x0, y0, x1, y1], in fractions of its "
    "size. [] clears them."
)
_OBJECTS = (
    "Everything of interest in the frame, which then has no label of its own. [] says that there is nothing."
)
_CROP = "The only part of every image to look at, for a fixed camera. It is cut from the original."
BoxText = Annotated[str, Field(pattern=r"^[0-9.eE+ -]{1,30}(,[0-9.eE+ -]{1,30}){3}$", examples=["0,0,0.5,1"])]
Corners = Annotated[list[float], Field(min_length=4, max_length=4)]
Id = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
TAG_PATTERN = r"^[A-Za-z][A-Za-z0-9._-]{0,63}$"
VERSION_PATTERN = r"^([0-9]{1,15}|[A-Za-z][A-Za-z0-9._-]{0,63})$"
VersionName = Annotated[str, Field(pattern=VERSION_PATTERN)]
Share = Annotated[float, Field(gt=0, lt=1)]
Familiarity = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[int, Field(ge=1, le=100 * 365 * 24 * 3600)]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


NoParameters = Annotated[Parameters, Query()]  # so that an unknown one is refused


class VersionParameters(Parameters):
    version: VersionName | None = Field(
        None, description="A kept version's number, or a tag. By default the latest."
    )


AtVersion = Annotated[VersionParameters, Query()]


class ExportParameters(VersionParameters):
    format: ExportFormat = Field(
        "fewsight", description="`onnx` gives a model, and `coco` an episode of objects as a COCO data set."
    )
    max_error: Share | None = Field(
        None, description="For a model: with 90% confidence, at most this share of its decisions is wrong."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_error is not None and self.format != "onnx":
            raise ValueError("max_error is only for format=onnx")
        return self


class BodyParameters(Parameters):
    filename: str = Field("image", description="The name of a body that is one image.")
    zip_encoding: str | None = Field(None, description="The encoding of a zip's names, if it is not UTF-8.")


class UploadParameters(BodyParameters):
    upload: Id | None = Field(None, description="The name of a staged upload, in place of a body.")
    skip_unreadable: bool = Field(False, description="Leave unreadable images out, each with a warning.")


class SupportParameters(UploadParameters):
    label: Label | None = Field(None, description="One class for the whole body.")
    strays_to_pool: bool = Field(False, description=_STRAYS)


class LayoutParameters(Parameters):
    labelled: bool = Field(True, description=_LABELLED)
    strays_to_pool: bool = Field(False, description=_STRAYS)


class CreateParameters(SupportParameters):
    empty: bool = Field(False, description="Create it with no images. A body may give `descriptions`.")
    method: Method = "icrl"
    name: Name | None = None
    ttl_seconds: Seconds | None = Field(None, description="Delete the episode this long from now.")
    normal: Label | None = Field(None, description=_NORMAL)
    detail: Detail = Field("standard", description=_DETAIL)
    normal_share: Share | None = Field(None, description=_NORMAL_SHARE)
    unknown_below: Familiarity | None = Field(None, description=_OWN_UNKNOWN_BELOW)
    words: bool = Field(False, description=_WORDS)
    crop: BoxText | None = Field(None, description=f"{_CROP} x0,y0,x1,y1, in fractions.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.empty and self.upload:
            raise ValueError("an empty episode takes no upload")
        return self


class AddParameters(SupportParameters):
    replace: bool = Field(False, description="Replace the classes sent, instead of adding to them.")


class LabelParameters(Parameters):
    label: Label


class ClassParameters(LabelParameters):
    retire: bool = Field(False, description="Keep its images as rejects.")


class ListParameters(Parameters):
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,15}$", description="The last page's `next_cursor`.")

    @property
    def span(self) -> slice:
        """For a list whose cursor is a place in it."""
        start = int(self.cursor or 0)
        return slice(start, start + self.limit)


class SupportListParameters(ListParameters, VersionParameters):
    label: Label | None = Field(None, description="Only this class.")
    order: Literal["given", "doubt"] = Field(
        "given", description="`doubt` puts the likeliest misfiled first."
    )


class AnswerParameters(VersionParameters):
    classes: list[Label] = Field([], description="Only these compete. Repeat it for each.")
    use_pool: bool = Field(False, description="Let the unlabelled pool refine the classes.")
    tau0: float = Field(
        _DEFAULTS.tau0, ge=1, description="The local stage decides when τ is less. 1 turns it off."
    )
    unknown_below: Familiarity | None = Field(None, description=f"{_UNKNOWN_BELOW} By default the episode's.")
    max_error: Share | None = Field(
        None, description="With 90% confidence, at most this share of `accepted` answers is wrong."
    )
    min_score: float = Field(
        _DEFAULTS.min_score, ge=0, le=1, description="Leaves out the objects whose `score` is lower."
    )


class ClassifyParameters(BodyParameters, AnswerParameters):
    box: BoxText | None = Field(
        None,
        description="Only this part of each image: x0,y0,x1,y1, in fractions. By default the episode's `crop`.",
    )
    top_k: int = Field(_DEFAULTS.top_k, ge=1, le=1_000_000, description="How many `scores` to return.")
    effort: Literal["auto", "full"] = Field("auto", description="`full` never answers at a glance.")
    pictures: bool = Field(False, description="Give each prediction a `picture`: the image as it was read.")
    coverage: Share | None = Field(None, description="How often `labels` holds the true label.")
    activity: bool = Field(
        True, description="False leaves these queries out of `activity`, `drift` and the answers' metrics."
    )
    keep: Literal["unsure", "all"] | None = Field(None, description="Put those queries into the pool.")
    transductive: bool = Field(False, description="Let the queries refine the prototypes. `icrl` only.")
    regions: bool = Field(False, description="Give each prediction a `heatmap` and `regions`.")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class MarkedObject(Body):
    label: Label
    box: Corners = Field(description="x0, y0, x1, y1, in fractions of the upright image's width and height.")


def annotations(
    name: str, given: Sequence[MarkedObject] | None, limits: Limits
) -> tuple[Annotation, ...] | None:
    """The objects of the frame with that name, as they are stored."""
    if given is None:
        return None
    check_object_count(name, given, limits.max_objects)
    try:
        return tuple(
            Annotation(clean_label(each.label, limits.max_label_length), clean_box(each.box))
            for each in given
        )
    except LayoutError as error:
        raise LayoutError(error.code, f"{name[-200:]}: {error.message}") from None


class EncodedImage(Body):
    label: Label | None = Field(None, description="For support images, unless `?label=` is given.")
    name: str | None = None
    metadata: Metadata | None = Field(None, description=_METADATA)
    objects: list[MarkedObject] | None = Field(None, fail_fast=True, description=_OBJECTS)
    data: str = Field(description="The file in base64, or a base64 `data:` URL.")


class EncodedImages(Body):
    images: list[EncodedImage] = Field(min_length=1, fail_fast=True)


class NewEpisode(Body):
    """At least one of these. Beside `upload` or `empty`, only `descriptions`."""

    images: list[EncodedImage] = Field([], fail_fast=True)
    descriptions: dict[str, str | None] = Field({}, description=_DESCRIPTIONS)


class EpisodePatch(Body):
    """What is left out stays as it is."""

    name: Name | None = None
    method: Method = Field(default_factory=lambda: _DEFAULTS.method)  # so that the schema shows no default
    ttl_seconds: Seconds | None = Field(
        None, description="Counted from now. Null keeps the episode for good."
    )
    normal: Label | None = Field(None, description=f"{_NORMAL} Null clears it.")
    detail: Detail = Field(default_factory=lambda: Header.detail, description=_DETAIL)
    normal_share: Share | None = Field(None, description=f"{_NORMAL_SHARE} Null clears it.")
    unknown_below: Familiarity | None = Field(None, description=f"{_OWN_UNKNOWN_BELOW} Null clears it.")
    words: bool = Field(default_factory=bool, description=_WORDS)
    crop: Corners | None = Field(None, description=f"{_CROP} So it can change only while there is no image.")
    rename_classes: dict[str, Label] = Field({}, description="From old labels to new ones, all at once.")
    merge: bool = Field(False, description="Allow a rename onto a label that exists.")
    descriptions: dict[str, str | None] = Field({}, description=f"{_DESCRIPTIONS} Renames come first.")


class Marks(Body):
    boxes: list[list[float]] = Field(default_factory=list, description=_BOXES)
    objects: list[MarkedObject] | None = Field(
        None, fail_fast=True, description=f"{_OBJECTS} Null, with a `label`, makes it an image of that class."
    )
    metadata: Metadata | None = Field(None, description=f"{_METADATA} Null clears it.")

    def marks(self, image_id: str, limits: Limits) -> dict[str, object]:
        """Those that were given, as they are stored."""
        cleaned = {
            "boxes": clean_boxes(self.boxes),
            "objects": annotations(image_id, self.objects, limits),
            "metadata": clean_metadata(self.metadata),
        }
        return {name: value for name, value in cleaned.items() if name in self.model_fields_set}


class ImagePatch(Marks):
    """At least one of these."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    label: Label = Field(default_factory=str)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give a label, boxes, objects or metadata")
        return self


class ClassPatch(Body):
    """At least one of these. What is left out stays as it is."""

    model_config = ConfigDict(json_schema_extra={"minProperties": 1})

    description: str | None = Field(None, description=_DESCRIPTION)
    metadata: Metadata | None = Field(None, description=f"{_METADATA} Null clears it.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give a description or metadata")
        return self


class FileList(Body):
    paths: list[str] = Field(
        min_length=1, fail_fast=True, description="Of every file, with / between folders."
    )
    picked: bool = Field(
        False,
        description="A path with no folder was chosen by itself. Zips are then listed, and not refused.",
    )
    texts: dict[str, str] = Field({}, description="The label files among them, by path, each in base64.")
    labels: str | None = Field(None, description="One of `texts`, to read the labels from wherever it lies.")
    root: str = Field("", description=_ROOT)
    labelled: bool = Field(True, description=_LABELLED)
    strays_to_pool: bool = Field(False, description=_STRAYS)


class UploadFile(Body):
    path: str = Field(min_length=1, description="With / between folders.")
    digest: str | None = Field(
        None,
        pattern="^[0-9a-f]{64}$",
        description="Its SHA-256. An image that `episode` holds needn't be sent.",
    )
    label: Label | None = Field(None, description="Only where `source` is `images`.")
    metadata: Metadata | None = Field(None, description=f"{_METADATA} Only where `source` is `images`.")
    objects: list[MarkedObject] | None = Field(
        None, fail_fast=True, description=f"{_OBJECTS} Only where `source` is `images`."
    )


class UploadList(Body):
    files: list[UploadFile] = Field(min_length=1, fail_fast=True)
    source: Literal["folder", "picked", "images"] = Field(
        "folder",
        description="`folder`: every file of a data set. `picked`: the same, but a path with no folder was chosen "
        "by itself, and is never passed over. `images`: each file is one image.",
    )
    labels: str | None = Field(
        None, description="One of the paths, to read the labels from wherever it lies."
    )
    root: str = Field("", description=_ROOT)
    zip_encoding: str | None = Field(None, description="The encoding of a zip's names, if it is not UTF-8.")
    episode: Id | None = Field(
        None, description="The episode that it is for. Deleting that discards the upload."
    )
    crop: Corners | None = Field(
        None, description="The `crop` that the episode is about to get. By default its own."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source != "images" and any(
            file.label or file.metadata or file.objects is not None for file in self.files
        ):
            raise ValueError("a file takes a label, objects or metadata only where the source is `images`")
        if self.labels is not None and (
            self.source == "images" or all(f.path != self.labels for f in self.files)
        ):
            raise ValueError("`labels` must be one of the paths of a folder")
        return self


class Place(Body):
    role: Role
    label: Label | None = None


class ImageMove(Marks):
    id: str
    was: Place | None = Field(None, description="Where you last saw it. 412 if it has been moved since.")
    label: Label | None = Field(
        None, description="Needed unless it has one, or goes to the pool or the rejects."
    )
    role: Role = Field(
        "support",
        description="An image that is given only `boxes`, `objects` or `metadata` stays where it is. "
        "But `objects` take one from the pool or the rejects into the support.",
    )

    @property
    def stays(self) -> bool:
        given = self.model_fields_set
        return not (self.label or "role" in given) and bool(given & Marks.model_fields.keys())


class ImageMoves(Body):
    images: list[ImageMove] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({image.id for image in self.images}) < len(self.images):
            raise ValueError("an id is given twice")
        return self


class TagTarget(Body):
    version: Annotated[int, Field(ge=1, lt=10**15)] | VersionName = Field(
        description="A number, or another tag."
    )
