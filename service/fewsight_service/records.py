"""An episode's truth, as the values that every layer shares."""

import secrets
import time
from dataclasses import dataclass
from typing import NamedTuple

from fewsight.results import Box, Detail, Method


def new_token() -> str:
    return secrets.token_hex(12)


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
    version: int = 0
    revision: str = ""  # random, and new with each change: a version number can repeat after a failover
    support: str = (
        ""  # the revision that last changed what a fit depends on: the manifest, `normal` or `detail`
    )
    class_count: int = 0
    image_count: int = 0
    size: int = 0  # bytes, counted against the tenant's quota


class StoredImage(NamedTuple):
    id: str
    name: str
    digest: str  # of the bytes that were uploaded
    size: int  # of its picture and one encoder's features
    boxes: tuple[Box, ...] = ()
    detailed: bool = False  # whether its picture holds more than one of an episode without `normal` would


Manifest = dict[str, list[StoredImage]]  # by label, in order; no class is empty; never changed in place


def images_of(manifest: Manifest) -> list[StoredImage]:
    """In the order that `fit` gets them."""
    return [image for images in manifest.values() for image in images]


def labels_of(manifest: Manifest) -> list[str]:
    return [label for label, images in manifest.items() for _ in images]


def ids_of(manifest: Manifest) -> list[str]:
    return [image.id for image in images_of(manifest)]


class StoredEpisode(NamedTuple):
    header: Header
    manifest: Manifest
