"""Changes episodes. A change is a function of the current episode, committed only if that still stands."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from fewsight.datasets.listing import EpisodeOptions
from fewsight.datasets.words import words_unavailable
from fewsight.episode.state import FittedState
from fewsight.model import Model
from fewsight_service.episodes.changing.pending import PendingChange
from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.features import SupportFeatures, View, view_of
from fewsight_service.episodes.loading.reader import Fitted, LoadedEpisode, Reader, not_found
from fewsight_service.episodes.planning.history import last_step
from fewsight_service.episodes.planning.plans import Change, Plan, fit_inputs, plan, restoring, undoing
from fewsight_service.problems import InvalidError, ServiceError, UnavailableError
from fewsight_service.records import Address, Receipt, StoredEpisode, ids_of
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.telemetry import metrics

_ATTEMPTS = 200
_WORTH_WAITING = 32  # an upload of more images waits out a rebuild, since a 503 would waste its work


class Changed(NamedTuple):
    episode: LoadedEpisode
    receipt: Receipt


class _AlreadyMade(Exception):  # noqa: N818
    """Another try of the same job has committed."""


class Writer:
    def __init__(
        self,
        store: Store,
        features: SupportFeatures,
        reader: Reader,
        settings: Settings,
        model: Model,
    ) -> None:
        self._store = store
        self._features = features
        self._reader = reader
        self._settings = settings
        self._model = model
        # Only replicas race each other: within one, the changes of an episode queue up.
        self._locks: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()

    def check(self, options: EpisodeOptions, descriptions: Iterable[str] = ()) -> None:
        """Raise if the checkpoint can't do what is asked for."""
        if (options.get("words") or any(descriptions)) and not self._model.has_words:
            raise words_unavailable()
        if "method" in options and options["method"] not in self._model.methods:
            raise InvalidError(
                "method_unavailable", f"This checkpoint has no heads for the method {options['method']}."
            )

    async def apply(self, address: Address, change: Change, terms: Terms) -> Changed:
        self.check(change.options, change.descriptions.values())
        change = replace(change, undo_name=terms.undo_name)
        lock = self._locks.setdefault(address, asyncio.Lock())

        async def current() -> Plan:
            if not ((old := await self._reader.find(address)) or change.may_create):
                raise not_found(address)
            # A receipt that is written after this read comes with a commit, which makes ours a conflict.
            if old and terms.job and await self._store.episodes.receipt(address, terms.job):
                raise _AlreadyMade
            terms.check(old.header if old else None)
            return await asyncio.to_thread(plan, old, change, self._settings, self._features.bytes_per_token)

        async def attempt(planned: Plan) -> Changed | tuple[list[str], View]:
            """Commit the change, or return the images that must be staged first."""
            old, new, receipt, growth = planned
            if new is old:
                await pending.note(receipt)
                return Changed(await self._reader.load(address, new.snapshot, pending.gathered), receipt)
            await pending.hold(growth)
            if not (unstaged := pending.unstaged(old, new)) and (
                episode := await self._commit(address, planned, pending)
            ):
                return Changed(episode, receipt)
            return unstaged, view_of(new.header)

        try:
            async with self._pending(address, change, terms) as pending:
                for _ in range(_ATTEMPTS):
                    async with lock:
                        outcome = await consistently(current, attempt, _ATTEMPTS)
                    if isinstance(outcome, Changed):
                        return outcome
                    await pending.stage(*outcome)  # the slow part, so outside the lock
        except _AlreadyMade:
            if changed := await self.recall(address, terms.job):
                return changed
        raise _busy()

    async def recall(self, address: Address, job: str) -> Changed | None:
        """What a job's change came to, if it was made and its receipt is still kept."""
        if not (receipt := await self._store.episodes.receipt(address, job)):
            return None
        return Changed(await self._reader.loaded_as(address, receipt.header), receipt)

    async def restore(self, address: Address, version: str, terms: Terms) -> Changed:
        return await self.apply(address, restoring(*await self._reader.pinned(address, version)), terms)

    async def undo(self, address: Address, name: str, terms: Terms) -> Changed:
        step = last_step((await self._reader.versions(address))[1], name)
        before = await self._reader.snapshot(address, str(step.version))
        return await self.apply(address, undoing(step, before), terms)

    async def delete(self, address: Address, terms: Terms) -> None:
        lock = self._locks.setdefault(address, asyncio.Lock())
        async with self._pending(address, Change(""), terms) as pending, lock:
            for attempt in range(_ATTEMPTS):
                if not (old := await self._reader.find(address)):
                    if attempt == 0:
                        raise not_found(address)
                    break  # the reply to our own commit may have been lost
                terms.check(old.header)
                await pending.hold(0)
                if await pending.commit(old, None, None):
                    break
            else:
                raise _busy()
            self._reader.forget(address)
        with suppress(ServiceError):  # they expire by themselves too
            await self._store.jobs.forget(address.tenant, address.id)
            await self._store.uploads.discard_for(address)

    async def _commit(self, address: Address, planned: Plan, pending: PendingChange) -> LoadedEpisode | None:
        """All that the answer needs is read and fitted first, so a change either fails or has landed."""
        (old, new, receipt, growth), fitted = planned, None
        if old and new.header.fit_revision == old.header.fit_revision:
            state = (await self._reader.load(address, old.snapshot, pending.gathered)).support.fitted
        else:
            fitted = await self._fit(address, old, new, pending)
            state = fitted.state if fitted else None
        if fitted and growth:
            await pending.hold_state(old, new, len(fitted.shared))
        support = await self._reader.named(new.snapshot, state)
        if not await pending.commit(old, new, receipt):
            return None
        self._reader.remember(address, new)
        self._reader.install(address, support)
        if fitted:
            await self._reader.share(address, new.header, fitted, has_room=growth > 0)
            await asyncio.to_thread(_count_added, old, new, fitted.state)
        return LoadedEpisode(new.header, support)

    async def _fit(
        self, address: Address, old: StoredEpisode | None, new: StoredEpisode, pending: PendingChange
    ) -> Fitted | None:
        """A change that has lost a race fits again only if the winner changed what the fit depends on."""
        if (depends_on := fit_inputs(new.snapshot)) != pending.fitted[0]:
            joining = set(new.snapshot.image_ids).difference(old.snapshot.image_ids if old else ())
            patient = len(joining) > _WORTH_WAITING or any(
                each.header.task().name != "classify" for each in (old, new) if each
            )
            fitted = await self._reader.fit(
                address, new.snapshot, pending.gathered, patient=patient, is_change=True
            )
            pending.fitted = depends_on, fitted
        return pending.fitted[1]

    @asynccontextmanager
    async def _pending(self, address: Address, change: Change, terms: Terms) -> AsyncIterator[PendingChange]:
        pending = PendingChange(address, change, terms, self._store, self._features, self._settings)
        try:
            yield pending
        finally:
            await asyncio.shield(pending.close())


def _count_added(old: StoredEpisode | None, new: StoredEpisode, state: FittedState) -> None:
    held = set(ids_of(old.snapshot.examples) if old else ())
    if added := [place for place, id_ in enumerate(ids_of(new.snapshot.examples)) if id_ not in held]:
        metrics.SUPPORT_IMAGES.inc(len(added))
        metrics.SUSPECT_IMAGES.inc(int(state.suspect[added].sum()))


def _busy() -> UnavailableError:
    return UnavailableError(
        "episode_busy", "Other changes to the episode kept coming first. Try again shortly."
    )
