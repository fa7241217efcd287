"""What responses hold. The descriptions go into the OpenAPI document."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from fewsight.datasets.listing import Entry, Listing, metadata_of
from fewsight.datasets.words import words_unavailable
from fewsight.episode.notices import notices as of_the_fit
from fewsight.results import (
    NORMAL_SHARE,
    UNKNOWN_BELOW,
    Annotation,
    Box,
    Detail,
    Evaluation,
    Metadata,
    Method,
    Notice,
    Role,
    TaskName,
)
from fewsight_service.api.answers import Answer, Failure
from fewsight_service.episodes.loading.reader import LoadedEpisode
from fewsight_service.episodes.planning.edits import duplicates_across_classes
from fewsight_service.problems import BadImage
from fewsight_service.records import ROLES, UNLABELLED, Header, JobState, Version, Versions
from fewsight_service.settings import Limits


class SupportImage(BaseModel):
    """An image of a class or, where the task is `objects`, one object, under its frame's `id` and `name`."""

    id: str
    name: str
    digest: str = Field(description="The SHA-256 of the file that was sent.")
    significance: float = Field(description="AIRN's output, from 0 to 1.")
    weight: float = Field(description="Its share of the class's prototype.")
    suspect: bool = Field(description="It probably doesn't belong in the class.")
    boxes: tuple[Box, ...] = Field(description="The user's own marks of its defects.")
    box: Box | None = Field(description="Of an object.")
    metadata: Metadata | None


class ListedSupportImage(SupportImage):
    label: str
    doubt: float = Field(description="The higher, the likelier misfiled. It only ranks.")
    more_like: str | None = Field(description="The other class that it is most like.")

    @classmethod
    def of(cls, episode: LoadedEpisode) -> list[Self]:
        if not (state := episode.support.fitted):
            return []
        measures = (each.tolist() for each in (state.significance, state.weight, state.suspect, state.doubt))
        support = episode.support
        origins = map(support.origin, range(len(support.images)))
        rows = zip(support.images, origins, support.labels, state.more_like(), *measures, strict=True)
        return [
            cls(
                id=id_,
                name=name,
                digest=image.digest,
                label=label,
                boxes=image.boxes,
                box=box,
                metadata=metadata_of(image.metadata),
                more_like=rival,
                significance=significance,
                weight=weight,
                suspect=suspect,
                doubt=doubt,
            )
            for image, (id_, name, box), label, rival, significance, weight, suspect, doubt in rows
        ]


class ListedImage(BaseModel):
    id: str
    name: str
    digest: str | None = Field(None, description="The SHA-256 of the file that was sent. Null in the pool.")
    label: str | None = Field(
        description="In the pool, the current guess. Of a reject, the class that it was in."
    )
    confidence: float | None = Field(None, description="Of the guess.")
    metadata: Metadata | None = None
    objects: tuple[Annotation, ...] | None = Field(None, description="Of a frame, which has no label.")


class Page(BaseModel):
    next_cursor: str | None


class SupportPage(Page):
    images: list[ListedSupportImage]


class ImagePage(Page):
    images: list[ListedImage]


class EpisodeClass(BaseModel):
    label: str
    description: str | None = Field(description="What it looks like, in your words.")
    metadata: Metadata | None
    support: list[SupportImage] = Field(description="Empty for a class that has only words.")


class Frame(BaseModel):
    id: str
    name: str
    digest: str = Field(description="The SHA-256 of the file that was sent.")
    objects: tuple[Annotation, ...]
    metadata: Metadata | None


class EpisodeSummary(BaseModel):
    id: str
    name: str | None
    method: Method
    normal: str | None
    task: TaskName = Field(description="As follows from its support and its options.")
    crop: Box | None = Field(description="The only part of every image that it looks at.")
    detail: Detail
    normal_share: float | None = Field(description="With `normal`: the share of parts expected to be good.")
    unknown_below: float = Field(description="What its queries and evaluations use, unless they give one.")
    words: bool = Field(description="Whether a class without a description is described by its label.")
    version: int = Field(description="Grows with each change of the classes, the rejects or the options.")
    undo_name: str | None = Field(description="The `Undo-Name` of the change that can be undone now.")
    model: str = Field(description="The fingerprint of the checkpoint that answered.")
    created_at: datetime
    expires_at: datetime | None
    class_count: int
    image_count: int
    reject_count: int
    holdout_count: int
    pool_count: int

    @classmethod
    def from_header(cls, id_: str, model: str, header: Header, **more: Any) -> Self:
        return cls(
            id=id_,
            name=header.name,
            method=header.method,
            normal=header.normal,
            task=header.task().name,
            crop=header.crop,
            detail=header.detail,
            normal_share=header.normal_share or (NORMAL_SHARE if header.normal else None),
            unknown_below=UNKNOWN_BELOW if header.unknown_below is None else header.unknown_below,
            words=header.words,
            version=header.version,
            undo_name=header.undo_name,
            model=model,
            created_at=_moment(header.created_at),
            expires_at=_moment(header.expires_at) if header.expires_at else None,
            class_count=header.class_count,
            image_count=header.image_count,
            reject_count=header.reject_count,
            holdout_count=header.holdout_count,
            pool_count=header.pool_count,
            **more,
        )


class Episode(EpisodeSummary):
    classes: list[EpisodeClass]
    frames: list[Frame] = Field(description="The support's images that have `objects`, and so no label.")
    views: dict[str, float] = Field(
        description="Each kind of evidence, with its share of the decision. Empty if it can't classify."
    )
    warnings: list[Notice]

    added: list[str] | None = Field(None, description="After an upload: its images' ids, in the order sent.")

    @classmethod
    def of(
        cls, id_: str, model: str, episode: LoadedEpisode, notices: list[Notice], added: list[str] | None
    ) -> Self:
        warnings, classes = notices + duplicates_across_classes(episode.manifest), defaultdict(list)
        if state := episode.support.state:
            warnings += of_the_fit(state, lambda place: episode.support.images[place].name)
        if episode.support.has_unread_words:
            refusal = words_unavailable()
            warnings.append(Notice(refusal.code, None, refusal.message))
        for image in ListedSupportImage.of(episode):
            classes[image.label].append(image)
        snapshot = episode.support.snapshot
        groups = [
            EpisodeClass(
                label=label,
                description=description or None,
                metadata=metadata_of(snapshot.metadata.get(label, "")),
                support=classes[label],
            )
            for label, description in snapshot.classes.items()
        ]
        frames = [
            Frame(
                id=each.id,
                name=each.name,
                digest=each.digest,
                objects=each.objects or (),
                metadata=metadata_of(each.metadata),
            )
            for each in episode.manifest.get(UNLABELLED, ())
        ]
        views = state.views if state else {}
        return cls.from_header(
            id_,
            model,
            episode.header,
            classes=groups,
            frames=frames,
            views=views,
            warnings=warnings,
            added=added,
        )


class EpisodeList(BaseModel):
    episodes: list[EpisodeSummary] = Field(description="Newest first.")
    next_cursor: str | None


class Classification(BaseModel):
    episode_id: str
    version: int
    method: Method
    model: str
    predictions: list[Answer] = Field(description="One for each image, in the order sent.")
    warnings: list[Notice] = Field(description="Why a promise can't be made, or why queries weren't kept.")


@dataclass(frozen=True, kw_only=True)
class VersionEvaluation(Evaluation):
    """How one version fares on today's holdout. An image of a class that it lacks is right if it is unknown."""

    version: int
    accepted: float | None
    """With `max_error`: the share of the holdout that the promise accepts."""


class VersionSummary(BaseModel):
    version: int
    created_at: datetime
    change: str
    class_count: int
    image_count: int
    tags: list[str]


class VersionList(BaseModel):
    versions: list[VersionSummary] = Field(description="Newest first.")

    @classmethod
    def of(cls, versions: Versions) -> Self:
        def summary(version: Version) -> VersionSummary:
            header, tags = (
                version.header,
                sorted(tag for tag, number in versions.numbers.items() if number == version.header.version),
            )
            return VersionSummary(
                version=header.version,
                created_at=_moment(version.created_at),
                change=version.change,
                class_count=header.class_count,
                image_count=header.image_count,
                tags=tags,
            )

        return cls(versions=list(map(summary, reversed(versions.kept))))


class Tag(BaseModel):
    tag: str
    version: int


class Day(BaseModel):
    date: date
    queries: int
    labels: dict[str, int] = Field(description="How often each was the nearest class.")
    unknown_share: float
    mean_confidence: float


class Activity(BaseModel):
    days: list[Day] = Field(description="Those of the last 30, in UTC, that had queries. Newest first.")
    drift: bool = Field(description="Whether recent queries have become unfamiliar.")


class Embedding(BaseModel):
    name: str
    vector: list[float] | None = Field(
        description="Of unit length: a dot product says how alike two images are."
    )
    error: Failure | None


class Embeddings(BaseModel):
    model: str = Field(description="The checkpoint's fingerprint. Vectors compare only under the same one.")
    embeddings: list[Embedding] = Field(description="One for each image, in the order sent.")


class PlacedFile(BaseModel):
    path: str
    role: Role
    label: str | None
    objects: tuple[Annotation, ...] | None = None


class Layout(BaseModel):
    images: list[PlacedFile]
    warnings: list[Notice]
    is_export: bool = Field(description="Whether it is an exported episode, with options of its own.")
    normal: str | None = Field(description="The normal class, if the data set's layout names one.")
    zips: list[str] = Field([], description="With `picked`: the zips, whose images are not listed.")

    @classmethod
    def of(
        cls, listing: Listing, path: Callable[[Entry], str] = lambda entry: entry.path, *, labelled: bool
    ) -> Self:
        images = [
            PlacedFile(
                path=path(entry), role=role if labelled else "pool", label=entry.label, objects=entry.objects
            )
            for role in ROLES
            for entry in (listing.entries if role == "support" else listing.others.get(role, []))
        ]
        return cls(
            images=images,
            warnings=listing.warnings,
            is_export=listing.options is not None,
            normal=listing.normal,
        )


class Upload(BaseModel):
    name: str
    token: str = Field(description="The same when it is resumed, and new when it is begun afresh.")
    total: int = Field(description="How many of its files are wanted in all.")
    wanted: list[int] = Field(
        description="The places in the list of those that are still to send, images last."
    )
    deciding: int = Field(description="How many of the first of `wanted` its layout depends on.")


class UploadPart(BaseModel):
    unreadable: list[BadImage] = Field(
        description="They count as arrived. `index` is a place in the upload's list."
    )


class ModelInfo(BaseModel):
    fingerprint: str
    backbone: str
    methods: list[Method]
    has_words: bool = Field(description="Whether it has a text encoder.")
    device: str
    encoder: str = Field(description="Which path runs the backbone, and why.")
    limits: Limits
    tenant: str = Field(description="Whose episodes the caller's key reaches.")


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
    readings: dict[str, str] | None = Field(
        None,
        description="With `zip_encoding`: one of the zip's names, in each encoding that could be its own.",
    )


class Job(BaseModel):
    id: str
    episode_id: str
    state: JobState
    done: int = Field(description="About how many of its images have been dealt with.")
    total: int
    result: Episode | None = Field(description="Once it has succeeded: what the upload would have answered.")
    file: str | None = Field(description="Once an export has succeeded: the path at which to GET its model.")
    problem: Problem | None = Field(description="Once it has failed: why.")


def _moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds // 1000, UTC)
