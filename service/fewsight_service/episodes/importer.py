"""Uploaded files to a change. All are read before any is embedded, to refuse quickly."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from fewsight.datasets.listing import Entry, Listing, digest_of
from fewsight.episode.study import check_normal
from fewsight.errors import DeviceError, ImageError
from fewsight.images import is_detailed, picture_size
from fewsight.results import Notice, Role
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes import edits, moves
from fewsight_service.episodes.edits import Incoming
from fewsight_service.episodes.features import SupportFeatures
from fewsight_service.episodes.plans import Change, ChangedOptions
from fewsight_service.episodes.progress import Progress
from fewsight_service.episodes.writer import Changed, Writer
from fewsight_service.problems import ServiceError, unreadable
from fewsight_service.records import ROLES, UNLABELLED, Address, Header, StoredImage, now
from fewsight_service.settings import Limits
from fewsight_service.spool import Read, Spool
from fewsight_service.tasks import each

_DEFAULTS = ChangedOptions(name=None, method="icrl", expires_at=None, normal=None, detail="standard")


class Imported(NamedTuple):
    changed: Changed
    ids: list[str]  # in the order sent; an image that was already there has the id that it had
    notices: list[Notice]


def _images(listing: Listing) -> str:
    return "1 image" if len(listing.entries) == 1 else f"{len(listing.entries):,} images"


class Importer:
    def __init__(self, engine: Engine, features: SupportFeatures, writer: Writer, limits: Limits) -> None:
        self._engine = engine
        self._features = features
        self._writer = writer
        self._limits = limits

    async def put(
        self,
        address: Address,
        listing: Listing,
        given: ChangedOptions,
        if_match: str | None,
        progress: Progress,
    ) -> Imported:
        """Creates the episode, or replaces its support and options. An export replaces its other images too."""
        options, notices = cast(ChangedOptions, {**_DEFAULTS, **(listing.options or {}), **given}), []
        if "ttl_seconds" not in given and (expiry := options["expires_at"]) and expiry <= now():
            options["expires_at"] = None
            message = "The exported episode has expired since, so this one is kept until it is deleted."
            notices.append(Notice("expiry_passed", None, message))
        self._writer.check(options)  # fail before the work
        if normal := options["normal"]:
            check_normal(normal, {str(entry.label) for entry in listing.entries})
        entries = {
            role: listing.others.get(role, [])
            for role in (listing.others if listing.options is None else ROLES)
        }
        of_its_classes = {
            str(entry.label): listing.metadata.get(str(entry.label), "") for entry in listing.entries
        }
        change = Change(
            f"Uploaded {_images(listing)}",
            options=options,
            may_create=True,
            metadata={} if listing.options is None else of_its_classes,
            always_a_version=True,
            if_match=if_match,
            progress=progress,
        )
        imported = await self._apply(
            address, entries | {"support": listing.entries}, edits.replace_all, change, inspects=bool(normal)
        )
        return imported._replace(notices=[*notices, *listing.warnings, *imported.notices])

    async def add(
        self,
        address: Address,
        header: Header,
        role: Role,
        listing: Listing,
        if_match: str | None,
        progress: Progress,
        *,
        replacing: bool = False,
    ) -> Imported:
        verb = "Replaced classes with" if replacing else "Rejected" if role == "reject" else "Added"
        summary = f"{verb} {_images(listing)}"
        edit, change = (
            edits.replace_classes if replacing else edits.add,
            Change(summary, if_match=if_match, progress=progress),
        )
        imported = await self._apply(
            address, listing.adding_to(role), edit, change, inspects=bool(header.normal)
        )
        return imported._replace(notices=[*listing.warnings, *imported.notices])

    async def keep(
        self, address: Address, header: Header, entries: Sequence[Entry]
    ) -> tuple[list[str | None], list[Notice]]:
        """Puts queries into the pool, and gives their ids. Whatever stops that is a warning: the answers stand."""
        ids: list[str | None] = [None] * len(entries)
        room = max(0, self._limits.max_pool - header.pool_count)
        notices = []
        try:
            if fitting := entries[:room]:
                change = Change("", by_a_query=True)
                ids[:room] = (
                    await self._apply(
                        address, {"pool": fitting}, edits.add, change, inspects=bool(header.normal)
                    )
                ).ids
            edits.check_count("pool images", header.pool_count + len(entries), self._limits.max_pool)
        except (ServiceError, DeviceError) as error:
            code = error.code if isinstance(error, ServiceError) else "model_unavailable"
            notices.append(Notice(code, None, f"{ids.count(None):,} queries were not kept. {error}"))
        return ids, notices

    async def _apply(
        self,
        address: Address,
        entries: Mapping[Role, Sequence[Entry]],
        edit: moves.Upload,
        change: Change,
        *,
        inspects: bool,
    ) -> Imported:
        edits.check_count(
            "classes", len({entry.label for entry in entries.get("support", ())}), self._limits.max_classes
        )
        with closing(Spool()) as spool:
            images, pictures = {}, dict[str, Read]()
            for role, some in entries.items():
                images[role], read = await self._reduce(some, spool, change.progress, inspects=inspects)
                pictures |= read
            change = replace(change, edit=partial(moves.upload, images=images, edit=edit), pictures=pictures)
            changed = await self._writer.apply(address, change)
        contents = changed.plan.new.contents
        stored = {
            (role, label, image.digest): image.id
            for role in images
            for label, members in contents[role].items()
            for image in members
        }
        return Imported(
            changed,
            [stored[role, label, image.digest] for role in images for label, image, _ in images[role]],
            changed.plan.notices,
        )

    async def _reduce(
        self, entries: Sequence[Entry], spool: Spool, progress: Progress, *, inspects: bool
    ) -> tuple[list[Incoming], dict[str, Read]]:
        """The pictures wait in `spool`, by id. Raises an error that names every image that can't be read."""
        engine = self._engine

        def reduce(entry: Entry) -> tuple[Incoming, Read] | ImageError:
            try:
                data = entry.read()
                picture = engine.decoder.picture(
                    data, picture_size(inspects=inspects, exported=bool(entry.digest))
                )
            except ImageError as error:
                return error.detached()
            size = len(picture) + self._features.bytes_per_image
            image = StoredImage(
                f"img_{secrets.token_hex(10)}",
                entry.name,
                entry.digest or digest_of(data),
                size,
                entry.boxes,
                inspects and is_detailed(picture),
                metadata=entry.metadata,
            )
            return Incoming(entry.label or UNLABELLED, image, entry.id), spool.append(picture)

        async def counted(entry: Entry) -> tuple[Incoming, Read] | ImageError:
            result = await engine.decode(partial(reduce, entry))
            progress.read += 1
            return result

        results = await each(entries, counted, engine.window)
        reduced = [result for result in results if not isinstance(result, ImageError)]
        if len(reduced) < len(entries):
            raise unreadable(entries, results)
        pictures = {id_: read for new, read in reduced for id_ in (new.image.id, new.exported_id) if id_}
        return [incoming for incoming, _ in reduced], pictures
