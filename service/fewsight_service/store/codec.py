"""An episode's header and manifest as the JSON that is stored.

Every older format is read, and fields that this release doesn't know are ignored. So a field that would be
harmful to ignore needs a higher format, which is written only for the episodes that use it.
"""

import json
from dataclasses import asdict, fields

from fewsight_service.problems import ConflictError
from fewsight_service.records import Header, Manifest, StoredImage

FORMAT = 1


def header_to_json(header: Header) -> str:
    return json.dumps({"format": FORMAT, **asdict(header)}, ensure_ascii=False)


def header_from_json(data: bytes) -> Header:
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise ConflictError(
            "newer_format",
            f"The episode is stored in format {stored['format']}, which needs a newer Fewsight.",
        )
    return Header(**{field.name: stored[field.name] for field in fields(Header) if field.name in stored})


def manifest_to_json(manifest: Manifest) -> str:
    return json.dumps(list(manifest.items()), ensure_ascii=False, separators=(",", ":"))


def manifest_from_json(data: bytes) -> Manifest:
    known = len(StoredImage._fields)
    return {
        label: [StoredImage(*image[:known]) for image in images] for label, images, *_ in json.loads(data)
    }
