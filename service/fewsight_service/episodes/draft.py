"""A change that is under way: its hold on the ledger and its staged images, kept alive until it ends."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from fewsight_service.episodes.features import Gathered, SupportFeatures, View
from fewsight_service.episodes.plans import Change
from fewsight_service.problems import ServiceError
from fewsight_service.records import Address, StoredEpisode, new_token
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.tasks import chunks, each


class Draft:
    """If its replica dies, the leases run out: the images expire, and the hold is settled by someone else."""

    def __init__(
        self,
        address: Address,
        change: Change,
        store: Store,
        features: SupportFeatures,
        settings: Settings,
    ) -> None:
        self.gathered = Gathered()
        self._address = address
        self._pictures = change.pictures
        self._progress = change.progress
        self._store = store
        self._features = features
        self._quota = settings.quota(address.tenant)
        self._lease = settings.lease_seconds
        self._token = new_token()
        self._growth = 0
        self._staged: set[str] = set()  # surely in the store
        self._sent: set[str] = set()  # perhaps in the store
        self._in_doubt = False
        self._heartbeat: asyncio.Task[None] | None = None

    def unstaged(self, old: StoredEpisode | None, new: StoredEpisode) -> list[str]:
        stored = self._staged.union(old.sizes if old else ())  # an import may bring ids that are there
        return [id_ for id_ in new.image_ids if id_ in self._pictures and id_ not in stored]

    async def hold(self, old: StoredEpisode | None, new: StoredEpisode | None) -> None:
        growth = max(0, (new.header.size if new else 0) - (old.header.size if old else 0))
        if not self._heartbeat or growth != self._growth:
            await self._store.ledger.hold(self._address, self._token, growth, self._quota, self._lease)
            self._growth = growth
            self._heartbeat = self._heartbeat or asyncio.create_task(self._keep_alive())

    async def stage(self, image_ids: Sequence[str], view: View) -> None:
        async def stage_some(ids: Sequence[str]) -> None:
            pictures = await asyncio.to_thread(lambda: {id_: self._pictures[id_]() for id_ in ids})
            features = await self._features.compute(pictures, view, "support")
            self._sent.update(ids)
            await self._store.truth.stage(
                self._address, {id_: {"picture": pictures[id_], **features[id_]} for id_ in ids}, self._lease
            )
            self._staged.update(ids)
            self._progress.embedded += len(ids)
            self.gathered[view].update((id_, features[id_][self._features.field(view)]) for id_ in ids)

        await each(chunks(image_ids, self._features.window // 2), stage_some, 3)

    async def commit(self, old: StoredEpisode | None, new: StoredEpisode | None) -> bool:
        await self._progress.before_commit()
        self._in_doubt = True
        outcome = await self._store.truth.commit(self._address, old, new)
        self._in_doubt = False
        if outcome == "lapsed":
            self._staged.clear()
        return outcome == "done"

    async def close(self) -> None:
        """Whatever this fails to tidy is tidied when its lease runs out."""
        if not self._heartbeat:
            return
        self._heartbeat.cancel()
        await asyncio.wait([self._heartbeat])
        if not self._in_doubt:  # else the commit may still land, and the ledger must be settled after that
            with suppress(ServiceError):
                await self._store.truth.set_lease(self._address, list(self._sent), 0)
                await self._store.ledger.settle(self._address, self._token)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._lease / 4)
            with suppress(ServiceError):
                await self._store.truth.set_lease(self._address, list(self._sent), self._lease)
                await self._store.ledger.hold(
                    self._address, self._token, self._growth, self._quota, self._lease
                )
