"""An export's files, as they were written or as someone has rearranged them since -> its episode's images."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fewsight.datasets.export import ManifestLine, read_manifest
from fewsight.datasets.layouts import outside_any_class
from fewsight.datasets.listing import (
    Entry,
    File,
    Listing,
    clean_boxes,
    clean_label,
    clean_metadata,
    clean_name,
    digest_of,
)
from fewsight.errors import ImageError
from fewsight.results import Role


def read_export(images: Sequence[File], manifest: File, labelled: bool, max_label_length: int) -> Listing:
    """The classes are below the manifest."""
    exported = read_manifest(manifest)
    records, roles = exported.lines, exported.role_folders
    labels = {_folders_of(record.path, roles)[1]: record.label for record in records}
    places = {record.path: place for place, record in enumerate(records)}
    placed = []
    for image in images:
        within = unicodedata.normalize("NFC", "/".join(image.parts[len(manifest.parts) - 1 :]))
        role, folder = _folders_of(within, roles)
        if labelled and not folder and role in ("support", "holdout"):
            raise outside_any_class(image)
        has_label = labelled and folder and role != "pool"
        entry = image.as_entry(
            clean_label(labels.get(folder, folder), max_label_length) if has_label else None
        )
        if (place := places.get(within, len(records))) < len(records):
            entry = _as_recorded(entry, records[place])
        placed.append((place, role if labelled else "support", entry))
    listing = Listing.of((role, entry) for _, role, entry in sorted(placed, key=lambda item: item[0]))
    metadata = {each.label: clean_metadata(each.class_metadata) for each in records if each.class_metadata}
    return replace(listing, options=exported.options, metadata=metadata)


def _folders_of(path: str, roles: Mapping[str, Role]) -> tuple[Role, str]:
    """An image's role, and its class folder if it is in one."""
    *folders, _ = path.split("/")
    role = roles[folders.pop(0)] if folders and folders[0] in roles else "support"
    return role, folders[0] if folders else ""


def _as_recorded(entry: Entry, record: ManifestLine) -> Entry:
    """The image with all that the manifest says of it, unless its file has been replaced since the export."""
    try:
        unchanged = digest_of(entry.read()) == record.checksum
    except ImageError:  # whoever reads the entry will hear of it
        return entry
    if not unchanged:
        return entry
    return replace(
        entry,
        name=clean_name(record.name),
        digest=record.digest,
        id=record.id,
        boxes=clean_boxes(record.boxes),
        metadata=clean_metadata(record.metadata),
    )
