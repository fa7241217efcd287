"""Reads episodes, fitted and current, at the cost of one small Redis read when this replica is warm."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from fewsight.state import State
from fewsight_service import metrics
from fewsight_service.engine import Engine
from fewsight_service.episodes.embeddings import Embeddings
from fewsight_service.lru import Lru
from fewsight_service.problems import ConflictError, FullError, NotFoundError, UnavailableError
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.records import Address, Episode, Head, Image, Manifest, images_of
from fewsight_service.store.truth import VanishedError
from fewsight_service.tasks import Flights

Result = TypeVar("Result")

_ATTEMPTS = 10
_BYTES_PER_IMAGE = 400  # of a manifest, in memory
_LARGE_STATE_BYTES = 8 << 20  # the answer doesn't wait for Redis to write so much


@dataclass
class Support:
    """One revision of a manifest, and what this checkpoint makes of it."""

    revision: str
    manifest: Manifest
    images: list[Image]  # in the state's order
    state: State | None  # None without images
    tended_at: float = float("-inf")


class Fitted(NamedTuple):
    head: Head
    support: Support

    @property
    def state(self) -> State:
        if self.support.state is None:
            raise ConflictError("empty_episode", "The episode has no support images. Add some first.")
        return self.support.state


def not_found(address: Address) -> NotFoundError:
    return NotFoundError("episode_not_found", f"There is no episode {address.id!r}.")


class Reader:
    def __init__(self, store: Store, engine: Engine, embeddings: Embeddings, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._embeddings = embeddings
        self._unused_seconds = settings.unused_cache_seconds
        self._cache: Lru[Support] = Lru("state", settings.cache_bytes * 7 // 8)
        self._loads: Flights[Fitted] = Flights()
        self._chores: Flights[None] = Flights()

    async def head(self, address: Address) -> Head:
        if head := await self._store.truth.head(address):
            return head
        self.forget(address)
        raise not_found(address)

    async def episode(self, address: Address) -> Episode | None:
        """The truth alone, which needs no features."""
        if support := self._cache.get(address):
            head = await self._store.truth.head(address)
            if head and head.support == support.revision:
                return Episode(head, support.manifest)
        return await self._store.truth.episode(address)

    async def fitted(self, address: Address) -> Fitted:
        head = await self.head(address)
        support = self._cache.get(address)
        if support and support.revision == head.support:
            metrics.CACHE_LOOKUPS.labels("state", "hit").inc()
            self._tend_if_due(address, support)
            return Fitted(head, support)
        metrics.CACHE_LOOKUPS.labels("state", "miss").inc()
        loaded = await self._loads.join((address, head.support), lambda: self._load(address))
        # The load's head is later than ours if its support differs, and may be earlier if it doesn't.
        return Fitted(head, loaded.support) if loaded.support.revision == head.support else loaded

    async def fit(self, address: Address, episode: Episode, embeddings: dict[str, bytes]) -> Fitted:
        """For a revision just committed. It can't fail for the store's sake."""
        key = address, episode.head.support
        return await self._loads.join(key, lambda: self._fit(address, episode, embeddings))

    async def consistently(self, address: Address, read: Callable[[Episode], Awaitable[Result]]) -> Result:
        """Runs `read` on the current episode, and again on the next whenever one of its images vanishes."""
        vanished = None
        for _ in range(_ATTEMPTS):
            if not (episode := await self.episode(address)):
                raise not_found(address)
            check_intact(episode.manifest, vanished)
            try:
                return await read(episode)
            except VanishedError as error:
                vanished = error
        assert vanished
        raise vanished

    def forget(self, address: Address) -> None:
        self._cache.drop(address)

    async def close(self) -> None:
        await self._loads.cancel()
        await self._chores.cancel()

    async def _load(self, address: Address) -> Fitted:
        embeddings: dict[str, bytes] = {}

        async def load(episode: Episode) -> Fitted:
            stored = await self._store.caches.state(address, episode.head.support)
            metrics.CACHE_LOOKUPS.labels("stored_state", "hit" if stored else "miss").inc()
            if stored:
                return await self._keep(address, episode, stored)
            await self._embeddings.gather(address, ids_of(episode.manifest), embeddings)
            return await self._fit(address, episode, embeddings)

        return await self.consistently(address, load)

    async def _fit(self, address: Address, episode: Episode, embeddings: dict[str, bytes]) -> Fitted:
        if not episode.manifest:
            return await self._keep(address, episode, None)
        labels = [label for label, images in episode.manifest.items() for _ in images]
        state = await self._engine.fit([embeddings[id_] for id_ in ids_of(episode.manifest)], labels)
        fitted = await self._keep(address, episode, state)

        async def share() -> None:
            with suppress(FullError, UnavailableError):  # another replica can fit for itself
                await self._store.caches.put_state(address, episode.head.support, state)

        sharing = self._chores.start((address, episode.head.support), share)
        if len(state) < _LARGE_STATE_BYTES:
            await asyncio.wait([sharing])
        return fitted

    async def _keep(self, address: Address, episode: Episode, stored: bytes | None) -> Fitted:
        device = self._engine.model.device
        state = await asyncio.to_thread(State.from_bytes, stored, device) if stored else None
        support = Support(episode.head.support, episode.manifest, images_of(episode.manifest), state)
        size = (state.nbytes if state else 0) + _BYTES_PER_IMAGE * (1 + len(support.images))
        self._cache.put(address, support, size)
        self._tend_if_due(address, support)
        return Fitted(episode.head, support)

    def _tend_if_due(self, address: Address, support: Support) -> None:
        async def tend() -> None:
            await self._store.caches.mark_used(address)
            await self._store.caches.drop_unused(address, ids_of(support.manifest), self._unused_seconds)

        if time.monotonic() - support.tended_at > self._unused_seconds / 8:
            support.tended_at = time.monotonic()
            self._chores.start(address, tend)


def ids_of(manifest: Manifest) -> list[str]:
    return [image.id for image in images_of(manifest)]


def check_intact(manifest: Manifest, vanished: VanishedError | None) -> None:
    """An image and its line in the manifest go together, so if a later manifest has it, its key was lost."""
    if vanished and vanished.image_id in ids_of(manifest):
        raise ConflictError(
            "episode_damaged",
            f"The store has lost the image {vanished.image_id}. Remove it from the episode.",
        )
