"""Versions, tags and undo records, as pure functions. A picture stays for as long as any of them holds it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

from fewsight.results import Role
from fewsight_service.problems import ConflictError, NotFoundError, TooLargeError
from fewsight_service.records import (
    Contents,
    Header,
    Step,
    StoredEpisode,
    StoredImage,
    Tag,
    Undo,
    Version,
    Versions,
    rows_of,
)

UNVERSIONED: tuple[Role, ...] = ("holdout", "pool")
_OF_A_VERSION = (
    "name",
    "method",
    "normal",
    "detail",
    "normal_share",
    "unknown_below",
    "words",
    "crop",
    "finds_objects",
    "version",
    "labels_revision",
    "class_count",
    "image_count",
    "reject_count",
)


def resolve(versions: Versions, wanted: str) -> Header:
    """`wanted` is a number or a tag."""
    is_number = wanted.isascii() and wanted.isdecimal()
    if not is_number and wanted not in versions.tags:
        raise tag_not_found(wanted)
    number = int(wanted) if is_number else versions.tags[wanted].version
    for version in versions.kept:
        if version.header.version == number:
            return version.header
    raise version_not_found(number, versions.kept[-1].header.version)


def header_at(today: Header, versions: Versions, wanted: str) -> Header:
    """That version's header, with today's expiry, and with today's holdout and pool unless a tag has pinned its own."""
    then = resolve(versions, wanted)
    header = replace(today, **{name: getattr(then, name) for name in _OF_A_VERSION})
    if not (tag := versions.tags.get(wanted)):
        return header
    header = replace(header, pool_revision=tag.pool, pool_count=tag.pool_count)
    return (
        replace(header, holdout_revision=tag.holdout, holdout_count=tag.holdout_count)
        if tag.holdout
        else header
    )


def version_not_found(number: int, latest: int) -> NotFoundError:
    cause = "is no longer kept" if 1 <= number <= latest else f"doesn't exist: the latest is {latest}"
    return NotFoundError("version_not_found", f"Version {number} {cause}.")


def tag_not_found(tag: str) -> NotFoundError:
    return NotFoundError("tag_not_found", f"The episode has no tag {tag[:64]!r}.")


def tagged(episode: StoredEpisode, tag: str, wanted: str, most: int) -> Versions:
    versions = episode.versions
    if tag not in versions.tags and len(versions.tags) >= most:
        raise TooLargeError(
            "too_many_tags", f"The episode has {len(versions.tags)} tags; the limit is {most}."
        )
    pinned = Tag.pinning(resolve(versions, wanted).version, episode.header)
    return replace(versions, tags={**versions.tags, tag: pinned})


def untagged(episode: StoredEpisode, tag: str) -> Versions:
    tags = dict(episode.versions.tags)
    if not tags.pop(tag, None):
        raise tag_not_found(tag)
    return replace(episode.versions, tags=tags)


def pruned(versions: Versions, latest: int, new: Version | None = None) -> Versions:
    """The `latest` so many, and every one that a tag or an undo needs."""
    kept, held = (*versions.kept, new) if new else versions.kept, {tag.version for tag in versions.held}
    oldest = kept[-1].header.version - latest + 1
    return replace(
        versions,
        kept=tuple(each for each in kept if each.header.version in held or each.header.version >= oldest),
    )


def places(contents: Contents) -> dict[str, tuple[Role, StoredImage]]:
    """Where each image of the holdout and the pool is, by id."""
    return {image.id: (role, image) for role in UNVERSIONED for _, image in rows_of(contents[role])}


def undo_of(before: Contents, after: Contents) -> Undo:
    """What a change did to the sets that no version holds."""
    if all(before[role] is after[role] for role in UNVERSIONED):
        return {}
    old, new = places(before), places(after)
    return {id_: old.get(id_) for id_ in old | new if old.get(id_) != new.get(id_)}


def undo_for(versions: Versions, undo: Mapping[int, Undo]) -> dict[int, Undo]:
    """Hand each record to the nearest kept version before it. An image's earliest place wins."""
    kept, merged = [each.header.version for each in versions.kept], dict[int, Undo]()
    for number in sorted(undo):
        if undo[number] and (after := bisect_right(kept, number)):
            owner = kept[after - 1]
            merged[owner] = {**undo[number], **merged[owner]} if owner in merged else undo[number]
    return merged


def undo_since(episode: StoredEpisode, version: int) -> Undo:
    """Where the images that later versions touched had been before."""
    later = sorted((number for number in episode.undo if number >= version), reverse=True)
    return {id_: place for number in later for id_, place in episode.undo[number].items()}


def last_step(versions: Versions, name: str) -> Step:
    if versions.steps and versions.steps[-1].name == name:
        return versions.steps[-1]
    if any(step.name == name for step in versions.steps):
        raise ConflictError("not_the_last_change", f"Later changes must be undone before {name!r} can be.")
    raise NotFoundError(
        "nothing_to_undo",
        f"There is no change {name!r} to undo. It was never made, has been undone or forgotten, "
        "or was followed by a change without an Undo-Name.",
    )


def with_step(
    base: StoredEpisode, contents: Contents, versions: Versions, name: str | None, most: int
) -> tuple[Versions, tuple[Undo, ...]]:
    """Record the change that makes these of `base`. One without a name can't be undone, nor can any before it."""
    if not name:
        return replace(versions, steps=()), ()
    old, new = base.versions.tags, versions.tags
    tags = {tag: old.get(tag) for tag in {*old, *new} if old.get(tag) != new.get(tag)}
    steps = (*base.versions.steps, Step(name, base.header.version, tags))
    return replace(versions, steps=steps[-most:]), (*base.step_undo, undo_of(base.contents, contents))[-most:]


def before_last_step(episode: StoredEpisode) -> Versions:
    """Its tags and its steps as they were. The versions that were made since stay."""
    *steps, last = episode.versions.steps
    tags = {name: tag for name, tag in {**episode.versions.tags, **last.tags}.items() if tag}
    return replace(episode.versions, tags=tags, steps=tuple(steps))
