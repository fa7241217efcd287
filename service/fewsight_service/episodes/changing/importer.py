"""Uploaded files to a change. All are read before any is embedded, to refuse quickly."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from fewsight.datasets.animations import Animations
from fewsight.datasets.listing import Entry, Listing, digest_of
from fewsight.datasets.marks import check_object_count, finds_objects, labels_in, still_to_cut
from fewsight.datasets.words import check_without_normal, described_classes
from fewsight.errors import ImageError
from fewsight.images import is_detailed, picture_size
from fewsight.results import Box, Notice, Role
from fewsight.tasks import task_for
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.changing.writer import Changed, Writer
from fewsight_service.episodes.loading.features import SupportFeatures
from fewsight_service.episodes.loading.reader import Reader
from fewsight_service.episodes.planning import edits, moves
from fewsight_service.episodes.planning.edits import Incoming
from fewsight_service.episodes.planning.plans import Change, ChangedOptions
from fewsight_service.problems import ConflictError, unreadable
from fewsight_service.records import (
    ROLES,
    UNLABELLED,
    Address,
    Contents,
    StoredImage,
    new_image_id,
    now,
    rows_of,
)
from fewsight_service.settings import Limits
from fewsight_service.spool import Read, Spool
from fewsight_service.tasks import each

_DEFAULTS = ChangedOptions(
    name=None,
    method="icrl",
    expires_at=None,
    normal=None,
    detail="standard",
    normal_share=None,
    unknown_below=None,
    words=False,
    crop=None,
)


class Sent(NamedTuple):
    """An upload's images."""

    listing: Listing
    skip_unreadable: bool = False
    is_staged: bool = False
    descriptions: Mapping[str, str] = {}  # that came beside the images


class _Pictures(NamedTuple):
    """What an episode keeps of each image."""

    of_objects: bool
    crop: Box | None


class Importer:
    def __init__(
        self, engine: Engine, features: SupportFeatures, reader: Reader, writer: Writer, limits: Limits
    ) -> None:
        self._engine = engine
        self._features = features
        self._reader = reader
        self._writer = writer
        self._limits = limits

    async def put(self, address: Address, sent: Sent, given: ChangedOptions, terms: Terms) -> Changed:
        """Creates the episode, or replaces its support and options, and each other set that the upload has."""
        listing, notices = sent.listing, []
        options = cast(
            ChangedOptions, {**_DEFAULTS, "normal": listing.normal, **(listing.options or {}), **given}
        )
        if "ttl_seconds" not in given and (expiry := options["expires_at"]) and expiry <= now():
            options["expires_at"] = None
            message = "The exported episode has expired since, so this one is kept until it is deleted."
            notices.append(Notice("expiry_passed", None, message))
        with_images = dict.fromkeys(labels_in(listing.entries), "")
        described = described_classes(
            listing.described, sent.descriptions, with_images, words=options["words"]
        )
        classes = with_images | described
        self._writer.check(options, described.values())  # fail before the work
        check_without_normal(options["normal"], has_words=options["words"] or bool(described))
        task_for(options["normal"], options["detail"]).check(with_images)
        entries = {
            role: listing.others.get(role, [])
            for role in (listing.others if listing.options is None else ROLES)
        }
        is_export = listing.options is not None  # which says all that its classes have
        change = Change(
            "Uploaded",
            options=options,
            may_create=True,
            replaces=True,
            metadata={label: listing.metadata.get(label, "") for label in classes if is_export},
            descriptions={
                label: text for label, text in classes.items() if is_export or label in sent.descriptions
            },
            removes=lambda label: label not in classes,
            always_a_version=not sent.is_staged,  # a folder that is pushed every night must not use up the versions
            notices=notices,
        )
        entries["support"] = listing.entries
        of_objects = finds_objects([(entry.label, entry) for entry in listing.entries], options["normal"])
        kept = _Pictures(of_objects, options["crop"])
        return await self._apply(address, sent, entries, edits.replace_all, change, terms, kept)

    async def add(
        self, address: Address, sent: Sent, role: Role, terms: Terms, *, replacing: bool = False
    ) -> Changed:
        change = Change(
            "Replaced classes with" if replacing else "Rejected" if role == "reject" else "Added",
            replaces=replacing,
        )
        edit = edits.replace_classes if replacing else edits.add
        entries = sent.listing.adding_to(role)
        header = await self._reader.header(address)
        kept = _Pictures(header.finds_objects, header.crop)
        return await self._apply(address, sent, entries, edit, change, terms, kept)

    async def _apply(
        self,
        address: Address,
        sent: Sent,
        entries: Mapping[Role, Sequence[Entry]],
        edit: moves.Upload,
        change: Change,
        terms: Terms,
        kept: _Pictures,
    ) -> Changed:
        """The change's summary is a verb, which this completes."""
        labels = {*labels_in(entries.get("support", ())), *change.descriptions}
        edits.check_count("classes", len(labels), self._limits.max_classes)
        placed = [(role, entry) for role, some in entries.items() for entry in some]
        for _, entry in placed:
            check_object_count(entry.path, entry.objects, self._limits.max_objects)
            if still_to_cut(entry, kept.crop) and sent.is_staged and sent.listing.options is None:
                raise ConflictError(
                    "crop_needs_originals",
                    "A crop is cut from the originals. Stage the upload again, with its `crop`.",
                )
        terms.total = len(placed)
        with closing(Spool()) as spool:
            reduce = partial(self._reduce, spool, terms, kept)
            files = (animations := Animations()).watching(entry for _, entry in placed)
            results = await each(files, reduce, self._engine.window)
            images: dict[Role, list[Incoming]] = {role: [] for role in entries}
            pictures, skipped = dict[str, Read](), []
            for (role, entry), result in zip(placed, results, strict=True):
                if isinstance(result, ImageError):
                    message = f"{entry.path} was left out. {result.message}"
                    skipped.append(Notice("unreadable_image", entry.path, message))
                else:
                    images[role].append(new := result[0])
                    pictures |= {id_: result[1] for id_ in (new.image.id, new.exported_id) if id_}
            lost = {role for role in entries if entries[role] and not images[role]}
            if skipped and (not sent.skip_unreadable or not pictures or "support" in lost):
                raise unreadable(files, results)
            images = {role: some for role, some in images.items() if role not in lost}
            count = len(images.get("support") or files)
            change = replace(
                change,
                summary=f"{change.summary} {count:,} image{'s' * (count != 1)}",
                edit=partial(moves.upload, images=images, edit=edit),
                pictures=pictures,
                notices=[*change.notices, *sent.listing.warnings, *skipped, *animations.warnings],
                added=partial(_ids_in, images),
            )
            return await self._writer.apply(address, change, terms)

    async def _reduce(
        self, spool: Spool, terms: Terms, kept: _Pictures, entry: Entry
    ) -> tuple[Incoming, Read] | ImageError:
        """The picture waits in `spool`."""

        def reduce() -> tuple[Incoming, Read] | ImageError:
            try:
                data = entry.read()
                of_objects = kept.of_objects or entry.objects is not None
                size = picture_size(exported=bool(entry.digest), of_objects=of_objects)
                picture = self._engine.decoder.picture(data, size, still_to_cut(entry, kept.crop))
            except ImageError as error:
                return error.detached()
            detailed = is_detailed(picture)
            image = StoredImage(
                new_image_id(),
                entry.name,
                entry.digest or entry.checksum or digest_of(data),
                len(picture) + self._features.bytes_per_image,
                entry.boxes,
                detailed or not entry.digest,  # an export's picture may have been small
                entry.metadata,
                objects=entry.objects,
                crop=kept.crop,
            )
            return Incoming(entry.label or UNLABELLED, image, entry.id, detailed), spool.append(picture)

        result = await self._engine.decode(reduce)
        terms.read += 1
        return result


def _ids_in(images: Mapping[Role, Sequence[Incoming]], contents: Contents) -> list[str]:
    """In the order sent. An image that was already there has the id that it had."""
    stored = {
        (role, label, image.digest): image.id for role in images for label, image in rows_of(contents[role])
    }
    return [stored[role, label, image.digest] for role in images for label, image, *_ in images[role]]
