"""What is stored of an episode, as the values that every layer shares."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self, cast

from fewsight.datasets.marks import MarkedSupport, boxes_in_picture
from fewsight.datasets.words import effective_descriptions
from fewsight.images.parts import WHOLE
from fewsight.results import Annotation, Box, Detail, Method, Notice, Role
from fewsight.tasks import Task, task_for

ROLES: tuple[Role, ...] = ("support", "reject", "holdout", "pool")
UNLABELLED = ""
"""The class that holds the pool, the frames of objects, and the rejects that never had one. No label is empty."""
ETAG_DIGITS = 12
_TOKEN_BYTES = 12


def new_token() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


def new_image_id() -> str:
    return f"img_{secrets.token_hex(10)}"


def crop_id(image_id: str, part: Box) -> str:
    """Name a part of an image's picture, which has features of its own."""
    return f"{image_id}@{','.join(map(repr, part))}"


def split_id(id_: str) -> tuple[str, Box | None]:
    """Give the id of the image that an id stands for and, for a `crop_id`, the part."""
    image_id, _, part = id_.partition("@")
    return image_id, cast(Box, tuple(map(float, part.split(",")))) if part else None


def now() -> int:
    """In milliseconds since 1970."""
    return int(time.time() * 1000)


class Address(NamedTuple):
    """Whose episode, and which. Its keys share a hash tag, so a cluster keeps them on one node."""

    tenant: str
    id: str

    @property
    def key(self) -> str:
        return f"fewsight:{{{self.tenant}/{self.id}}}"

    def image_key(self, image_id: str) -> str:
        return f"{self.key}:{image_id}"

    @property
    def pool_key(self) -> str:
        return f"{self.key}:pool"


@dataclass(frozen=True, kw_only=True)
class Header:
    """All that a warm query reads. Times are milliseconds since 1970."""

    name: str | None
    method: Method
    created_at: int
    expires_at: int | None
    normal: str | None = None
    detail: Detail = "standard"
    normal_share: float | None = None  # these two are None while they follow the default
    unknown_below: float | None = None
    words: bool = False
    crop: Box | None = None
    finds_objects: bool = False  # follows from its support
    version: int = 0  # grows with each change of the support, the rejects or the options
    class_count: int = 0
    image_count: int = 0
    reject_count: int = 0
    holdout_count: int = 0
    pool_count: int = 0
    size: int = 0  # bytes, counted against the tenant's quota
    kept_queries: int = 0  # how many `keep=` has ever put into the pool
    kept_bytes: int = 0  # and their size
    undo_name: str | None = None  # of the change that can be undone now
    # Revisions are random, since a version number can repeat after a failover. The first is new with each commit.
    revision: str = ""
    labels_revision: str = (
        ""  # `fit_revision`, and then one that has since changed only labels or metadata, if any
    )
    holdout_revision: str = ""  # that last changed the holdout
    pool_revision: str = (
        ""  # that last changed the pool, and then `kept_queries`, if a query has joined it since
    )

    def task(self) -> Task:
        """Give the task, less what it takes from the support. It says which pictures and views the episode needs."""
        return task_for(
            self.normal, self.detail, None, self.normal_share, MarkedSupport() if self.finds_objects else None
        )

    @property
    def fit_revision(self) -> str:
        """The revision that last changed what a fit depends on: its images, its words, or its task's settings."""
        return self.labels_revision[: 2 * _TOKEN_BYTES]

    @property
    def etag(self) -> str:
        return f'"{self.version}-{self.revision[:ETAG_DIGITS]}"'

    def with_kept(self, queries: int, size: int) -> Self:
        """Count the queries that were kept after it was written. The arguments are totals, as its own fields are."""
        if queries == self.kept_queries:
            return self
        return replace(
            self,
            kept_queries=queries,
            kept_bytes=size,
            pool_count=self.pool_count + queries - self.kept_queries,
            size=self.size + size - self.kept_bytes,
            pool_revision=f"{self.pool_revision.partition('+')[0]}+{queries}",
        )


class StoredImage(NamedTuple):
    id: str
    name: str
    digest: str  # of the bytes that were uploaded
    size: int  # of its picture, and of the features that were stored with it
    boxes: tuple[Box, ...] = ()
    is_complete: bool = False  # whether its picture surely holds all that its file would give today
    metadata: str = ""  # JSON
    class_id: str = ""  # in the holdout, whose labels follow from it
    joined: int = 0  # in the holdout and the pool, which it orders: when it came, in microseconds
    covers: tuple[
        "StoredImage", ...
    ] = ()  # its class's earlier copies of the same bytes, back when it leaves
    objects: tuple[Annotation, ...] | None = None  # of a frame, which has no label
    object_class_ids: tuple[str, ...] = ()  # in the holdout, where its objects' labels follow from them
    crop: Box | None = None  # the part of the original that its picture holds


Manifest = dict[str, list[StoredImage]]  # by label, in order; no class is empty; never changed in place
Contents = dict[Role, Manifest]  # every role is there, and an id is in only one
Row = tuple[str, StoredImage]  # a label, and an image that covers none
ClassMetadata = Mapping[str, str]  # JSON, by label
Described = Mapping[str, str]
"""By label, each class's own description. It is empty for a class that has no image, and goes by its label."""
ClassLabels = Mapping[str, str]  # by class id, for the classes that have been renamed or merged
Undo = Mapping[str, tuple[Role, StoredImage] | None]
"""By id, where each image that a change touched had been: in the holdout, in the pool, or in neither."""

_NOTHING: Mapping[Any, Any] = MappingProxyType({})


def no_contents() -> Contents:
    return {role: {} for role in ROLES}


def images_of(*manifests: Manifest) -> list[StoredImage]:
    """In the order that `fit` gets them."""
    return [image for manifest in manifests for images in manifest.values() for image in images]


def labels_of(manifest: Manifest) -> list[str]:
    return [label for label, images in manifest.items() for _ in images]


def ids_of(*manifests: Manifest) -> list[str]:
    return [image.id for image in images_of(*manifests)]


def rows_of(*manifests: Manifest) -> list[Row]:
    """Every image, the covered ones too. `grouped` is its inverse."""
    return [
        (label, each)
        for manifest in manifests
        for label, images in manifest.items()
        for image in images
        for each in ((*image.covers, image._replace(covers=())) if image.covers else (image,))
    ]


def grouped(rows: Iterable[Row]) -> Manifest:
    """Of a class's images with the same bytes, the last covers the others, in the place of the first."""
    classes: dict[str, dict[str, list[StoredImage]]] = {}
    for label, image in rows:
        classes.setdefault(label, {}).setdefault(image.digest, []).append(image)
    return {
        label: [top._replace(covers=tuple(rest)) if rest else top for *rest, top in copies.values()]
        for label, copies in classes.items()
    }


class Part(NamedTuple):
    """What is stored once and never changed: a version's support and rejects, or a set that a tag has pinned."""

    manifest: Manifest
    rejects: Manifest = {}  # noqa: RUF012
    metadata: ClassMetadata = _NOTHING
    labels: ClassLabels = _NOTHING
    described: Described = _NOTHING

    @property
    def image_ids(self) -> list[str]:
        return ids_of(self.manifest, self.rejects)


def part_name(role: Role, revision: str) -> str:
    return f"{role}-{revision}"


class Snapshot(NamedTuple):
    """One version: all that its answers depend on."""

    header: Header
    manifest: Manifest
    rejects: Manifest
    metadata: ClassMetadata = _NOTHING
    labels: ClassLabels = _NOTHING
    described: Described = _NOTHING

    @property
    def image_ids(self) -> list[str]:
        return ids_of(self.manifest, self.rejects)

    @property
    def examples(self) -> Manifest:
        """What the classes are learned from: their images or, for objects, their crops, each under a `crop_id`."""
        if not (marked := self._marked):
            return {label: images for label, images in self.manifest.items() if label != UNLABELLED}
        images, crops = images_of(self.manifest), Manifest()
        for place, label, box, part in marked.examples:
            crop = images[place]._replace(
                id=crop_id(images[place].id, part), boxes=(box,) if box else (), objects=None
            )
            crops.setdefault(label, []).append(crop)
        return crops

    @property
    def reject_ids(self) -> list[str]:
        """As the fit reads them. Beside objects, each is a close-up."""
        ids = ids_of(self.rejects)
        return [crop_id(id_, WHOLE) for id_ in ids] if self.header.finds_objects else ids

    def task(self) -> Task:
        header, images = self.header, images_of(self.manifest) if self.header.normal else []
        boxes = {place: boxes for place, image in enumerate(images) if (boxes := boxes_in_picture(image))}
        return task_for(header.normal, header.detail, boxes, header.normal_share, self._marked)

    @property
    def classes(self) -> dict[str, str]:
        """Every class, with its own description if it has one. Those without images come last."""
        return {**dict.fromkeys(self.examples, ""), **self.described}

    @property
    def members(self) -> dict[str, list[StoredImage]]:
        """The manifest, and the classes that have no images of their own too."""
        return {label: self.manifest.get(label, []) for label in (*self.manifest, *self.classes)}

    @property
    def descriptions(self) -> dict[str, str]:
        """The text that the fit reads for each class that has one, by label."""
        return effective_descriptions(self.classes, words=self.header.words)

    @property
    def has_words(self) -> bool:
        return self.header.words or bool(self.described)

    def without_words(self) -> "Snapshot":
        return self._replace(header=replace(self.header, words=False), described=_NOTHING)

    @property
    def _marked(self) -> MarkedSupport | None:
        if not self.header.finds_objects:
            return None
        return MarkedSupport.of(
            (label, each, each.digest) for label, images in self.manifest.items() for each in images
        )


class Version(NamedTuple):
    header: Header  # as it was then
    created_at: int
    change: str


class Tag(NamedTuple):
    version: int
    holdout: str = ""  # the revision that it pins; without one, it follows today's holdout
    holdout_count: int = 0
    pool: str = ""  # the revision that it pins; without one, its pool is empty
    pool_count: int = 0

    @classmethod
    def pinning(cls, version: int, today: Header) -> Self:
        holdout, pool = (
            today.holdout_revision * bool(today.holdout_count),
            today.pool_revision * bool(today.pool_count),
        )
        return cls(version, holdout, today.holdout_count, pool, today.pool_count)

    @property
    def pins(self) -> dict[Role, str]:
        revisions: dict[Role, str] = {"holdout": self.holdout, "pool": self.pool}
        return {role: revision for role, revision in revisions.items() if revision}


class Step(NamedTuple):
    """A change that can be undone, with what the episode had before it."""

    name: str
    version: int
    tags: Mapping[str, Tag | None]  # those that it set or removed


@dataclass(frozen=True)
class Versions:
    kept: tuple[Version, ...] = ()  # oldest first; the last is the current one
    tags: Mapping[str, Tag] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()  # oldest first; nothing else has changed the episode since the first

    @property
    def held(self) -> list[Tag]:
        """What must stay stored, however old: that of today's tags, and that which an undo would bring back."""
        former = (tag for step in self.steps for tag in (Tag(step.version), *step.tags.values()) if tag)
        return [*self.tags.values(), *former]

    @property
    def numbers(self) -> dict[str, int]:
        """Each tag's version."""
        return {name: tag.version for name, tag in self.tags.items()}

    @property
    def fits_in_use(self) -> set[str]:
        """The fit revisions of the current version and of the tagged ones."""
        tagged = self.numbers.values()
        return {
            each.header.fit_revision
            for each in self.kept
            if each is self.kept[-1] or each.header.version in tagged
        }

    @property
    def parts(self) -> set[str]:
        """The names of those that must stay stored."""
        return {part_name("support", each.header.labels_revision) for each in self.kept} | {
            part_name(*pin) for tag in self.held for pin in tag.pins.items()
        }


@dataclass(frozen=True)
class VersionRefs:
    """Which images and long texts the parts hold. Each part has a bit, and each image or text its holders' bits."""

    parts: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # by name: bit, size
    keys: Mapping[str, tuple[int, int, str]] = field(default_factory=dict)  # by id: holders, size, digest


@dataclass(frozen=True)
class StoredEpisode:
    header: Header
    contents: Contents
    metadata: ClassMetadata = field(default_factory=dict)
    labels: ClassLabels = field(default_factory=dict)
    described: Described = field(default_factory=dict)
    versions: Versions = Versions()
    refs: VersionRefs = VersionRefs()
    undo: Mapping[int, Undo] = field(default_factory=dict)  # by kept version, for the changes up to the next
    step_undo: tuple[Undo, ...] = ()  # for each of `versions.steps`

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(
            self.header,
            self.contents["support"],
            self.contents["reject"],
            self.metadata,
            self.labels,
            self.described,
        )

    @property
    def parts(self) -> dict[str, Part]:
        """Today's, by name."""
        return {
            part_name("support", self.header.labels_revision): Part(*self.snapshot[1:]),
            part_name("holdout", self.header.holdout_revision): Part(self.contents["holdout"]),
            part_name("pool", self.header.pool_revision): Part(self.contents["pool"]),
        }

    @property
    def image_ids(self) -> list[str]:
        return ids_of(*self.contents.values())

    @property
    def undo_images(self) -> list[StoredImage]:
        records = (*self.undo.values(), *self.step_undo)
        return [place[1] for undo in records for place in undo.values() if place]

    @cached_property
    def keys(self) -> dict[str, tuple[int, str]]:
        """The size and the digest's start of every image and text that has a key, by id: today's and the past's."""
        images = [*self.undo_images, *(image for _, image in rows_of(*self.contents.values()))]
        return {id_: held[1:] for id_, held in self.refs.keys.items()} | {
            image.id: (image.size, image.digest) for image in images
        }


class Receipt(NamedTuple):
    """What a change came to: with the version that it names, enough to answer its request again."""

    header: Header
    created: bool
    notices: Sequence[Notice] = ()
    added: list[str] | None = None  # after an upload: its images' ids, in the order sent
    tags: Mapping[str, int] = _NOTHING


@dataclass
class Tally:
    """Of some queries."""

    queries: int = 0
    unknown: int = 0
    confidence: float = 0  # their sum
    labels: Counter[str] = field(default_factory=Counter)
    surprises: bytes = b""


JobState = Literal["running", "succeeded", "failed", "cancelled"]


class JobRecord(NamedTuple):
    """A change that goes on without its connection. What a successful one came to is kept with its episode."""

    id: str
    episode_id: str
    request: str = ""  # a digest of what was asked, if the job's id comes from an `Idempotency-Key`
    runner: str = ""  # random for each try
    state: JobState = "running"
    done: int = 0
    total: int = 0
    born: int = 0  # once it has succeeded: its episode's `created_at`
    problem: str = ""  # once it has failed: the JSON of why; none if its replica was lost
    is_export: bool = False  # which changes nothing, and leaves a file
