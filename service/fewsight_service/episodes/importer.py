"""Uploaded files to a change. All are read before any is embedded, to refuse quickly."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import cast

from fewsight.datasets.listing import Entry, Listing, digest_of
from fewsight.episode.study import check_normal
from fewsight.errors import ImageError
from fewsight.images import is_detailed, picture_size
from fewsight.results import Notice
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes import edits
from fewsight_service.episodes.edits import Edited, Incoming
from fewsight_service.episodes.features import SupportFeatures
from fewsight_service.episodes.writer import Change, Changed, ChangedOptions, Writer
from fewsight_service.problems import unreadable
from fewsight_service.records import Address, Manifest, StoredImage, now
from fewsight_service.settings import Limits
from fewsight_service.spool import Read, Spool
from fewsight_service.tasks import each

_DEFAULTS = ChangedOptions(name=None, method="icrl", expires_at=None, normal=None, detail="standard")


class Importer:
    def __init__(self, engine: Engine, features: SupportFeatures, writer: Writer, limits: Limits) -> None:
        self._engine = engine
        self._features = features
        self._writer = writer
        self._limits = limits

    async def put(self, address: Address, listing: Listing, given: ChangedOptions) -> Changed:
        """Creates or replaces the episode. The options that are `given` win over an export's."""
        options, notices = cast(ChangedOptions, {**_DEFAULTS, **(listing.options or {}), **given}), []
        if "ttl_seconds" not in given and (expiry := options["expires_at"]) and expiry <= now():
            options["expires_at"] = None
            message = "The exported episode has expired since, so this one is kept until it is deleted."
            notices.append(Notice("expiry_passed", None, message))
        self._writer.check(options)  # fail before the work
        if normal := options["normal"]:
            check_normal(normal, {str(entry.label) for entry in listing.entries})
        changed = await self._apply(address, listing, edits.replace_all, options, inspects=bool(normal))
        return changed._replace(notices=[*notices, *changed.notices])

    async def add(self, address: Address, listing: Listing, *, replace: bool, inspects: bool) -> Changed:
        return await self._apply(
            address, listing, edits.replace_classes if replace else edits.add, inspects=inspects
        )

    async def _apply(
        self,
        address: Address,
        listing: Listing,
        edit: Callable[[Manifest, Sequence[Incoming]], Edited],
        options: ChangedOptions | None = None,
        *,
        inspects: bool,
    ) -> Changed:
        """With `options`, the episode need not exist."""
        edits.check_counts(len({entry.label for entry in listing.entries}), 0, self._limits)
        with closing(Spool()) as spool:
            images, pictures = await self._reduce(listing.entries, spool, inspects=inspects)
            change = Change(
                lambda old: edit(old, images), options or {}, pictures, may_create=options is not None
            )
            changed = await self._writer.apply(address, change)
        return changed._replace(notices=[*listing.warnings, *changed.notices])

    async def _reduce(
        self, entries: Sequence[Entry], spool: Spool, *, inspects: bool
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
                return ImageError(error.code, error.message)  # without the traceback, which holds the bytes
            size = len(picture) + self._features.bytes_per_image
            image = StoredImage(
                f"img_{secrets.token_hex(10)}",
                entry.name,
                entry.digest or digest_of(data),
                size,
                entry.boxes,
                inspects and is_detailed(picture),
            )
            return Incoming(str(entry.label), image, entry.id), spool.append(picture)

        results = await each(entries, lambda entry: engine.decode(lambda: reduce(entry)), engine.window)
        reduced = [result for result in results if not isinstance(result, ImageError)]
        if len(reduced) < len(entries):
            raise unreadable(entries, results)
        pictures = {id_: read for new, read in reduced for id_ in (new.image.id, new.exported_id) if id_}
        return [incoming for incoming, _ in reduced], pictures
