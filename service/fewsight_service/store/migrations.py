"""Reads an episode of format 1 or 2 into the values of the newest format.

Those formats knew a class only by its label. So today's labels become the class ids, and what a class was called in
an earlier version is told from where its images were then.
"""

import json
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from fewsight.results import Role
from fewsight_service.records import (
    ETAG_DIGITS,
    ClassLabels,
    Header,
    Manifest,
    Part,
    StoredEpisode,
    StoredImage,
    Tag,
    Version,
    VersionRefs,
    Versions,
    ids_of,
    labels_of,
    new_token,
    part_name,
)
from fewsight_service.store import refs
from fewsight_service.store.codec import header_of

_MANIFESTS: dict[Role, str] = {
    "support": "manifest",
    "reject": "rejects",
    "holdout": "holdout",
    "pool": "pool",
}


class Migrated(NamedTuple):
    episode: StoredEpisode
    parts: dict[str, Part]  # all that it needs stored
    revision: str  # that it replaces
    image_ids: set[str]  # that had keys
    obsolete: list[str]  # fields


def migrated(stored: Mapping[str, bytes]) -> Migrated:
    """The episode keeps its ETag, and each tag pins today's holdout and pool."""
    head = json.loads(stored["head"])
    header, joined = _header(head), count(1)
    classes = {role: json.loads(stored.get(name, "[]")) for role, name in _MANIFESTS.items()}
    contents = {role: _manifest(rows) for role, rows in classes.items()}
    for role in ("holdout", "pool"):
        contents[role] = {
            label: [image._replace(class_id=label, joined=next(joined)) for image in images]
            for label, images in contents[role].items()
        }
    versions = _versions(header, json.loads(stored.get("versions", "{}")))
    episode = StoredEpisode(header, contents, json.loads(stored.get("metadata", "{}")), versions=versions)

    at_hand, pooled = episode.parts, _pooled(classes["support"] + classes["reject"])
    for name in versions.parts - at_hand.keys():
        support, rejects, *rest = json.loads(zlib.decompress(stored[name.replace("support", "kept")]))
        manifest = _manifest(support)
        labels = _renames(contents["support"], manifest)
        at_hand[name] = Part(manifest, _manifest(rejects), rest[0] if rest else {}, labels)
        pooled = _pooled(support + rejects) | pooled

    undo: dict[int, dict[str, tuple[Role, StoredImage] | None]] = {}
    held = [
        set(ids_of(*at_hand[part_name("support", each.header.labels_revision)][:2])) for each in versions.kept
    ]
    for version, before, after in zip(versions.kept, held, held[1:], strict=False):
        for id_ in sorted(
            (after - before) & pooled.keys()
        ):  # labelled from the pool, to which an undo returns it
            returned = pooled[id_]._replace(joined=next(joined))
            undo.setdefault(version.header.version, {})[id_] = "pool", returned

    revision = (head.get("edited") or header.revision)[:ETAG_DIGITS] + new_token()[ETAG_DIGITS:]
    episode = replace(
        episode,
        header=replace(header, revision=revision),
        refs=refs.held(VersionRefs(), versions.parts, at_hand),
        undo=undo,
    )
    past = json.loads(zlib.decompress(stored["holdings"]))[1] if "holdings" in stored else ()
    return Migrated(
        refs.sized(episode),
        {name: at_hand[name] for name in versions.parts},
        header.revision,
        {*past, *episode.image_ids},
        [
            name
            for name in stored
            if name.startswith("kept-") or name in ("holdings", "metadata", *_MANIFESTS.values())
        ],
    )


def _header(stored: Mapping[str, Any]) -> Header:
    return replace(
        header_of(stored),
        labels_revision=stored["support"],
        holdout_revision=stored.get("holdout") or stored["revision"],
        pool_revision=stored.get("pool") or stored["revision"],
    )


def _versions(header: Header, stored: Mapping[str, Any]) -> Versions:
    """Format 1's release kept none, and its commits removed the pictures of any that a later release had kept."""
    if stored.get("revision") != header.revision:
        return Versions((Version(header, header.created_at, "Stored before versions were kept"),))
    return Versions(
        tuple(Version(_header(each), at, change) for each, at, change, *_ in stored["kept"]),
        {name: Tag.pinning(version, header) for name, version in stored["tags"].items()},
    )


def _renames(today: Manifest, then: Manifest) -> ClassLabels:
    """The classes that were under another label whole. A merge can't be told from a move."""
    was, found = dict(zip(ids_of(then), labels_of(then), strict=True)), {}
    for label, images in today.items():
        labels = Counter(was[image.id] for image in images if image.id in was)
        if labels and label not in labels:
            found[label] = labels.most_common(1)[0][0]
    targets = Counter(found.values())
    return {
        new: old for new, old in found.items() if targets[old] == 1 and (old not in today or old in found)
    }


def _manifest(classes: list[Any]) -> Manifest:
    return {label: list(map(_image, rows)) for label, rows, *_ in classes}


def _pooled(classes: list[Any]) -> dict[str, StoredImage]:
    return {row[0]: _image(row) for _, rows, *_ in classes for row in rows if _extras(row).get("pooled")}


def _image(row: list[Any]) -> StoredImage:
    (id_, name, digest, size, *_), extras = row, _extras(row)
    boxes = tuple(map(tuple, extras.get("boxes", ())))
    return StoredImage(id_, name, digest, size, boxes, metadata=extras.get("metadata", ""))


def _extras(row: list[Any]) -> dict[str, Any]:
    return row[4] if len(row) > 4 and isinstance(row[4], dict) else {}
