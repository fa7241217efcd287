"""An episode's header and manifest as the JSON that is stored.

Every older format is read, and fields that this release doesn't know are ignored. So a field that would be
harmful to ignore needs a higher format, which is written only for the episodes that use it.
"""

import json
from dataclasses import asdict, fields
from typing import Any

from fewsight_service.problems import ConflictError
from fewsight_service.records import Header, Manifest, StoredEpisode, StoredImage, images_of

FORMAT = 2
_ADDED_IN_2 = ("normal", "detail")


def _format_of(episode: StoredEpisode) -> int:
    header, manifest = episode
    inspects = (
        header.normal or header.detail != "standard" or any(image.boxes for image in images_of(manifest))
    )
    return 2 if inspects else 1


def header_to_json(episode: StoredEpisode) -> str:
    """Format 1 holds exactly its own fields, since the release that wrote it refuses any other."""
    stored = {"format": _format_of(episode), **asdict(episode.header)}
    if stored["format"] == 1:
        stored = {name: value for name, value in stored.items() if name not in _ADDED_IN_2}
    return json.dumps(stored, ensure_ascii=False)


def header_from_json(data: bytes) -> Header:
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise ConflictError(
            "newer_format",
            f"The episode is stored in format {stored['format']}, which needs a newer Fewsight.",
        )
    return Header(**{field.name: stored[field.name] for field in fields(Header) if field.name in stored})


def manifest_to_json(episode: StoredEpisode) -> str:
    has_extras = _format_of(episode) > 1

    def row(image: StoredImage) -> list[object]:
        extras = {name: value for name in StoredImage._field_defaults if (value := getattr(image, name))}
        return [image.id, image.name, image.digest, image.size, *([extras] if extras and has_extras else [])]

    classes = [(label, list(map(row, images))) for label, images in episode.manifest.items()]
    return json.dumps(classes, ensure_ascii=False, separators=(",", ":"))


def manifest_from_json(data: bytes) -> Manifest:
    return {label: [_image(*row) for row in rows] for label, rows, *_ in json.loads(data)}


def _image(id_: str, name: str, digest: str, size: int, extras: Any = None, *_: object) -> StoredImage:
    extras = extras if isinstance(extras, dict) else {}
    return StoredImage(
        id_, name, digest, size, tuple(map(tuple, extras.get("boxes", ()))), extras.get("detailed", False)
    )
