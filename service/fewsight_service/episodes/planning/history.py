"""Versions, tags and undo records, as pure functions. A picture stays for as long as any of them holds it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace

from fewsight.results import Role
from fewsight_service.problems import NotFoundError, TooLargeError
from fewsight_service.records import (
    Contents,
    Header,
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
    """The `latest` so many, and every tagged one."""
    kept, tags = (*versions.kept, new) if new else versions.kept, versions.numbers.values()
    oldest = kept[-1].header.version - latest + 1
    return replace(
        versions,
        kept=tuple(each for each in kept if each.header.version in tags or each.header.version >= oldest),
    )


def places(contents: Contents) -> dict[str, tuple[Role, StoredImage]]:
    """Where each image of the holdout and the pool is, by id."""
    return {image.id: (role, image) for role in UNVERSIONED for _, image in rows_of(contents[role])}


def undo_of(before: Contents, after: Contents) -> Undo:
    """What a change that makes a version did to the sets that no version holds."""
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
