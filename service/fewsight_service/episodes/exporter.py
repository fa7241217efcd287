"""An episode as a zip. It is made whole before any of it is sent, so a fault can't leave half an export."""

import asyncio
from contextlib import closing

from fewsight.export import Exported, write_export
from fewsight_service.engine import Read
from fewsight_service.episodes.reader import Reader, ids_of
from fewsight_service.spool import Spool, disk_full
from fewsight_service.store import Store
from fewsight_service.store.records import Address, Episode, Manifest
from fewsight_service.tasks import chunks

_PICTURES_AT_ONCE = 64


async def export(address: Address, into: Spool, store: Store, reader: Reader) -> None:
    pictures: dict[str, Read] = {}  # kept from one attempt to the next, so that each is shorter

    async def fetch(episode: Episode) -> Manifest:
        lacking = [image_id for image_id in ids_of(episode.manifest) if image_id not in pictures]
        for some in chunks(lacking, _PICTURES_AT_ONCE):
            data = await store.truth.pictures(address, some)
            pictures.update(zip(some, await asyncio.to_thread(list, map(fetched.append, data)), strict=True))
        return episode.manifest

    with closing(Spool()) as fetched:
        manifest = await reader.consistently(address, fetch)
        images = (
            Exported(label, image.name, image.digest, pictures[image.id]())
            for label, members in manifest.items()
            for image in members
        )
        try:
            await asyncio.to_thread(write_export, into.file, images)
        except OSError as error:
            raise disk_full(error) from error
        into.size = into.file.tell()
