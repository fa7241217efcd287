"""An episode's truth, as the values that every layer shares."""

import secrets
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple

from fewsight.results import Box, Detail, Method, Role

ROLES: tuple[Role, ...] = ("support", "reject", "holdout", "pool")
UNLABELLED = ""
"""The class that holds the pool, and the rejects that never had one. No label is empty."""
_TOKEN_BYTES = 12


def new_token() -> str:
    return secrets.token_hex(_TOKEN_BYTES)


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


@dataclass(frozen=True, kw_only=True)
class Header:
    """All that a warm query reads. Times are milliseconds since 1970."""

    name: str | None
    method: Method
    created_at: int
    expires_at: int | None
    normal: str | None = None
    detail: Detail = "standard"
    version: int = 0  # grows with each change of the support, the rejects or the options
    class_count: int = 0
    image_count: int = 0
    reject_count: int = 0
    holdout_count: int = 0
    pool_count: int = 0
    size: int = 0  # bytes, counted against the tenant's quota
    # Revisions are random, since a version number can repeat after a failover. The first is new with each commit.
    revision: str = ""
    support: str = ""  # `fit`, and then the revision that has since changed only labels or metadata, if any
    holdout: str = ""  # that last changed the holdout
    pool: str = ""
    edited: str = ""  # that a user last made, if a query has added to the pool since

    @property
    def fit(self) -> str:
        """The revision that last changed what a fit depends on: the support, the rejects, `normal` or `detail`."""
        return self.support[: 2 * _TOKEN_BYTES]

    @property
    def etag(self) -> str:
        return f'"{self.version}-{(self.edited or self.revision)[:12]}"'


class StoredImage(NamedTuple):
    id: str
    name: str
    digest: str  # of the bytes that were uploaded
    size: int  # of its picture and one encoder's features
    boxes: tuple[Box, ...] = ()
    detailed: bool = False  # whether its picture holds more than one of an episode without `normal` would
    pooled: bool = False  # whether it came from the pool, to which an undo returns it
    metadata: str = ""  # JSON


Manifest = dict[str, list[StoredImage]]  # by label, in order; no class is empty; never changed in place
Contents = dict[Role, Manifest]  # every role is there, and an id is in only one
ClassMetadata = Mapping[str, str]  # JSON, by label


def no_contents() -> Contents:
    return {role: {} for role in ROLES}


def images_of(*manifests: Manifest) -> list[StoredImage]:
    """In the order that `fit` gets them."""
    return [image for manifest in manifests for images in manifest.values() for image in images]


def labels_of(manifest: Manifest) -> list[str]:
    return [label for label, images in manifest.items() for _ in images]


def ids_of(*manifests: Manifest) -> list[str]:
    return [image.id for image in images_of(*manifests)]


class Snapshot(NamedTuple):
    """One version: all that its answers depend on."""

    header: Header
    manifest: Manifest
    rejects: Manifest
    metadata: ClassMetadata = MappingProxyType({})

    @property
    def image_ids(self) -> list[str]:
        return ids_of(self.manifest, self.rejects)


class Version(NamedTuple):
    header: Header  # as it was then
    created_at: int
    change: str


@dataclass(frozen=True)
class Versions:
    kept: tuple[Version, ...] = ()  # oldest first; the last is the current one
    tags: Mapping[str, int] = field(default_factory=dict)

    @property
    def fits_in_use(self) -> set[str]:
        """The `fit` revisions of the current version and of the tagged ones."""
        return {
            each.header.fit
            for each in self.kept
            if each is self.kept[-1] or each.header.version in self.tags.values()
        }


@dataclass(frozen=True)
class Holdings:
    """Which images the kept versions hold. Each `support` revision has a bit, and each image its holders' bits."""

    bits: Mapping[str, int] = field(default_factory=dict)
    images: Mapping[str, tuple[int, int, str]] = field(
        default_factory=dict
    )  # by id: holders, size, digest's start


class StoredEpisode(NamedTuple):
    header: Header
    contents: Contents
    versions: Versions = Versions()
    holdings: Holdings = Holdings()
    metadata: ClassMetadata = MappingProxyType({})

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.header, self.contents["support"], self.contents["reject"], self.metadata)

    @property
    def image_ids(self) -> list[str]:
        return ids_of(*self.contents.values())

    @property
    def sizes(self) -> dict[str, int]:
        """Of every image that has a key, by id: today's and the past's."""
        past = {image_id: size for image_id, (_, size, _) in self.holdings.images.items()}
        return past | {image.id: image.size for image in images_of(*self.contents.values())}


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
    """An upload that goes on without its connection."""

    state: JobState
    episode_id: str
    done: int
    total: int
    outcome: bytes  # the JSON that the request would have been answered with; none if its replica was lost
