"""An export's files, as they were written or as someone has rearranged them since -> its episode's images."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fewsight.datasets.export import FRAMES_FOLDER, MANIFEST, ManifestLine, damaged, read_manifest
from fewsight.datasets.listing import (
    MAX_PATH_LENGTH,
    Entry,
    File,
    LayoutError,
    Listing,
    clean_box,
    clean_boxes,
    clean_label,
    clean_metadata,
    clean_name,
    digest_of,
)
from fewsight.datasets.structure import above, outside_any_class
from fewsight.datasets.words import clean_description
from fewsight.errors import ImageError
from fewsight.results import Annotation, Role


def find_manifest(images: Sequence[File], texts: Sequence[File]) -> File | None:
    """The one above all the images or, where there are none, an emptied episode's."""
    manifests = [file for file in texts if file.parts[-1] == MANIFEST]
    if images:
        return max(above(images, manifests), key=lambda file: len(file.parts), default=None)
    return manifests[0] if manifests and not any(read_manifest(manifests[0]).lines) else None


def read_export(
    images: Sequence[File], manifest: File, max_label_length: int, *, labelled: bool, strays_to_pool: bool
) -> Listing:
    """The classes are below the manifest. Of that, only what describes one of the images is kept."""
    options, lines, roles, classes, of_objects = read_manifest(manifest, len(images))
    paths = [unicodedata.normalize("NFC", "/".join(each.parts[len(manifest.parts) - 1 :])) for each in images]
    unrecorded = dict(zip(paths, images, strict=True))
    labels = {folder: folder for _, folder in (_folders_of(path, roles) for path in paths)}
    recorded: dict[File, Entry] = {}
    metadata, had_images = {}, set()
    for line in lines:
        if line.label in classes and _folders_of(line.path, roles)[0] == "support":
            had_images.add(line.label)
        if labelled and line.label and (folder := _folders_of(line.path, roles)[1]) in labels:
            labels[folder] = clean_label(line.label, max_label_length)
            if line.class_metadata:
                metadata[folder] = clean_metadata(line.class_metadata)
        if image := unrecorded.pop(line.path, None):
            recorded[image] = _as_recorded(image, line, max_label_length)
    if len(ids := [entry.id for entry in recorded.values() if entry.id]) != len(set(ids)):
        raise damaged(manifest)

    placed: list[tuple[Role, Entry]] = []
    path_of = dict(zip(images, paths, strict=True))
    for image in dict.fromkeys([*recorded, *images]):
        role, folder = _folders_of(path_of[image], roles) if labelled else ("support", "")
        if labelled and not folder and role in ("support", "holdout"):
            if not strays_to_pool:
                raise outside_any_class(image)
            role = "pool"
        label = clean_label(labels[folder], max_label_length) if folder and role != "pool" else None
        entry = recorded.get(image) or image.as_entry(None)
        if folder == FRAMES_FOLDER and entry.objects is None and role in ("support", "holdout"):
            raise LayoutError(
                "missing_label",
                f"{image.path} has been added or changed since the export, so its objects aren't known. Move it out.",
            )
        is_frame = folder == FRAMES_FOLDER
        placed.append(
            (
                role,
                replace(
                    entry, label=None if is_frame else label, objects=entry.objects if is_frame else None
                ),
            )
        )
    listing = Listing.of(placed)
    removed = had_images.difference(entry.label for entry in listing.entries)  # with their folders
    described = {
        clean_label(label, max_label_length): each
        for label, each in classes.items()
        if labelled and label not in removed
    }
    return replace(
        listing,
        options=options,
        metadata={label: clean_metadata(each.metadata) for label, each in described.items() if each.metadata}
        | {label: clean_metadata(each) for label, each in of_objects.items() if labelled}
        | {labels[each]: text for each, text in metadata.items()},
        described={label: clean_description(each.description) for label, each in described.items()},
    )


def _folders_of(path: str, roles: Mapping[str, Role]) -> tuple[Role, str]:
    """An image's role, and its class folder if it is in one."""
    *folders, _ = path.split("/", 2)
    role = roles[folders.pop(0)] if folders and folders[0] in roles else "support"
    return role, folders[0] if folders else ""


def _as_recorded(image: File, line: ManifestLine, max_label_length: int) -> Entry:
    """The image with all that the manifest says of it, unless its file has been replaced since the export."""
    entry = image.as_entry(None)
    try:
        unchanged = (image.checksum or digest_of(image.read())) == line.checksum
    except ImageError:  # whoever reads the entry will hear of it
        return entry
    if not unchanged:
        return entry
    return replace(
        entry,
        name=clean_name(line.name[:MAX_PATH_LENGTH]),
        digest=line.digest,
        id=line.id,
        boxes=clean_boxes(line.boxes),
        metadata=clean_metadata(line.metadata),
        objects=None
        if line.objects is None
        else tuple(
            Annotation(clean_label(each.label, max_label_length), clean_box(each.box))
            for each in line.objects
        ),
        crop=clean_box(line.crop) if line.crop else None,
    )
