"""An episode as a zip. It is made whole before any of it is sent, so a fault can't leave half an export."""

import asyncio
from contextlib import closing

from fewsight.datasets.coco_export import check_has_objects, write_coco
from fewsight.datasets.export import Exported, write_export
from fewsight.datasets.listing import EpisodeOptions
from fewsight.results import ExportFormat
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.reader import Reader
from fewsight_service.episodes.planning import moves
from fewsight_service.records import Address, StoredEpisode
from fewsight_service.spool import Read, Spool, disk_full
from fewsight_service.store import Store
from fewsight_service.tasks import chunks

_PICTURES_AT_ONCE = 64


class Exporter:
    def __init__(self, store: Store, reader: Reader) -> None:
        self._store = store
        self._reader = reader

    async def export(self, address: Address, version: str | None, format: ExportFormat, into: Spool) -> None:
        """A past version is exported as restoring it would leave the episode."""
        pictures: dict[str, Read] = {}  # kept from one attempt to the next, so that each is shorter

        async def current() -> StoredEpisode:
            if version is None:
                return await self._reader.stored(address)
            snapshot, pinned = await self._reader.pinned(address, version)
            episode, sets = (
                await self._reader.stored(address),
                {role: each for role, (_, each) in pinned.items()},
            )
            contents, _ = await asyncio.to_thread(moves.restore, episode, snapshot, sets)
            return StoredEpisode(snapshot.header, contents, snapshot.metadata, described=snapshot.described)

        async def fetch(episode: StoredEpisode) -> StoredEpisode:
            if format == "coco":
                check_has_objects(episode.header.task().name)
            lacking = [image_id for image_id in episode.image_ids if image_id not in pictures]
            for some in chunks(lacking, _PICTURES_AT_ONCE):
                data = await self._store.episodes.pictures(address, some)
                pictures.update(
                    zip(some, await asyncio.to_thread(list, map(fetched.append, data)), strict=True)
                )
            return episode

        with closing(Spool()) as fetched:
            episode = await consistently(current, fetch)
            header, contents, metadata = episode.header, episode.contents, episode.metadata
            images = (
                Exported(
                    label,
                    image.name,
                    image.digest,
                    pictures[image.id](),
                    image.id,
                    image.boxes,
                    role,
                    image.metadata,
                    image.objects,
                    image.crop,
                )
                for role, manifest in contents.items()
                for label, members in manifest.items()
                for image in members
            )
            options = EpisodeOptions(
                name=header.name,
                method=header.method,
                expires_at=header.expires_at,
                normal=header.normal,
                detail=header.detail,
                normal_share=header.normal_share,
                unknown_below=header.unknown_below,
                words=header.words,
                crop=header.crop,
            )
            try:
                if format == "coco":
                    await asyncio.to_thread(write_coco, into.file, images)
                else:
                    await asyncio.to_thread(
                        write_export, into.file, images, options, episode.described, metadata
                    )
            except OSError as error:
                raise disk_full(error) from error
            into.size = into.file.tell()
