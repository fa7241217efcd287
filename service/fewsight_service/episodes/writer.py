"""Changes episodes. A change is a function of the current episode, committed only if that still stands."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from fewsight.datasets.listing import EpisodeOptions
from fewsight.results import Method
from fewsight_service.episodes import history, moves
from fewsight_service.episodes.consistency import consistently
from fewsight_service.episodes.draft import Draft
from fewsight_service.episodes.features import SupportFeatures, View, view_of
from fewsight_service.episodes.inputs import FitInputs
from fewsight_service.episodes.plans import Change, ChangedOptions, Plan, check_match, plan
from fewsight_service.episodes.reader import LoadedEpisode, Reader, not_found
from fewsight_service.problems import InvalidError, UnavailableError
from fewsight_service.records import Address, StoredEpisode, ids_of
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.telemetry import metrics

_ATTEMPTS = 200
_WORTH_WAITING = 32  # an upload of more images waits out a rebuild, since a 503 would waste its work


class Changed(NamedTuple):
    episode: LoadedEpisode
    plan: Plan


class Writer:
    def __init__(
        self,
        store: Store,
        features: SupportFeatures,
        reader: Reader,
        settings: Settings,
        methods: tuple[Method, ...],
    ) -> None:
        self._store = store
        self._features = features
        self._reader = reader
        self._settings = settings
        self._methods = methods
        # Only replicas race each other: within one, the changes of an episode queue up.
        self._locks: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()

    def check(self, options: EpisodeOptions) -> None:
        if "method" in options and options["method"] not in self._methods:
            raise InvalidError(
                "method_unavailable", f"This checkpoint has no heads for the method {options['method']}."
            )

    async def apply(self, address: Address, change: Change) -> Changed:
        self.check(change.options)
        lock = self._locks.setdefault(address, asyncio.Lock())

        async def current() -> Plan:
            if not ((old := await self._reader.find(address)) or change.may_create):
                raise not_found(address)
            return await asyncio.to_thread(plan, old, change, self._settings, self._features.bytes_per_token)

        async def attempt(planned: Plan) -> Changed | tuple[list[str], View]:
            """Or else the images to stage before the next attempt."""
            old, new, _ = planned
            if new is old:
                return Changed(await self._reader.load(address, new.snapshot, draft.gathered), planned)
            await draft.hold(old, new)
            if not (unstaged := draft.unstaged(old, new)) and (
                episode := await self._commit(address, old, new, change, draft)
            ):
                return Changed(episode, planned)
            return unstaged, view_of(new.header)

        async with self._draft(address, change) as draft:
            for _ in range(_ATTEMPTS):
                async with lock:
                    outcome = await consistently(current, attempt, _ATTEMPTS)
                if isinstance(outcome, Changed):
                    return outcome
                await draft.stage(*outcome)  # the slow part, so outside the lock
        raise _busy()

    async def restore(self, address: Address, version: str, if_match: str | None) -> Changed:
        """That version's support, rejects and options become a new version. The expiry stays as it is."""
        snapshot = await self._reader.snapshot(address, version)
        header = snapshot.header

        def edit(episode: StoredEpisode) -> moves.Moved:
            if header.support not in {
                each.header.support for each in episode.versions.kept
            }:  # nor its pictures
                raise history.version_not_found(header.version, header.version)
            return moves.restore(episode, snapshot)

        options = ChangedOptions(
            name=header.name, method=header.method, normal=header.normal, detail=header.detail
        )
        metadata = {label: snapshot.metadata.get(label, "") for label in snapshot.manifest}
        return await self.apply(
            address,
            Change(
                f"Restored version {header.version}",
                edit,
                options,
                metadata=metadata,
                always_a_version=True,
                if_match=if_match,
            ),
        )

    async def delete(self, address: Address, if_match: str | None = None) -> None:
        lock = self._locks.setdefault(address, asyncio.Lock())
        async with self._draft(address, Change("")) as draft, lock:
            for attempt in range(_ATTEMPTS):
                if not (old := await self._reader.find(address)):
                    if attempt == 0:
                        raise not_found(address)
                    break  # the reply to our own commit may have been lost
                check_match(old.header, if_match)
                await draft.hold(old, None)
                if await draft.commit(old, None):
                    break
            else:
                raise _busy()
            self._reader.forget(address)

    async def _commit(
        self, address: Address, old: StoredEpisode | None, new: StoredEpisode, change: Change, draft: Draft
    ) -> LoadedEpisode | None:
        """All that the answer needs from the store is read first, so a change that has landed isn't a 503."""
        if old and new.header.fit == old.header.fit:
            support = (await self._reader.load(address, old.snapshot, draft.gathered)).support
            fit = None
        else:
            patient = len(change.pictures) > _WORTH_WAITING or bool(
                new.header.normal or (old and old.header.normal)
            )
            inputs = await FitInputs.gather(
                self._features, address, new.snapshot, draft.gathered, patient=patient
            )
            fit = partial(self._reader.fit, address, inputs)
        if not await draft.commit(old, new):
            return None
        self._reader.remember(address, new)
        if not fit:
            return self._reader.relabelled(address, new.snapshot, support)
        episode, held = await fit(), set(ids_of(old.contents["support"]) if old else ())
        if added := [place for place, id_ in enumerate(ids_of(episode.manifest)) if id_ not in held]:
            metrics.SUPPORT_IMAGES.inc(len(added))
            metrics.SUSPECT_IMAGES.inc(int(episode.state.suspect[added].sum()))
        return episode

    @asynccontextmanager
    async def _draft(self, address: Address, change: Change) -> AsyncIterator[Draft]:
        draft = Draft(address, change, self._store, self._features, self._settings)
        try:
            yield draft
        finally:
            await asyncio.shield(draft.close())


def _busy() -> UnavailableError:
    return UnavailableError(
        "episode_busy", "Other changes to the episode kept coming first. Try again shortly."
    )
