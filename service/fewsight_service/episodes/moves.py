"""The changes that reach across the support, the rejects, the holdout and the pool, as pure functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fewsight.results import Notice, Role
from fewsight_service.episodes import edits, history
from fewsight_service.episodes.edits import Edited, Incoming
from fewsight_service.problems import InvalidError
from fewsight_service.records import (
    UNLABELLED,
    Contents,
    Manifest,
    Snapshot,
    StoredEpisode,
    StoredImage,
    ids_of,
    images_of,
)

Moved = tuple[Contents, list[Notice]]
Edit = Callable[[StoredEpisode], Moved]
Upload = Callable[[Manifest, Sequence[Incoming]], Edited]


class Move(NamedTuple):
    id: str
    label: str | None
    role: Role


def unchanged(episode: StoredEpisode) -> Moved:
    return episode.contents, []


def within(role: Role, edit: Callable[[Manifest], Edited]) -> Edit:
    def apply(episode: StoredEpisode) -> Moved:
        manifest, notices = edit(episode.contents[role])
        return episode.contents | {role: manifest}, notices

    return apply


def upload(episode: StoredEpisode, images: Mapping[Role, Sequence[Incoming]], edit: Upload) -> Moved:
    """An image takes its id from its export, unless that is in use, or has named another picture until now."""
    without = {role: edit(episode.contents[role], incoming)[0] for role, incoming in images.items()}
    in_use = set(ids_of(*(episode.contents | without).values()))
    digests = {id_: digest for id_, (_, _, digest) in episode.holdings.images.items()}
    digests |= {image.id: image.digest for image in images_of(*episode.contents.values())}

    def named(incoming: Incoming) -> Incoming:
        label, image, wanted = incoming
        is_free = wanted and wanted not in in_use and image.digest.startswith(digests.get(wanted, ""))
        return Incoming(label, image._replace(id=wanted), wanted) if wanted and is_free else incoming

    contents, notices = dict(episode.contents), []
    for role, incoming in images.items():
        contents[role], skipped = edit(episode.contents[role], list(map(named, incoming)))
        notices += skipped
    return contents, notices


def move(episode: StoredEpisode, moves: Sequence[Move]) -> Moved:
    """Each image keeps its id, so where its new class holds the same bytes, it is that copy which goes."""
    found = {
        image.id: (role, label, image)
        for role, manifest in episode.contents.items()
        for label, images in manifest.items()
        for image in images
    }
    arriving: dict[Role, list[tuple[str, StoredImage]]] = {role: [] for role in episode.contents}
    for image_id, label, role in moves:
        if image_id not in found:
            raise edits.image_not_found(image_id[:80])
        was_role, was_label, image = found[image_id]
        label = UNLABELLED if role == "pool" else label or was_label
        if label == UNLABELLED and role in ("support", "holdout"):
            raise InvalidError("missing_label", f"{image_id} needs a label to join the {role}.")
        if (role, label) != (was_role, was_label):
            arriving[role].append(
                (label, image._replace(pooled=role != "pool" and (image.pooled or was_role == "pool")))
            )

    moving = {image.id for images in arriving.values() for _, image in images}
    contents, notices = {}, []
    for role, manifest in episode.contents.items():
        coming = {(label, image.digest) for label, image in arriving[role]}
        twins = [
            (label, image)
            for label, images in manifest.items()
            for image in images
            if (label, image.digest) in coming and image.id not in moving
        ]
        notices += [
            Notice(
                "duplicate_image",
                twin.name,
                f"{twin.name} had the same bytes as an image that joined it, and was replaced.",
            )
            for _, twin in twins
        ]
        contents[role], skipped = edits.extend(
            _without(manifest, moving | {twin.id for _, twin in twins}), arriving[role]
        )
        notices += skipped
    return contents, notices


def retire(episode: StoredEpisode, label: str) -> Moved:
    """A class becomes rejects."""
    return move(
        episode,
        [Move(image.id, label, "reject") for image in edits.class_of(episode.contents["support"], label)],
    )


def rename(episode: StoredEpisode, names: Mapping[str, str], *, merge: bool) -> Moved:
    """The holdout's labels follow, or its images would turn into strangers."""
    support, notices = edits.rename(episode.contents["support"], names, merge=merge)
    return episode.contents | {
        "support": support,
        "holdout": _renamed(episode.contents["holdout"], names),
    }, notices


def restore(episode: StoredEpisode, snapshot: Snapshot) -> Moved:
    """Images that were labelled from the pool since go back to it."""
    contents, restored = episode.contents, set(snapshot.image_ids)
    dropped = images_of(contents["support"], contents["reject"])
    returning = [
        (UNLABELLED, image._replace(pooled=False))
        for image in dropped
        if image.pooled and image.id not in restored
    ]
    holdout = _renamed(
        _without(contents["holdout"], restored), history.renames(contents["support"], snapshot.manifest)
    )
    pool, _ = edits.extend(_without(contents["pool"], restored), returning)
    return {"support": snapshot.manifest, "reject": snapshot.rejects, "holdout": holdout, "pool": pool}, []


def _renamed(manifest: Manifest, names: Mapping[str, str]) -> Manifest:
    return edits.rename(manifest, {old: new for old, new in names.items() if old in manifest}, merge=True)[0]


def _without(manifest: Manifest, image_ids: set[str]) -> Manifest:
    classes = (
        (label, [image for image in images if image.id not in image_ids])
        for label, images in manifest.items()
    )
    return {label: images for label, images in classes if images}
