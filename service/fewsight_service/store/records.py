"""An episode's truth, as values and as the JSON that is stored. Later releases must read this format."""

import json
import secrets
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

from fewsight.results import Method
from fewsight_service.problems import ConflictError

FORMAT = 1


def new_token() -> str:
    return secrets.token_hex(12)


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
class Head:
    """All that a warm query reads. Times are milliseconds since 1970."""

    name: str | None
    method: Method
    created_at: int
    expires_at: int | None
    version: int = 0
    revision: str = ""  # random, and new with each change: a version number can repeat after a failover
    support: str = ""  # the revision that last changed the manifest, which is all that a fit depends on
    class_count: int = 0
    image_count: int = 0
    size: int = 0  # bytes, counted against the tenant's quota

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, ensure_ascii=False)

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        fields = json.loads(data)
        if (found := fields.pop("format")) != FORMAT:
            raise ConflictError(
                "newer_format", f"The episode is stored in format {found}, which needs a newer Fewsight."
            )
        return cls(**fields)


class Image(NamedTuple):
    id: str
    name: str
    digest: str  # of the bytes that were uploaded
    size: int  # of its picture and one encoder's features


Manifest = dict[str, list[Image]]  # by label, in order; no class is empty; never changed in place


def images_of(manifest: Manifest) -> list[Image]:
    """In the order that `fit` gets them."""
    return [image for images in manifest.values() for image in images]


def manifest_to_json(manifest: Manifest) -> str:
    return json.dumps(list(manifest.items()), ensure_ascii=False, separators=(",", ":"))


def manifest_from_json(data: bytes) -> Manifest:
    return {label: list(map(Image._make, images)) for label, images in json.loads(data)}


class Episode(NamedTuple):
    head: Head
    manifest: Manifest


class Packed(NamedTuple):
    """One image's features, each as safetensors."""

    embedding: bytes
    patches: bytes
