"""Gathers support images' embeddings, first computing from the pictures those that this encoder lacks."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from fewsight_service.engine import Engine
from fewsight_service.problems import UnavailableError
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.records import Address, new_token
from fewsight_service.store.truth import VanishedError
from fewsight_service.tasks import Flights, chunks

logger = logging.getLogger(__name__)

_CLAIM_SECONDS = 10  # how long a replica that dies in a rebuild holds up the others
_POLL_SECONDS = 0.25


class Embeddings:
    def __init__(self, store: Store, engine: Engine, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._settings = settings
        self._rebuilds: Flights[None] = Flights()

    async def gather(
        self, address: Address, image_ids: Sequence[str], into: dict[str, bytes], *, patient: bool = False
    ) -> None:
        """Reads only what `into` lacks. Unless `patient`, a long rebuild is a 503, and goes on regardless."""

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
                        features = await self._engine.embed_pictures(pictures, "rebuild")
                        await caches.put_features(address, dict(zip(wanted, features, strict=True)))
        finally:
            await caches.claim_rebuild(address, claimant, 0)
