"""Support images' features: read from the store, first computing from the pictures those that this encoder lacks."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, get_args

from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from fewsight.encoder.features import Scan
from fewsight.encoder.scanning import look, scan_to_keep
from fewsight.errors import ImageError
from fewsight.images import FRAME, Decoder
from fewsight.tasks.objects.task import scan_frame
from fewsight_service.compute.engine import Engine, Purpose
from fewsight_service.episodes.loading.consistency import damaged
from fewsight_service.episodes.loading.lru import evict, lru
from fewsight_service.problems import UnavailableError
from fewsight_service.records import Address, Header, StoredImage, new_token, split_id
from fewsight_service.settings import Settings
from fewsight_service.store import Store, tensors
from fewsight_service.store.episodes import Fields, VanishedError
from fewsight_service.tasks import SharedTasks, chunks, each
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

_CLAIM_SECONDS = 10  # how long a replica that dies in a rebuild holds up the others
_POLL_SECONDS = 0.25

View = Literal["square", "framed", "second", "frame"] | Scan
"""The first two give an embedding and patches, of the image squeezed or in its own proportions. The third gives the
second encoder's embedding, and the others give tokens: for a finder of objects, or for an inspection."""
_WHOLE: tuple[View, ...] = ("square", "framed")
_AS_A_FRAME = partial(Decoder.as_stored, size=FRAME)


class Gathered(defaultdict[View, dict[str, bytes]]):
    """Each view's embeddings or tokens, by image id. Kept from one attempt to the next, to make each shorter."""

    def __init__(self) -> None:
        super().__init__(dict)


def view_of(header: Header) -> View:
    return "framed" if header.task().framed else "square"


class SupportFeatures:
    def __init__(self, store: Store, engine: Engine, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._settings = settings
        self._rebuilds: SharedTasks[None] = SharedTasks()
        self._patches: LRUCache[Hashable, Tensor] = lru(
            "patches", settings.cache_bytes // 8, lambda each: each.nbytes
        )
        self.window = engine.window
        self.bytes_per_image = sum(map(len, tensors.pack_features(engine.sample).values()))
        self.bytes_per_token = 2 * engine.encoder.backbone.channels

    def field(self, view: View) -> str:
        """The one that `gather` reads."""
        return self._field("tokens" if view in ("frame", *get_args(Scan)) else "embedding", view)

    def _field(self, name: str, view: View) -> str:
        second = self._engine.model.second
        return self._store.caches.field(
            name, f"{view}-{second.fingerprint}" if second and view == "second" else view
        )

    async def compute(self, pictures: Mapping[str, bytes], view: View, purpose: Purpose) -> dict[str, Fields]:
        """By image id, in the form that the store keeps."""
        engine, field = self._engine, self._field

        def scanned(view: Literal["framed"] | Scan, picture: bytes, image: Image.Image) -> dict[str, bytes]:
            if view == "framed":
                return tensors.pack_features(look(engine.encoder, image)[0])
            return tensors.pack_scan(scan_to_keep(engine.encoder, image, picture, view))

        async def compute(image_id: str) -> Fields:
            read = partial(pictures.__getitem__, image_id)
            try:
                if view == "square":
                    packed = await asyncio.to_thread(tensors.pack_features, await engine.embed(read, purpose))
                elif view == "second":
                    packed = await asyncio.to_thread(
                        tensors.pack_second, await engine.second(read, is_stored=True)
                    )
                elif view == "frame":
                    packed = await engine.scan(
                        read,
                        purpose,
                        lambda image: tensors.pack_frame(scan_frame(engine.encoder, image)),
                        _AS_A_FRAME,
                    )
                else:
                    packed = await engine.scan(read, purpose, partial(scanned, view, read()))
            except ImageError as error:
                raise damaged(split_id(image_id)[0]) from error
            return {field(name, view): blob for name, blob in packed.items()}

        return dict(zip(pictures, await each(list(pictures), compute, self.window), strict=True))

    async def texts(self, descriptions: Sequence[str]) -> list[Tensor]:
        """Each description's vector. None is stored: the text encoder keeps the latest in memory."""
        return (
            await each(descriptions, self._engine.text, self.window) if self._engine.model.has_words else []
        )

    async def patches(self, address: Address, images: Sequence[StoredImage], view: View) -> list[Tensor]:
        keys = {image.id: (address, view, image.id, image.digest) for image in images}
        found = {image_id: self._patches[key] for image_id, key in keys.items() if key in self._patches}
        metrics.CACHE_LOOKUPS.labels("patches", "hit").inc(len(found))
        metrics.CACHE_LOOKUPS.labels("patches", "miss").inc(len(keys) - len(found))
        while lacking := [image_id for image_id in keys if image_id not in found]:
            fetched = await self._store.caches.features(
                address, lacking, self._store.caches.field("patches", view)
            )
            for image_id, blob in fetched.items():
                found[image_id] = self._patches[keys[image_id]] = tensors.unpack(blob)
            if len(fetched) < len(lacking):  # dropped as unused: they come back with the embeddings
                await self.gather(address, lacking, view, Gathered())
        return [found[image.id] for image in images]

    def forget(self, address: Address) -> None:
        evict(self._patches, address)

    async def gather(
        self, address: Address, image_ids: Sequence[str], view: View, into: Gathered, *, patient: bool = False
    ) -> None:
        """Reads only what `into` lacks. Unless `patient`, a long rebuild is a 503, and goes on regardless."""

        async def read() -> list[str]:
            lacking = [image_id for image_id in image_ids if image_id not in into[view]]
            into[view].update(await self._store.caches.features(address, lacking, self.field(view)))
            return [image_id for image_id in lacking if image_id not in into[view]]

        missing = await read()
        try:
            async with asyncio.timeout(None if patient else self._settings.rebuild_wait_seconds):
                while missing:
                    await self._rebuilds.join(address, partial(self._rebuild, address, missing, view))
                    missing = await read()
        except TimeoutError:
            raise UnavailableError(
                "rebuilding",
                f"The episode is being rebuilt for this checkpoint: at most {len(missing):,} of its "
                f"{len(image_ids):,} images are left. Try again shortly.",
            ) from None

    async def close(self) -> None:
        await self._rebuilds.cancel()

    async def _pictures(self, address: Address, ids: Sequence[str]) -> dict[str, bytes]:
        """Of images, or of their crops."""
        wanted = {id_: split_id(id_) for id_ in ids}
        image_ids = list({image_id for image_id, _ in wanted.values()})
        stored = dict(zip(image_ids, await self._store.episodes.pictures(address, image_ids), strict=True))

        async def picture(id_: str) -> bytes:
            image_id, part = wanted[id_]
            try:
                return await self._engine.crop(stored[image_id], part) if part else stored[image_id]
            except ImageError as error:
                raise damaged(image_id) from error

        return dict(zip(ids, await each(ids, picture, self.window), strict=True))

    async def _rebuild(self, address: Address, image_ids: Sequence[str], view: View) -> None:
        """Progress is stored as it is made, so any replica can take over."""
        caches, claimant = self._store.caches, new_token()
        if not await caches.claim_rebuild(address, claimant, _CLAIM_SECONDS):
            await asyncio.sleep(_POLL_SECONDS)
            return
        logger.info(
            "Computing features.", extra={"episode": address.id, "images": len(image_ids), "view": view}
        )
        try:
            await caches.mark_used(address)
            for some in chunks(image_ids, 2 * self.window):
                if not await caches.claim_rebuild(address, claimant, _CLAIM_SECONDS):
                    return
                with suppress(VanishedError):  # whoever still wants the others will ask again
                    done = await caches.features(
                        address, some, self.field(view)
                    )  # by the claim's last holder
                    if wanted := [image_id for image_id in some if image_id not in done]:
                        pictures = await self._pictures(address, wanted)
                        purpose: Purpose = "rebuild" if view in _WHOLE else "study"
                        await caches.put_features(address, await self.compute(pictures, view, purpose))
        finally:
            await caches.claim_rebuild(address, claimant, 0)
            await self._store.ledger.settle(address)
