"""Reads episodes, fitted and current, at the cost of one small Redis read when this replica is warm."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from fewsight.episode.report import report
from fewsight.episode.state import FittedState
from fewsight.results import Report, Role
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.consistency import consistently
from fewsight_service.episodes.edits import find, image_not_found
from fewsight_service.episodes.features import Gathered, SupportFeatures
from fewsight_service.episodes.history import resolve, version_not_found
from fewsight_service.episodes.inputs import FitInputs
from fewsight_service.episodes.lru import lru
from fewsight_service.problems import ConflictError, NotFoundError, ServiceError
from fewsight_service.records import (
    Address,
    ClassMetadata,
    Header,
    Manifest,
    Snapshot,
    StoredEpisode,
    StoredImage,
    Versions,
    images_of,
    labels_of,
)
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.truth import VanishedError
from fewsight_service.tasks import SharedTasks
from fewsight_service.telemetry import metrics

_BYTES_PER_IMAGE = 400  # of a manifest, in memory
_OF_A_VERSION = (
    "name",
    "method",
    "normal",
    "detail",
    "version",
    "support",
    "class_count",
    "image_count",
    "reject_count",
)
_ATTEMPTS = 3
_LARGE_STATE_BYTES = 8 << 20  # the answer doesn't wait for Redis to write so much


@dataclass
class LoadedSupport:
    """One revision of the support, and what this checkpoint makes of it."""

    snapshot: Snapshot
    state: FittedState | None  # None without images
    swept_at: float = float("-inf")

    @cached_property
    def images(self) -> list[StoredImage]:
        return images_of(self.snapshot.manifest)

    def size(self) -> int:
        of_users = _metadata_bytes(self.images, self.snapshot.metadata)
        return (self.state.nbytes if self.state else 0) + _BYTES_PER_IMAGE * (1 + len(self.images)) + of_users


class LoadedEpisode(NamedTuple):
    header: Header  # a past version's has today's holdout, pool and expiry
    support: LoadedSupport

    @property
    def manifest(self) -> Manifest:
        return self.support.snapshot.manifest

    @property
    def image_ids(self) -> list[str]:
        return self.support.snapshot.image_ids

    @property
    def state(self) -> FittedState:
        if self.support.state is None:
            raise ConflictError("empty_episode", "The episode has no support images. Add some first.")
        return self.support.state


def _size_in_memory(episode: StoredEpisode) -> int:
    header = episode.header
    return _metadata_bytes(images_of(*episode.contents.values()), episode.metadata) + _BYTES_PER_IMAGE * (
        50 + len(episode.holdings.images) + header.image_count + header.holdout_count + header.pool_count
    )


def _metadata_bytes(images: list[StoredImage], of_classes: ClassMetadata) -> int:
    return sum(len(image.metadata) for image in images) + sum(map(len, of_classes.values()))


def not_found(address: Address) -> NotFoundError:
    return NotFoundError("episode_not_found", f"There is no episode {address.id!r}.")


class Reader:
    def __init__(self, store: Store, engine: Engine, features: SupportFeatures, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._features = features
        self._unused_seconds = settings.unused_cache_seconds
        self._cache = lru("state", settings.cache_bytes * 6 // 8, LoadedSupport.size)
        self._truths = lru("truth", settings.cache_bytes // 16, _size_in_memory)
        self._loads: SharedTasks[LoadedSupport] = (
            SharedTasks()
        )  # each gives the revision in its key, or fails
        self._chores: SharedTasks[None] = SharedTasks()

    async def header(self, address: Address) -> Header:
        if header := await self._store.truth.header(address):
            return header
        self.forget(address)
        raise not_found(address)

    async def page(self, tenant: str, limit: int, before: int | None) -> tuple[dict[str, Header], int | None]:
        return await self._store.ledger.page(tenant, limit, before)

    async def versions(self, address: Address) -> tuple[Header, Versions]:
        if found := await self._store.truth.versions(address):
            return found
        raise not_found(address)

    async def header_of(self, address: Address, version: str | None) -> Header:
        """Of a number or a tag, or else of the current version."""
        if version is None:
            return await self.header(address)
        today, versions = await self.versions(address)
        then = resolve(versions, version)
        return replace(today, **{name: getattr(then, name) for name in _OF_A_VERSION})

    async def find(self, address: Address) -> StoredEpisode | None:
        """The truth alone, which needs no features."""
        if episode := self._truths.get(address):
            header = await self._store.truth.header(address)
            if header and (header.revision, header.support) == (
                episode.header.revision,
                episode.header.support,
            ):
                return episode
        if episode := await self._store.truth.episode(address):
            self.remember(address, episode)
        return episode

    def remember(self, address: Address, episode: StoredEpisode) -> None:
        self._truths[address] = episode

    async def stored(self, address: Address) -> StoredEpisode:
        if episode := await self.find(address):
            return episode
        raise not_found(address)

    async def snapshot(self, address: Address, version: str | None) -> Snapshot:
        if version is None:
            return (await self.stored(address)).snapshot
        for _ in range(_ATTEMPTS):  # a tag may move, and its version go, between the two reads
            if snapshot := await self._store.truth.snapshot(
                address, header := await self.header_of(address, version)
            ):
                return snapshot
        raise version_not_found(header.version, header.version)

    async def loaded(self, address: Address, version: str | None = None) -> LoadedEpisode:
        header = await self.header_of(address, version)
        if support := self._warm(address, header):
            metrics.CACHE_LOOKUPS.labels("state", "hit").inc()
            return LoadedEpisode(header, support)
        metrics.CACHE_LOOKUPS.labels("state", "miss").inc()
        load = partial(self.load, address, gathered=Gathered(), is_past=version is not None)
        return await consistently(partial(self.snapshot, address, version), load)

    async def load(
        self, address: Address, episode: Snapshot, gathered: Gathered, *, is_past: bool = False
    ) -> LoadedEpisode:
        """That very revision. Raises VanishedError if one of its images has gone."""

        async def load() -> LoadedSupport:
            if (last := self._cache.get(address)) and last.snapshot.header.fit == episode.header.fit:
                return self._keep(address, episode, last.state, is_past=is_past)
            shared = await self._store.caches.state(address, episode.header.fit)
            metrics.CACHE_LOOKUPS.labels("stored_state", "hit" if shared else "miss").inc()
            if shared:
                return self._keep(address, episode, await self._engine.load_state(shared), is_past=is_past)
            return await self._fit(
                address, await FitInputs.gather(self._features, address, episode, gathered), is_past=is_past
            )

        key = address, episode.header.support
        return LoadedEpisode(
            episode.header, self._warm(address, episode.header) or await self._loads.join(key, load)
        )

    async def fit(self, address: Address, inputs: FitInputs) -> LoadedEpisode:
        """For a revision just committed. It joins no reader's load, since that could fail for the store's sake."""
        header, fit = inputs.episode.header, partial(self._fit, address, inputs)
        return LoadedEpisode(header, await self._loads.join((address, header.support), fit, anew=True))

    def relabelled(self, address: Address, episode: Snapshot, earlier: LoadedSupport) -> LoadedEpisode:
        """For a revision just committed, which is fitted as `earlier` is."""
        return LoadedEpisode(episode.header, self._keep(address, episode, earlier.state, is_past=False))

    async def report(self, address: Address, version: str | None) -> Report:
        state = (await self.loaded(address, version)).support.state
        return await asyncio.to_thread(report, state) if state else Report(None, [], [])

    async def picture(self, address: Address, image_id: str, role: Role, version: str | None = None) -> bytes:
        """A picture outlives its image's removal, so the manifest decides what is there."""
        contents = (await self.stored(address)).contents
        if version is not None:
            _, support, rejects, _ = await self.snapshot(address, version)
            contents = contents | {"support": support, "reject": rejects}
        find(contents[role], image_id[:80])
        with suppress(VanishedError):
            return (await self._store.truth.pictures(address, [image_id]))[0]
        raise image_not_found(image_id)

    def forget(self, address: Address) -> None:
        self._cache.pop(address, None)
        self._truths.pop(address, None)

    async def close(self) -> None:
        await self._loads.cancel()
        await self._chores.cancel()

    def _warm(self, address: Address, header: Header) -> LoadedSupport | None:
        support = self._cache.get((address, header.support)) or self._cache.get(address)
        if not support or support.snapshot.header.support != header.support:
            return None
        self._sweep_if_due(address, support)
        return support

    async def _fit(self, address: Address, inputs: FitInputs, *, is_past: bool = False) -> LoadedSupport:
        episode = inputs.episode
        if not episode.manifest:
            return self._keep(address, episode, None, is_past=is_past)
        state = await self._engine.fit(inputs.unpack)
        support = self._keep(address, episode, await self._engine.load_state(state), is_past=is_past)

        async def share() -> None:
            with suppress(ServiceError):  # another replica can fit for itself
                await self._store.caches.put_state(address, episode.header.fit, state)

        sharing = self._chores.start((address, episode.header.support), share)
        if len(state) < _LARGE_STATE_BYTES:
            await asyncio.wait([sharing])
        return support

    def _keep(
        self, address: Address, episode: Snapshot, state: FittedState | None, *, is_past: bool
    ) -> LoadedSupport:
        """The current revision takes the last one's place, and each past one has its own."""
        support = LoadedSupport(episode, state and state.named(labels_of(episode.manifest)))
        self._cache[(address, episode.header.support) if is_past else address] = support
        self._sweep_if_due(address, support)
        return support

    def _sweep_if_due(self, address: Address, support: LoadedSupport) -> None:
        async def sweep_unused_caches() -> None:
            await self._store.caches.mark_used(address)
            if unused := await self._store.caches.unused(address, self._unused_seconds):
                await self._store.caches.drop(address, list((await self.stored(address)).sizes), unused)

        if time.monotonic() - support.swept_at > self._unused_seconds / 8:
            support.swept_at = time.monotonic()
            self._chores.start(address, sweep_unused_caches)
