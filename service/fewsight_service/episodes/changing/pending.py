"""A change that is under way: its hold on the ledger and its staged images, kept alive until it ends."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, View
from fewsight_service.episodes.loading.reader import Fitted
from fewsight_service.episodes.planning.plans import Change
from fewsight_service.problems import FullError, ServiceError
from fewsight_service.records import Address, Receipt, StoredEpisode, new_token
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.codec import receipt_to_field
from fewsight_service.store.commits import Note
from fewsight_service.tasks import chunks, each


class PendingChange:
    """If its replica dies, the leases run out: the images expire, and the hold is settled by someone else."""

    def __init__(
        self,
        address: Address,
        change: Change,
        terms: Terms,
        store: Store,
        features: SupportFeatures,
        settings: Settings,
    ) -> None:
        self.gathered = Gathered()
        self.fitted: tuple[object, Fitted | None] = None, None  # the latest fit, after what it depends on
        self._address = address
        self._change = change
        self._terms = terms
        self._store = store
        self._features = features
        self._quota = settings.quota(address.tenant)
        self._lease = settings.lease_seconds
        self._receipt_seconds = settings.job_seconds
        self._receipt_bytes = 0 if change.forgets else settings.record_bytes(address.tenant)
        self._token = new_token()
        self._growth = 0
        self._staged: set[str] = set()  # surely in the store
        self._sent: set[str] = set()  # perhaps in the store
        self._in_doubt = False
        self._heartbeat: asyncio.Task[None] | None = None

    def unstaged(self, old: StoredEpisode | None, new: StoredEpisode) -> list[str]:
        stored = self._staged.union(old.keys if old else ())  # an import may bring ids that are there
        return [id_ for id_ in new.image_ids if id_ in self._change.pictures and id_ not in stored]

    async def hold(self, growth: int) -> None:
        if not self._heartbeat or growth != self._growth:
            await self._reserve(growth)
            self._growth = growth
            self._heartbeat = self._heartbeat or asyncio.create_task(self._keep_alive())

    async def hold_state(self, old: StoredEpisode | None, new: StoredEpisode, size: int) -> None:
        """Add a fitted state's size to the hold, less that of the state which it replaces."""
        if self._quota:
            if old and old.header.fit_revision not in new.versions.fits_in_use:
                size -= await self._store.caches.state_size(self._address, old.header.fit_revision)
            await self.hold(max(1, self._growth + size))

    async def stage(self, image_ids: Sequence[str], view: View) -> None:
        async def stage_some(ids: Sequence[str]) -> None:
            pictures = await asyncio.to_thread(lambda: {id_: self._change.pictures[id_]() for id_ in ids})
            features = await self._features.compute(pictures, view, "support")
            self._sent.update(ids)
            await self._store.episodes.stage(
                self._address, {id_: {"picture": pictures[id_], **features[id_]} for id_ in ids}, self._lease
            )
            self._staged.update(ids)
            self._terms.embedded += len(ids)
            self.gathered[view].update((id_, features[id_][self._features.field(view)]) for id_ in ids)

        await each(chunks(image_ids, self._features.window // 2), stage_some, 3)

    async def note(self, receipt: Receipt) -> None:
        """In place of a commit, for a change that leaves the episode as it is."""
        await self._terms.before_commit()
        if self._terms.job or self._change.forgets:
            with suppress(FullError):  # a repeat is then answered with the episode as it stands
                await self._store.episodes.note(self._address, await self._note(receipt))
            await self._store.ledger.settle(self._address)

    async def commit(
        self, old: StoredEpisode | None, new: StoredEpisode | None, receipt: Receipt | None
    ) -> bool:
        note = await self._note(receipt)
        await self._terms.before_commit()
        self._in_doubt = True
        try:
            outcome = await self._store.episodes.commit(self._address, old, new, note, grows=self._growth > 0)
        except FullError:
            self._in_doubt = False
            raise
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
                await self._store.episodes.set_lease(self._address, list(self._sent), 0)
                await self._store.ledger.settle(self._address, self._token)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._lease / 4)
            with suppress(ServiceError):
                await self._store.episodes.set_lease(self._address, list(self._sent), self._lease)
                await self._reserve(self._growth)

    async def _reserve(self, growth: int) -> None:
        reserved = max(0, growth - self._terms.staged_bytes)
        await self._store.ledger.hold(self._address, self._token, reserved, self._quota, self._lease)

    async def _note(self, receipt: Receipt | None) -> Note:
        job = self._terms.job if receipt else ""
        packed = await asyncio.to_thread(receipt_to_field, receipt) if receipt and job else b""
        return Note(job, packed, self._receipt_seconds, self._receipt_bytes)
