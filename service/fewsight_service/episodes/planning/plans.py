"""What a change would make of an episode, worked out without the store."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from fewsight.datasets.listing import EpisodeOptions
from fewsight.datasets.marks import CropError, finds_objects
from fewsight.datasets.words import check_without_normal, described_classes
from fewsight.results import Box, Notice, Role
from fewsight_service.episodes.planning import classes, history, moves, words
from fewsight_service.episodes.planning.edits import check_count
from fewsight_service.problems import ConflictError
from fewsight_service.records import (
    ROLES,
    UNLABELLED,
    ClassLabels,
    ClassMetadata,
    Contents,
    Header,
    Manifest,
    Receipt,
    Snapshot,
    Step,
    StoredEpisode,
    Version,
    Versions,
    images_of,
    new_token,
    no_contents,
    now,
    part_name,
    rows_of,
)
from fewsight_service.settings import Limits
from fewsight_service.spool import Read
from fewsight_service.store import refs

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
    renames: Mapping[str, str] = field(
        default_factory=dict
    )  # that `edit` makes; the holdout and `normal` follow
    labels: ClassLabels | None = None  # in place of today's
    metadata: ClassMetadata = field(default_factory=dict)  # of these classes; "" clears one's
    descriptions: Mapping[str, str] = field(default_factory=dict)  # likewise, by their labels after `renames`
    removes: Callable[[str], bool] = lambda _: False  # the classes that go, whatever words they have
    edit_versions: Callable[[StoredEpisode], Versions] = lambda episode: episode.versions
    may_create: bool = False
    always_a_version: bool = False
    replaces: bool = (
        False  # so it is a version, and can be undone, even if only the holdout or the pool changes
    )
    forgets: bool = False  # the receipts of earlier changes
    undo_name: str | None = None  # under which it can be undone
    undoes: bool = False  # the last step
    notices: Sequence[Notice] = ()  # from before it was planned
    added: Callable[[Contents], list[str]] | None = None  # finds an upload's ids in the new episode


class Plan(NamedTuple):
    old: StoredEpisode | None
    new: StoredEpisode  # `old` itself if nothing would change
    receipt: Receipt
    growth: int = 0
    """The bytes that it needs room for. It is 0 for a change that adds only to the records of the past."""

    @property
    def image_ids(self) -> list[str]:
        return self.new.image_ids


def renaming(summary: str, names: Mapping[str, str], options: ChangedOptions, *, merge: bool) -> Change:
    return Change(summary, lambda episode: moves.rename(episode, names, merge=merge), options, renames=names)


def removing(label: str, *, retire: bool) -> Change:
    verb, edit = ("Retired", moves.retire) if retire else ("Removed", moves.remove_class)
    return Change(f"{verb} the class {label}", partial(edit, label=label), removes=lambda each: each == label)


def restoring(snapshot: Snapshot, pinned: Mapping[Role, tuple[str, Manifest]]) -> Change:
    """That version becomes a new one, with these revisions of the sets that its tag pins. The expiry stays."""
    header, then = snapshot.header, snapshot.classes
    needed = {part_name("support", header.labels_revision)} | {
        part_name(role, revision) for role, (revision, _) in pinned.items()
    }

    def edit(episode: StoredEpisode) -> moves.Moved:
        history.resolve(episode.versions, str(header.version))
        if not needed <= episode.versions.parts:  # so its pictures may have gone
            raise history.version_not_found(header.version, header.version)
        return moves.restore(episode, snapshot, {role: manifest for role, (_, manifest) in pinned.items()})

    return Change(
        f"Restored version {header.version}",
        edit,
        ChangedOptions(
            name=header.name,
            method=header.method,
            normal=header.normal,
            detail=header.detail,
            normal_share=header.normal_share,
            unknown_below=header.unknown_below,
            words=header.words,
            crop=header.crop,
        ),
        labels=snapshot.labels,
        metadata={label: snapshot.metadata.get(label, "") for label in then},
        descriptions=then,
        removes=lambda label: label not in then,
        always_a_version=True,
    )


def forgetting() -> Change:
    """The untagged past goes, and nothing can be undone."""

    def forget(episode: StoredEpisode) -> Versions:
        return history.pruned(replace(episode.versions, steps=()), 1)

    return Change("", edit_versions=forget, forgets=True)


def undoing(step: Step, snapshot: Snapshot) -> Change:
    """`snapshot` is the version before that step. The undo makes a version only if the step made one."""

    def edit(episode: StoredEpisode) -> moves.Moved:
        if history.last_step(episode.versions, step.name) != step:
            raise ConflictError(
                "not_the_last_change", f"Another change has since taken the name {step.name!r}."
            )
        return moves.undo(episode, snapshot)

    return replace(
        restoring(snapshot, {}),
        summary=f"Undid the change after version {step.version}",
        edit=edit,
        edit_versions=history.before_last_step,
        always_a_version=False,
        undoes=True,
    )


def plan(old: StoredEpisode | None, change: Change, limits: Limits, bytes_per_token: int) -> Plan:
    base = old or StoredEpisode(
        Header(name=None, method="icrl", created_at=now(), expires_at=None), no_contents()
    )
    edited, notices = change.edit(base)
    new = _next(base, edited, change, limits, is_first=not old)
    notices += words.left_with_nothing(base.snapshot, new.snapshot, _staying(base.snapshot, change))
    receipt = Receipt(
        new.header,
        not old,
        [*change.notices, *notices],
        change.added(new.contents) if change.added else None,
        new.versions.numbers,
    )
    growth = new.header.size - base.header.size
    tokens = bytes_per_token * max(0, _token_count(new) - _token_count(base))
    grows = tokens or growth > refs.past_bytes(new) - refs.past_bytes(base)
    return Plan(old, new, receipt, max(1, growth + tokens) if grows else 0)


def _next(
    base: StoredEpisode, edited: Contents, change: Change, limits: Limits, *, is_first: bool
) -> StoredEpisode:
    labels = classes.renamed(base, change.renames) if change.labels is None else change.labels
    contents, versions = _arranged(base, edited, labels), change.edit_versions(base)
    support = contents["support"]
    header = _with_options(base.header, change, support)
    header = replace(header, finds_objects=finds_objects(rows_of(support), header.normal))
    examples = Snapshot(header, support, {}).examples
    described = described_classes(
        _staying(base.snapshot, change), change.descriptions, examples, words=header.words
    )
    snapshot = Snapshot(header, support, contents["reject"], described=described)
    check_without_normal(header.normal, has_words=snapshot.has_words)
    header.task().check(support)
    _check_crop(base, contents, header.crop, change)
    changed = {role for role in ROLES if list(contents[role].items()) != list(base.contents[role].items())}
    metadata = _class_metadata(base.metadata, change, snapshot.classes)
    refits = is_first or fit_inputs(snapshot) != fit_inputs(base.snapshot)
    relabels = bool(changed & {"support", "reject"})
    relabels |= (metadata, labels, described) != (base.metadata, base.labels, base.described)
    is_version = refits or relabels or header != base.header or change.always_a_version
    is_version |= change.replaces and bool(changed)
    if not (is_version or changed or versions != base.versions):
        return base

    _check_growth(base, contents, len(snapshot.classes), limits)
    if change.undoes:
        step_undo = base.step_undo[:-1]
    else:
        name = None if is_first or change.forgets else change.undo_name
        versions, step_undo = history.with_step(base, contents, versions, name, limits.max_versions)
    revision = new_token()
    header = replace(
        header,
        version=header.version + is_version,
        undo_name=versions.steps[-1].name if versions.steps else None,
        revision=revision,
        labels_revision=revision
        if refits
        else header.fit_revision + revision
        if relabels
        else header.labels_revision,
        holdout_revision=revision if "holdout" in changed else header.holdout_revision,
        pool_revision=revision if "pool" in changed else header.pool_revision,
        class_count=len(snapshot.classes),
        image_count=len(images_of(contents["support"])),
        reject_count=len(images_of(contents["reject"])),
        holdout_count=len(images_of(contents["holdout"])),
        pool_count=len(images_of(contents["pool"])),
    )
    versions = history.pruned(
        versions, limits.max_versions, Version(header, now(), change.summary) if is_version else None
    )
    undo = {base.header.version: history.undo_of(base.contents, contents)} if is_version else {}
    new = StoredEpisode(header, contents, metadata, labels, described, versions, step_undo=step_undo)
    return refs.sized(
        replace(
            new,
            refs=refs.held(base.refs, versions.parts, new.parts),
            undo=history.undo_for(versions, {**base.undo, **undo}),
        )
    )


def _arranged(base: StoredEpisode, contents: Contents, labels: ClassLabels) -> Contents:
    """An image that has just joined the holdout gets its class by today's labels. All then take the new ones."""
    return contents | {
        role: classes.labelled(classes.enrolled(contents[role], base.labels, 1000 * now()), labels)
        for role in history.UNVERSIONED
        if contents[role] is not base.contents[role] or (role == "holdout" and labels != base.labels)
    }


def fit_inputs(snapshot: Snapshot) -> object:
    """All that a fit depends on. A label is part of it only if its class has words."""
    named, descriptions = snapshot.header.task().named_classes, snapshot.descriptions
    examples = snapshot.examples
    support = [
        (
            [label == each for each in named],
            descriptions.get(label),
            [(image.id, image.digest, image.boxes) for image in images],
        )
        for label, images in examples.items()
    ]
    rejects = [(image.id, image.digest) for image in images_of(snapshot.rejects)]
    frames = [image.id for image in snapshot.manifest.get(UNLABELLED, ()) if snapshot.header.finds_objects]
    settings = snapshot.header.detail, snapshot.header.normal_share
    return support, rejects, frames, settings, descriptions, descriptions.keys() - examples


def _staying(before: Snapshot, change: Change) -> dict[str, str]:
    """The classes that the change doesn't remove, under their new labels, each with its description so far."""
    kept = {label: text for label, text in before.classes.items() if not change.removes(label)}
    return words.carried(kept, change.renames)


def _class_metadata(before: ClassMetadata, change: Change, labels: Container[str]) -> ClassMetadata:
    """It follows a rename, and goes with its class."""
    after = {**words.carried(before, change.renames), **change.metadata}
    return {label: text for label, text in after.items() if text and label in labels}


def _with_options(header: Header, change: Change, support: Manifest) -> Header:
    options: dict[str, Any] = {
        "normal": header.normal and change.renames.get(header.normal, header.normal),
        **change.options,
    }
    if "ttl_seconds" in options:
        seconds = options.pop("ttl_seconds")
        options["expires_at"] = seconds and now() + 1000 * seconds
    if (normal := options["normal"]) and normal not in support and "normal" not in change.options:
        raise ConflictError(
            "normal_class_needed",
            f"This would remove {normal!r}, the episode's normal class. First clear or change `normal`.",
        )
    return replace(header, **options)


def _check_growth(before: StoredEpisode, after: Contents, class_count: int, limits: Limits) -> None:
    """A limit that was lowered must not stop anyone from making an episode smaller."""
    if class_count > before.header.class_count:
        check_count("classes", class_count, limits.max_classes)
    for role, what in _COUNTED.items():
        if (count := len(images_of(after[role]))) > len(images_of(before.contents[role])):
            check_count(what, count, limits.most(role))
        if (count := _object_count(after[role])) > _object_count(before.contents[role]):
            check_count("objects", count, limits.most(role))


def _object_count(manifest: Manifest) -> int:
    return sum(len(frame.objects or ()) for frame in manifest.get(UNLABELLED, ()))


def _check_crop(before: StoredEpisode, after: Contents, crop: Box | None, change: Change) -> None:
    """Every picture must hold that part of its original. An upload may have been cut before the crop changed."""
    if crop != before.header.crop or change.pictures:
        for _, image in rows_of(*after.values()):
            if image.crop != crop and (crop != before.header.crop or image.id in change.pictures):
                raise CropError.of(image, crop)


def _token_count(episode: StoredEpisode) -> int:
    sizes = {label: len(images) for label, images in episode.contents["support"].items()}
    return episode.snapshot.task().token_count(sizes)
