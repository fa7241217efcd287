"""An episode's truth as the fields that are stored.

Every older format is read, and fields that this release doesn't know are ignored. So whatever would be harmful to
ignore needs a higher format, which is written only for the episodes that use it.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from fewsight.results import Role
from fewsight_service.problems import ConflictError
from fewsight_service.records import (
    Header,
    Holdings,
    Manifest,
    Snapshot,
    StoredEpisode,
    StoredImage,
    Version,
    Versions,
    images_of,
)

FORMAT = 2
MANIFEST_FIELDS: dict[Role, str] = {
    "support": "manifest",
    "reject": "rejects",
    "holdout": "holdout",
    "pool": "pool",
}
EPISODE_FIELDS = ("head", "versions", "holdings", "metadata", *MANIFEST_FIELDS.values())

# Exactly these, since the release that wrote format 1 refuses any other.
_OF_FORMAT_1 = (
    "name",
    "method",
    "created_at",
    "expires_at",
    "version",
    "revision",
    "support",
    "class_count",
    "image_count",
    "size",
)


def snapshot_field(support: str) -> str:
    return f"kept-{support}"


def changed_fields(old: StoredEpisode | None, new: StoredEpisode) -> dict[str, bytes]:
    """What a commit writes. An empty value deletes its field."""
    format_, header = _format_of(new), asdict(new.header)
    if format_ == 1:
        header = {name: header[name] for name in _OF_FORMAT_1}
    kept = [[asdict(each.header), each.created_at, each.change] for each in new.versions.kept]
    written = {
        "head": json.dumps({"format": format_, **header}, ensure_ascii=False).encode(),
        # The revision tells whether a release that keeps no versions has committed since.
        "versions": _compact({"revision": new.header.revision, "kept": kept, "tags": new.versions.tags}),
    }
    rewrites = not old or _format_of(old) != format_
    for role, name in MANIFEST_FIELDS.items():
        if rewrites or (old and list(old.contents[role].items()) != list(new.contents[role].items())):
            rows = _rows(new.contents[role], has_extras=format_ > 1)
            written[name] = _compact(rows) if rows or role == "support" else b""

    if new.metadata != (old.metadata if old else {}):
        written["metadata"] = _compact(new.metadata) if new.metadata else b""

    before = old.holdings if old else Holdings()
    if new.holdings != before:
        written["holdings"] = zlib.compress(_compact([new.holdings.bits, new.holdings.images]), 1)
        written |= {snapshot_field(support): b"" for support in before.bits.keys() - new.holdings.bits.keys()}
        for each in (episode for episode in (old, new) if episode):
            if each.header.support in new.holdings.bits.keys() - before.bits.keys():
                manifests = [_rows(manifest, has_extras=True) for manifest in each.snapshot[1:3]]
                written[snapshot_field(each.header.support)] = zlib.compress(
                    _compact([*manifests, each.metadata]), 1
                )
    return written


def header_from_json(data: bytes) -> Header:
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise ConflictError(
            "newer_format",
            f"The episode is stored in format {stored['format']}, which needs a newer Fewsight.",
        )
    return _header(stored)


def versions_from_json(header: Header, data: bytes | None) -> Versions:
    """Without a record, or after a commit by a release that removes pictures at once, only today's version is kept."""
    stored = json.loads(data) if data else {}
    if stored.get("revision") != header.revision:
        return Versions((Version(header, header.created_at, "Stored before versions were kept"),))
    return Versions(
        tuple(Version(_header(each), at, change) for each, at, change, *_ in stored["kept"]), stored["tags"]
    )


def episode_from_fields(stored: Mapping[str, Any]) -> StoredEpisode:
    header = header_from_json(stored["head"])
    bits, images, *_ = json.loads(zlib.decompress(stored["holdings"])) if stored["holdings"] else ({}, {})
    return StoredEpisode(
        header,
        {role: manifest_from_json(stored[name]) for role, name in MANIFEST_FIELDS.items()},
        versions_from_json(header, stored["versions"]),
        Holdings(bits, {image_id: tuple(held[:3]) for image_id, held in images.items()}),
        json.loads(stored["metadata"] or "{}"),
    )


def snapshot_from_field(header: Header, data: bytes) -> Snapshot:
    support, rejects, *rest = json.loads(zlib.decompress(data))
    return Snapshot(header, _manifest(support), _manifest(rejects), *rest[:1])


def manifest_from_json(data: bytes | None) -> Manifest:
    return _manifest(json.loads(data)) if data else {}


def _format_of(episode: StoredEpisode) -> int:
    header, contents = episode.header, episode.contents
    is_plain = not (header.normal or header.detail != "standard" or header.edited or episode.versions.tags)
    is_plain &= not (episode.metadata or any(contents[role] for role in contents if role != "support"))
    has_extras = any(
        image.boxes or image.pooled or image.metadata for image in images_of(contents["support"])
    )
    return 1 if is_plain and not has_extras else 2


def _header(stored: Mapping[str, Any]) -> Header:
    return Header(**{field.name: stored[field.name] for field in fields(Header) if field.name in stored})


def _rows(manifest: Manifest, *, has_extras: bool) -> list[object]:
    def row(image: StoredImage) -> list[object]:
        extras = has_extras and {
            name: value for name in StoredImage._field_defaults if (value := getattr(image, name))
        }
        return [image.id, image.name, image.digest, image.size, *([extras] if extras else [])]

    return [(label, list(map(row, images))) for label, images in manifest.items()]


def _manifest(classes: list[Any]) -> Manifest:
    return {label: [_image(*row) for row in rows] for label, rows, *_ in classes}


def _image(id_: str, name: str, digest: str, size: int, extras: Any = None, *_: object) -> StoredImage:
    if not isinstance(extras, dict):
        return StoredImage(id_, name, digest, size)
    boxes = tuple(map(tuple, extras.get("boxes", ())))
    return StoredImage(
        id_,
        name,
        digest,
        size,
        boxes,
        extras.get("detailed", False),
        extras.get("pooled", False),
        extras.get("metadata", ""),
    )


def _compact(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
