"""What a change would make of an episode, worked out without the store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fewsight.datasets.listing import EpisodeOptions
from fewsight.episode.study import check_normal, studied_of
from fewsight.results import PATCHES, Notice, Role
from fewsight_service.episodes import history, moves
from fewsight_service.episodes.edits import check_count
from fewsight_service.episodes.progress import Progress
from fewsight_service.problems import ConflictError, StaleError
from fewsight_service.records import (
    ROLES,
    ClassMetadata,
    Contents,
    Header,
    Manifest,
    StoredEpisode,
    Version,
    Versions,
    images_of,
    new_token,
    no_contents,
    now,
)
from fewsight_service.settings import Limits
from fewsight_service.spool import Read

_EPISODE_BYTES = 1024  # what an empty episode counts for, so that a quota bounds their number too
_COUNTED: dict[Role, str] = {
    "support": "images",
    "reject": "rejects",
    "holdout": "holdout images",
    "pool": "pool images",
}


class ChangedOptions(EpisodeOptions, total=False):
    ttl_seconds: int | None
    """Sets `expires_at`, counting from when the change is made, however long its upload took."""


@dataclass(frozen=True)
class Change:
    summary: str  # what the list of versions says of it
    edit: moves.Edit = moves.unchanged
    options: ChangedOptions = field(default_factory=ChangedOptions)
    pictures: Mapping[str, Read] = field(default_factory=dict)  # of the images that `edit` may add
    renames: Mapping[str, str] = field(default_factory=dict)  # that `edit` makes, and that `normal` follows
    metadata: ClassMetadata = field(default_factory=dict)  # of these classes; "" clears one's
    edit_versions: Callable[[Versions], Versions] = lambda versions: versions
    may_create: bool = False
    always_a_version: bool = False
    by_a_query: bool = False  # such a change makes no user's view stale
    if_match: str | None = None
    progress: Progress = field(default_factory=Progress)


class Plan(NamedTuple):
    old: StoredEpisode | None
    new: StoredEpisode  # `old` itself if nothing would change
    notices: list[Notice]

    @property
    def image_ids(self) -> list[str]:
        return self.new.image_ids


def check_match(header: Header | None, if_match: str | None) -> None:
    """Besides an ETag, a bare version number will do."""
    if if_match is None:
        return
    tags = {
        tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")
    }  # a proxy may weaken ours
    if not (header and tags & {"*", header.etag.strip('"'), str(header.version)}):
        state = (
            f"it is now at version {header.version}, with the ETag {header.etag}" if header else "it is gone"
        )
        raise StaleError("stale_version", f"The episode has changed since that view: {state}. Read it again.")


def plan(old: StoredEpisode | None, change: Change, limits: Limits, bytes_per_token: int) -> Plan:
    check_match(old.header if old else None, change.if_match)
    base = old or StoredEpisode(
        Header(name=None, method="icrl", created_at=now(), expires_at=None), no_contents()
    )
    (contents, notices), versions = change.edit(base), change.edit_versions(base.versions)
    header = _with_options(base.header, change, contents["support"])
    changed = {role for role in ROLES if list(contents[role].items()) != list(base.contents[role].items())}
    metadata = _class_metadata(base.metadata, change, contents["support"])
    refits = not old or _fit_inputs(header, contents) != _fit_inputs(base.header, base.contents)
    relabels = bool(changed & {"support", "reject"}) or metadata != base.metadata
    is_version = refits or relabels or header != base.header or change.always_a_version
    if old and not (is_version or changed or versions != base.versions):
        return Plan(old, old, notices)

    _check_growth(base.contents, contents, limits)
    revision = new_token()
    header = replace(
        header,
        version=header.version + is_version,
        revision=revision,
        support=revision if refits else header.fit + revision if relabels else header.support,
        holdout=revision if "holdout" in changed else header.holdout,
        pool=revision if "pool" in changed else header.pool,
        edited=(header.edited or header.revision) if change.by_a_query else "",
        class_count=len(contents["support"]),
        image_count=len(images_of(contents["support"])),
        reject_count=len(images_of(contents["reject"])),
        holdout_count=len(images_of(contents["holdout"])),
        pool_count=len(images_of(contents["pool"])),
    )
    versions = history.pruned(
        versions, limits.max_versions, Version(header, now(), change.summary) if is_version else None
    )
    new = StoredEpisode(header, contents, versions, metadata=metadata)
    new = new._replace(holdings=history.held(base.holdings, versions, base.snapshot, new.snapshot))
    size = (
        _EPISODE_BYTES
        + sum(new.sizes.values())
        + sum(map(len, metadata.values()))
        + sum(len(image.metadata) for image in images_of(*contents.values()))
        + bytes_per_token * _studied_tokens(header, contents["support"])
    )
    return Plan(old, new._replace(header=replace(header, size=size)), notices)


def _fit_inputs(header: Header, contents: Contents) -> object:
    """All that a fit depends on, which no label is."""
    classes = [
        (label == header.normal, [(image.id, image.digest, image.boxes) for image in images])
        for label, images in contents["support"].items()
    ]
    return classes, [(image.id, image.digest) for image in images_of(contents["reject"])], header.detail


def _class_metadata(before: ClassMetadata, change: Change, support: Manifest) -> ClassMetadata:
    """It follows a rename, and goes with its class. In a merge, that of the class that keeps its label wins."""
    renamed = {change.renames[label]: text for label, text in before.items() if label in change.renames}
    staying = {label: text for label, text in before.items() if label not in change.renames}
    return {
        label: text
        for label, text in {**renamed, **staying, **change.metadata}.items()
        if text and label in support
    }


def _with_options(header: Header, change: Change, support: Manifest) -> Header:
    options: dict[str, Any] = {
        "normal": header.normal and change.renames.get(header.normal, header.normal),
        **change.options,
    }
    if "ttl_seconds" in options:
        seconds = options.pop("ttl_seconds")
        options["expires_at"] = seconds and now() + 1000 * seconds
    if normal := options["normal"]:
        if normal not in support and "normal" not in change.options:
            raise ConflictError(
                "normal_class_needed",
                f"This would remove {normal!r}, the episode's normal class. First clear or change `normal`.",
            )
        check_normal(normal, support)
    return replace(header, **options)


def _check_growth(before: Contents, after: Contents, limits: Limits) -> None:
    """A limit that was lowered must not stop anyone from making an episode smaller."""
    if len(after["support"]) > len(before["support"]):
        check_count("classes", len(after["support"]), limits.max_classes)
    for role, what in _COUNTED.items():
        if (count := len(images_of(after[role]))) > len(images_of(before[role])):
            check_count(what, count, limits.most(role))


def _studied_tokens(header: Header, support: Manifest) -> int:
    """About how many an inspection keeps. A defect's are kept from four sides."""
    fine = PATCHES["high"] if header.detail == "high" else 0
    return sum(
        studied_of(len(images), len(support), is_normal=label == header.normal)
        * (PATCHES["standard"] * (1 if label == header.normal else 4) + fine)
        for label, images in (support.items() if header.normal else ())
    )
