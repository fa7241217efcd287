"""An episode as the fields that are stored, in the newest format. `migrations` reads the older ones.

Fields that this release doesn't know are ignored, so whatever would be harmful to ignore needs a higher format.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, astuple, fields
from typing import Any

from fewsight.results import Annotation, Notice
from fewsight_service.problems import ConflictError
from fewsight_service.records import (
    UNLABELLED,
    Header,
    Manifest,
    Part,
    Receipt,
    Step,
    StoredEpisode,
    StoredImage,
    Tag,
    Undo,
    Version,
    VersionRefs,
    Versions,
    grouped,
    images_of,
    rows_of,
)
from fewsight_service.store.refs import text_id

FORMAT = 3
EPISODE_FIELDS = ("versions", "refs", "undo", "steps", "holdout")

Texts = Callable[[str], str]
"""Turns metadata as it is stored into its text, or back."""


def changed_fields(
    old: StoredEpisode | None, new: StoredEpisode, parts: Mapping[str, Part]
) -> dict[str, bytes]:
    """What a commit writes into the episode's own key, with these new parts. An empty value deletes its field."""
    written = {name: _part_to_field(part) for name, part in parts.items()}
    written["head"] = _json({"format": FORMAT, **asdict(new.header)})
    if not old or new.versions != old.versions:
        kept = [[asdict(each.header), each.created_at, each.change] for each in new.versions.kept]
        written["versions"] = _json({"kept": kept, "tags": new.versions.tags, "steps": new.versions.steps})
    if not old or new.refs != old.refs:
        written["refs"] = _packed([new.refs.parts, new.refs.keys])
        written |= dict.fromkeys(old.refs.parts.keys() - new.refs.parts.keys() if old else (), b"")
    if not old or new.undo != old.undo:
        records = [[version, _undo_rows(undo)] for version, undo in new.undo.items()]
        written["undo"] = _packed(records) if records else b""
    if new.step_undo != (old.step_undo if old else ()):
        written["steps"] = _packed(list(map(_undo_rows, new.step_undo))) if new.step_undo else b""
    if not old or new.header.holdout_revision != old.header.holdout_revision:
        written["holdout"] = _packed(_rows(new.contents["holdout"])) if new.contents["holdout"] else b""
    return written


def changed_pool(old: Manifest, new: Manifest) -> dict[str, tuple[bool, str]]:
    """By digest: whether the pool lacked it, and its new entry, which is empty if it has gone."""
    before, after = ({image.digest: image for image in images_of(pool)} for pool in (old, new))
    return {
        digest: (digest not in before, pool_entry(after[digest]) if digest in after else "")
        for digest in before | after
        if before.get(digest) != after.get(digest)
    }


def pool_entry(image: StoredImage) -> str:
    """The image's row, so that the entry begins with its id, and then the rows of those that it covers."""
    return _json([_row(each) for _, each in reversed(rows_of({UNLABELLED: [image]}))]).decode()


def header_from_json(data: bytes) -> tuple[Header, int]:
    """The header, and the episode's format."""
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise ConflictError(
            "newer_format",
            f"The episode is stored in format {stored['format']}, which needs a newer Fewsight.",
        )
    return header_of(stored), stored["format"]


def header_of(stored: Mapping[str, Any]) -> Header:
    values = {field.name: stored[field.name] for field in fields(Header) if field.name in stored}
    return Header(**values | {"crop": _box(stored.get("crop"))})


def versions_from_json(data: bytes) -> Versions:
    stored = json.loads(data)
    return Versions(
        tuple(Version(header_of(each), at, change) for each, at, change, *_ in stored["kept"]),
        {name: _tag(tag) for name, tag in stored["tags"].items()},
        tuple(
            Step(name, version, {each: tag and _tag(tag) for each, tag in tags.items()})
            for name, version, tags, *_ in stored.get("steps", ())
        ),
    )


def episode_from_fields(
    header: Header, stored: Mapping[str, Any], support: Part, pool: Iterable[bytes]
) -> StoredEpisode:
    parts, keys, *_ = _unpacked(stored["refs"])
    pooled = [_image(row) for entry in pool for row in reversed(json.loads(entry))]
    pooled.sort(key=lambda image: (image.joined, image.id))
    return StoredEpisode(
        header,
        {
            "support": support.manifest,
            "reject": support.rejects,
            "holdout": _manifest(_unpacked(stored["holdout"])),
            "pool": grouped((UNLABELLED, image) for image in pooled),
        },
        support.metadata,
        support.labels,
        support.described,
        versions_from_json(stored["versions"]),
        VersionRefs(
            {name: tuple(entry[:2]) for name, entry in parts.items()},
            {id_: tuple(entry[:3]) for id_, entry in keys.items()},
        ),
        {version: _undo(undo) for version, undo, *_ in _unpacked(stored["undo"])},
        tuple(map(_undo, _unpacked(stored["steps"]))),
    )


def part_from_field(data: bytes, texts: Texts) -> Part:
    manifest, rejects, metadata, labels, *more = _unpacked(data)
    metadata = {label: texts(text) for label, text in metadata.items()}
    described = more[0] if more else {}
    return Part(_manifest(manifest, texts), _manifest(rejects, texts), metadata, labels, described)


def receipt_to_field(receipt: Receipt) -> bytes:
    header, created, notices, added, tags = receipt
    return _packed([asdict(header), created, list(map(astuple, notices)), added, dict(tags)])


def receipt_from_field(data: bytes) -> Receipt:
    header, created, notices, added, tags, *_ = _unpacked(data)
    return Receipt(header_of(header), created, [Notice(*notice) for notice in notices], added, tags)


def _part_to_field(part: Part) -> bytes:
    metadata = {label: text_id(text) for label, text in part.metadata.items()}
    sets = _rows(part.manifest, text_id), _rows(part.rejects, text_id)
    return _packed([*sets, metadata, dict(part.labels), dict(part.described)])


def _tag(row: list[Any]) -> Tag:
    return Tag(*row[: len(Tag._fields)])


def _undo_rows(undo: Undo) -> dict[str, object]:
    return {id_: place and [place[0], _row(place[1])] for id_, place in undo.items()}


def _undo(rows: Mapping[str, Any]) -> Undo:
    return {id_: place and (place[0], _image(place[1])) for id_, place in rows.items()}


def _rows(manifest: Manifest, texts: Texts = str) -> list[object]:
    return [
        (label, [_row(image, texts) for _, image in rows_of({label: images})])
        for label, images in manifest.items()
    ]


def _manifest(classes: list[Any], texts: Texts = str) -> Manifest:
    return grouped((label, _image(row, texts)) for label, rows, *_ in classes for row in rows)


def _row(image: StoredImage, texts: Texts = str) -> list[object]:
    extras = {name: value for name in StoredImage._field_defaults if (value := getattr(image, name))}
    if image.metadata:
        extras["metadata"] = texts(image.metadata)
    if image.objects is not None:
        extras["objects"] = [[each.label, each.box] for each in image.objects]
    return [image.id, image.name, image.digest, image.size, extras]


def _image(row: list[Any], texts: Texts = str) -> StoredImage:
    id_, name, digest, size, extras, *_ = row
    objects = extras.get("objects")
    return StoredImage(
        id_,
        name,
        digest,
        size,
        tuple(map(tuple, extras.get("boxes", ()))),
        extras.get("is_complete", False),
        texts(extras.get("metadata", "")),
        extras.get("class_id", ""),
        extras.get("joined", 0),
        objects=None
        if objects is None
        else tuple(Annotation(label, _box(box)) for label, box, *_ in objects),
        object_class_ids=tuple(extras.get("object_class_ids", ())),
        crop=_box(extras.get("crop")),
    )


def _box(stored: list[float] | None) -> Any:
    return stored and tuple(stored)


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _packed(value: object) -> bytes:
    return zlib.compress(_json(value), 1)


def _unpacked(data: bytes | None) -> Any:
    return json.loads(zlib.decompress(data)) if data else []
