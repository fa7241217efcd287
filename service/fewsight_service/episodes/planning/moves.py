"""The changes that reach across the support, the rejects, the holdout and the pool, as pure functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fewsight.datasets.duplicates import Identity, relabelled
from fewsight.results import Notice, Role
from fewsight_service.episodes.planning import classes, edits, history
from fewsight_service.episodes.planning.edits import Edited, Incoming
from fewsight_service.problems import ConflictError, InvalidError, StaleError
from fewsight_service.records import (
    UNLABELLED,
    Contents,
    Manifest,
    Snapshot,
    StoredEpisode,
    StoredImage,
    grouped,
    images_of,
    rows_of,
)

Moved = tuple[Contents, list[Notice]]
Edit = Callable[[StoredEpisode], Moved]
Upload = Callable[[Manifest, Sequence[Incoming]], Edited]


class Move(NamedTuple):
    """What is None stays as it is."""

    id: str
    label: str | None = None
    role: Role | None = None
    marks: Mapping[str, Any] = {}  # its new `boxes`, `objects` or `metadata`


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
    in_use = {image.id for _, image in rows_of(*(episode.contents | without).values())}

    def named(incoming: Incoming) -> Incoming:
        image, wanted = incoming.image, incoming.exported_id
        if (
            not wanted
            or wanted in in_use
            or not image.digest.startswith(episode.keys.get(wanted, (0, ""))[1])
        ):
            return incoming
        in_use.add(wanted)
        return incoming._replace(image=image._replace(id=wanted))

    contents, notices = dict(episode.contents), []
    for role, incoming in images.items():
        contents[role], skipped = edit(episode.contents[role], list(map(named, incoming)))
        notices += skipped
    if "holdout" in images:
        contents["holdout"], corrections = _corrected(contents["holdout"], images["holdout"])
        notices += corrections
    for role in sorted(images.keys() - {"support"}):  # it may have been added to since the last upload
        staying = {image.digest for image in images_of(*contents.values())}
        before = images_of(episode.contents[role])
        if gone := sum(image.digest not in staying for image in before):
            message = (
                f"{gone:,} of the {len(before):,} {role} images were not in the upload, and were removed. "
                f"Restore version {episode.header.version} to get them back."
            )
            notices.append(Notice("images_removed", None, message))
    return contents, notices


def move(episode: StoredEpisode, moves: Sequence[Move]) -> Moved:
    """Each image keeps its id. Where its new class holds the same bytes, it covers that copy while it stays."""
    rows = {
        role: {image.id: (label, image) for label, image in rows_of(manifest)}
        for role, manifest in episode.contents.items()
    }
    touched, arrived = set[Role](), set[str]()
    for each in moves:
        image_id = each.id
        if not (was_role := next((role for role in rows if image_id in rows[role]), None)):
            raise edits.image_not_found(image_id[:80])
        was_label, image = rows[was_role][image_id]
        role, label, image = _placed(each, was_role, was_label, image)
        if (role, label) != (was_role, was_label):
            del rows[was_role][image_id]
            image = image._replace(class_id="", joined=0, object_class_ids=())
            arrived.add(image_id)
        rows[role][image_id] = label, image
        touched |= {was_role, role}

    # A class keeps its place, even if all of its images are exchanged.
    moved = {role: _in_order(grouped(rows[role].values()), episode.contents[role]) for role in touched}
    notices = [
        Notice(
            "duplicate_image",
            covered.name,
            f"{covered.name} has the same bytes as {image.name}, and is set aside while that is in its class.",
        )
        for manifest in moved.values()
        for images in manifest.values()
        for image in images
        if image.id in arrived
        for covered in image.covers[-1:]
    ]
    return episode.contents | moved, notices


def _placed(move: Move, was_role: Role, was_label: str, image: StoredImage) -> tuple[Role, str, StoredImage]:
    """Give where a move takes an image, and the image with its new marks."""
    is_marked = move.marks.get("objects") is not None
    role = move.role or ("support" if is_marked and was_role != "holdout" else was_role)
    image = image._replace(**move.marks)
    if "objects" in move.marks:
        image = image._replace(object_class_ids=())
    if role in ("pool", "reject"):
        if is_marked:
            raise InvalidError("invalid_body", f"{move.id}: only the support and the holdout take `objects`.")
        return role, UNLABELLED if role == "pool" else move.label or was_label, image._replace(objects=None)
    if image.objects is None:
        if not (label := move.label or was_label):
            raise InvalidError("missing_label", f"{move.id} needs a label, or `objects`, to join the {role}.")
        return role, label, image
    if not is_marked and (move.label or move.marks.get("boxes")):
        raise InvalidError(
            "is_a_frame",
            f"{move.id} is a frame, whose labels and boxes are those of its `objects`. Change those.",
        )
    return role, UNLABELLED, image._replace(boxes=())


def remove_class(episode: StoredEpisode, label: str) -> Moved:
    """Its objects leave their frames, which stay."""
    support, notices = edits.remove_class(episode.snapshot.members, label)
    return episode.contents | {"support": _with_images(_objects_renamed(support, {label: None}))}, notices


def retire(episode: StoredEpisode, label: str) -> Moved:
    """A class becomes rejects."""
    frames = episode.contents["support"].get(UNLABELLED, ())
    if any(each.label == label for frame in frames for each in frame.objects or ()):
        raise ConflictError(
            "is_a_frame",
            f"{label!r} has objects in frames, and only whole images can be rejects. Remove the class instead.",
        )
    members = rows_of({label: edits.class_of(episode.snapshot.members, label)})
    return move(episode, [Move(image.id, label, "reject") for _, image in members])


def rename(episode: StoredEpisode, names: Mapping[str, str], *, merge: bool) -> Moved:
    """A reject that came from a renamed class follows it."""
    support, notices = edits.rename(episode.snapshot.members, names, merge=merge)
    rejects = grouped(
        (names.get(label, label), image) for label, image in rows_of(episode.contents["reject"])
    )
    return episode.contents | {
        "support": _with_images(_objects_renamed(support, names)),
        "reject": rejects,
    }, notices


def restore(episode: StoredEpisode, snapshot: Snapshot, pinned: Mapping[Role, Manifest]) -> Moved:
    """Undo all that later versions did. What was done to the holdout and the pool between versions stays.

    But a tag's `pinned` holdout is put back as it was, and so is any image of its pool that would be in no set.
    """
    places = {**history.places(episode.contents), **history.undo_since(episode, snapshot.header.version)}
    for _, image in rows_of(pinned.get("pool", {})):
        places[image.id] = places.get(image.id) or ("pool", image)
    holdout: dict[str, Any] = {
        image.id: ("holdout", image) for _, image in rows_of(pinned.get("holdout", {}))
    }
    returned = sum(places.get(id_) != place for id_, place in holdout.items())
    contents = _put_back(snapshot, places | holdout)
    message = f"{returned:,} of the tag's holdout images had been changed or removed, and were put back."
    return contents, [Notice("holdout_restored", None, message)] * bool(returned)


def undo(episode: StoredEpisode, snapshot: Snapshot) -> Moved:
    """Undo the last step, given the version before it."""
    return _put_back(snapshot, {**history.places(episode.contents), **episode.step_undo[-1]}), []


def check_places(episode: StoredEpisode, expected: Mapping[str, tuple[Role, str | None]]) -> None:
    """Raise unless each of these images has that role and, if one is given, that label."""
    for role, manifest in episode.contents.items():
        for label, image in rows_of(manifest):
            if expected.get(image.id, (role, None)) not in ((role, None), (role, label)):
                place = (
                    f"the {role}, as {label!r}"
                    if label
                    else "the rejects"
                    if role == "reject"
                    else f"the {role}"
                )
                raise StaleError("image_moved", f"{image.name} has been moved since: it is now in {place}.")


def _put_back(snapshot: Snapshot, places: dict[str, tuple[Role, StoredImage] | None]) -> Contents:
    for _, image in rows_of(snapshot.manifest, snapshot.rejects):
        places.pop(image.id, None)

    contents: Contents = {"support": snapshot.manifest, "reject": snapshot.rejects}
    for role in history.UNVERSIONED:
        images = (place[1] for place in places.values() if place and place[0] == role)
        contents[role] = classes.labelled(images, snapshot.labels)
    return contents


def _corrected(holdout: Manifest, sent: Sequence[Incoming]) -> Edited:
    """An image that is sent again under another label loses its old one, and keeps its id and its marks."""
    rows = rows_of(holdout)
    staying, notices = relabelled(
        (Identity(label, image.name, image.digest) for label, image in rows),
        [Identity(label, image.name, image.digest) for label, image, *_ in sent],
    )
    stale = {rows[place][1].digest: rows[place][1] for place in set(range(len(rows))).difference(staying)}

    def continued(image: StoredImage) -> StoredImage:
        if image.joined or not (old := stale.pop(image.digest, None)):
            return image
        if old.objects is not None or image.objects is not None:  # its marks are what has changed
            return image
        return old._replace(name=image.name, metadata=image.metadata or old.metadata, class_id="", joined=0)

    return grouped((label, continued(image)) for label, image in map(rows.__getitem__, staying)), notices


def _objects_renamed(support: Manifest, names: Mapping[str, str | None]) -> Manifest:
    """Those that get no name go."""

    def renamed(frame: StoredImage) -> StoredImage:
        objects = (
            replace(each, label=label)
            for each in frame.objects or ()
            if (label := names.get(each.label, each.label))
        )
        return frame._replace(objects=tuple(objects), covers=tuple(map(renamed, frame.covers)))

    return support | {UNLABELLED: list(map(renamed, support.get(UNLABELLED, ())))}


def _with_images(members: Manifest) -> Manifest:
    return {label: images for label, images in members.items() if images}


def _in_order(manifest: Manifest, before: Manifest) -> Manifest:
    return {label: manifest[label] for label in before | manifest if label in manifest}
