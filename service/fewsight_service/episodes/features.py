"""Support images' features: read from the store, first computing from the pictures those that this encoder lacks."""

import asyncio
import logging
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

from cachetools import LRUCache
from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.errors import ImageError
from fewsight_service.compute.engine import Engine, Purpose
from fewsight_service.episodes.consistency import damaged
from fewsight_service.episodes.lru import lru
from fewsight_service.problems import UnavailableError
from fewsight_service.records import Address, StoredImage, new_token
from fewsight_service.settings import Settings
from fewsight_service.store import Store, tensors
from fewsight_service.store.tensors import Packed
from fewsight_service.store.truth import VanishedError
from fewsight_service.tasks import SharedTasks, chunks, each
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

_CLAIM_SECONDS = 10  # how long a replica that dies in a rebuild holds up the others
_POLL_SECONDS = 0.25


class SupportFeatures:
    def __init__(self, store: Store, engine: Engine, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._settings = settings
        self._rebuilds: SharedTasks[None] = SharedTasks()
        self._patches: LRUCache[Hashable, Tensor] = lru(
            "patches", settings.cache_bytes // 8, lambda each: each.nbytes
        )
        self.fingerprint, self.window = engine.encoder.fingerprint, engine.window
        self.bytes_per_image = sum(map(len, tensors.pack(engine.sample)))

    async def compute(self, pictures: Mapping[str, bytes], purpose: Purpose) -> dict[str, Packed]:
        """By image id, in the form that the store keeps."""

        async def embed(image_id: str) -> Features:
            try:
                return await self._engine.embed(lambda: pictures[image_id], purpose)
            except ImageError as error:
                raise damaged(image_id) from error

        features = await each(list(pictures), embed, self._engine.window)
        return await asyncio.to_thread(lambda: dict(zip(pictures, map(tensors.pack, features), strict=True)))

    async def patches(self, address: Address, images: Sequence[StoredImage]) -> list[Tensor]:
        found = {
            image.id: self._patches[address, image] for image in images if (address, image) in self._patches
        }
        metrics.CACHE_LOOKUPS.labels("patches", "hit").inc(len(found))
        metrics.CACHE_LOOKUPS.labels("patches", "miss").inc(len(images) - len(found))
        while lacking := {image.id: image for image in images if image.id not in found}:
            fetched = await self._store.caches.patches(address, list(lacking))
            for image_id, blob in fetched.items():
                found[image_id] = self._patches[address, lacking[image_id]] = tensors.unpack(blob)
            if len(fetched) < len(lacking):  # dropped as unused: they come back with the embeddings
                await self.gather(address, list(lacking), {})
        return [found[image.id] for image in images]

    async def gather(
        self, address: Address, image_ids: Sequence[str], into: dict[str, bytes], *, patient: bool = False
    ) -> None:
        """Reads the embeddings that `into` lacks. Unless `patient`, a long rebuild is a 503, and goes on regardless."""

        async def read() -> list[str]:
            lacking = [image_id for image_id in image_ids if image_id not in into]
            into.update(await self._store.caches.embeddings(address, lacking))
            return [image_id for image_id in lacking if image_id not in into]

        missing = await read()
        try:
            async with asyncio.timeout(None if patient else self._settings.rebuild_wait_seconds):
                while missing:
                    await self._rebuilds.join(address, lambda: self._rebuild(address, missing))  # noqa: B023
                    missing = await read()
        except TimeoutError:
            raise UnavailableError(
                "rebuilding",
                f"The episode is being rebuilt for this checkpoint: at most {len(missing):,} of its "
                f"{len(image_ids):,} images are left. Try again shortly.",
            ) from None

    async def close(self) -> None:
        await self._rebuilds.cancel()

    async def _rebuild(self, address: Address, image_ids: Sequence[str]) -> None:
        """Progress is stored as it is made, so any replica can take over."""
        caches, claimant = self._store.caches, new_token()
        if not await caches.claim_rebuild(address, claimant, _CLAIM_SECONDS):
            await asyncio.sleep(_POLL_SECONDS)
            return
        logger.info("Rebuilding features.", extra={"episode": address.id, "images": len(image_ids)})
        try:
            await caches.mark_used(address)
            for some in chunks(image_ids, 2 * self._engine.window):
                if not await caches.claim_rebuild(address, claimant, _CLAIM_SECONDS):
                    return
                with suppress(VanishedError):  # whoever still wants the others will ask again
                    done = await caches.embeddings(address, some)  # by the replica that held the claim before
                    if wanted := [image_id for image_id in some if image_id not in done]:
                        pictures = await self._store.truth.pictures(address, wanted)
                        features = await self.compute(dict(zip(wanted, pictures, strict=True)), "rebuild")
                        await caches.put_features(address, features)
        finally:
            await caches.claim_rebuild(address, claimant, 0)
