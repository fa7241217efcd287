"""Reads episodes, fitted and current, at the cost of one small Redis read when this replica is warm."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from fewsight.datasets.words import words_unavailable
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError
from fewsight.measure.report import report
from fewsight.results import Box, Method, Options, Report, Role
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures
from fewsight_service.episodes.loading.inputs import FitInputs
from fewsight_service.episodes.loading.lru import evict, lru
from fewsight_service.episodes.planning.edits import find, image_not_found
from fewsight_service.episodes.planning.history import header_at, version_not_found
from fewsight_service.problems import ConflictError, InvalidError, NotFoundError, ServiceError
from fewsight_service.records import (
    Address,
    ClassMetadata,
    Described,
    Header,
    Manifest,
    Part,
    Snapshot,
    StoredEpisode,
    StoredImage,
    Versions,
    images_of,
    labels_of,
    now,
    split_id,
)
from fewsight_service.settings import Limits, Settings
from fewsight_service.store import Store
from fewsight_service.store.episodes import VanishedError
from fewsight_service.tasks import SharedTasks
from fewsight_service.telemetry import metrics

_BYTES_PER_IMAGE = 400  # of a manifest, in memory
_BYTES_PER_CLASS = 150
_ATTEMPTS = 3
_LARGE_STATE_BYTES = 8 << 20  # the answer doesn't wait for Redis to write so much

Asked = Mapping[str, Any]
"""The fields of `Options` that a request sets."""


@dataclass
class LoadedSupport:
    """One revision of the support, and what this checkpoint makes of it."""

    snapshot: Snapshot
    fitted: FittedState | None  # None if there is nothing to fit
    has_unread_words: bool = False  # the checkpoint has no text encoder, so the fit is of the images alone
    swept_at: float = float("-inf")

    @property
    def state(self) -> FittedState | None:
        """The fit, if it may answer."""
        return None if self.has_unread_words else self.fitted

    @cached_property
    def images(self) -> list[StoredImage]:
        """As the fit has them: for objects, one crop for each."""
        return images_of(self.snapshot.examples)

    @cached_property
    def labels(self) -> list[str]:
        return labels_of(self.snapshot.examples)

    def origin(self, place: int) -> tuple[str, str, Box | None]:
        """Give the id and the name of the image that one of `images` comes from and, for an object, its box."""
        image = self.images[place]
        image_id, part = split_id(image.id)
        return image_id, image.name, image.boxes[0] if part and image.boxes else None

    def size(self) -> int:
        of_users = _metadata_bytes(self.images, self.snapshot.metadata)
        of_users += _words_bytes(self.snapshot.described)
        return (
            (self.fitted.nbytes if self.fitted else 0) + _BYTES_PER_IMAGE * (1 + len(self.images)) + of_users
        )


class LoadedEpisode(NamedTuple):
    header: Header  # of a past version, as `header_at` gives it
    support: LoadedSupport

    @property
    def manifest(self) -> Manifest:
        return self.support.snapshot.manifest

    @property
    def image_ids(self) -> list[str]:
        return self.support.snapshot.image_ids

    @property
    def state(self) -> FittedState:
        if self.support.has_unread_words:
            raise words_unavailable()
        if self.support.state is None:
            raise ConflictError(
                "empty_episode", "The episode has no classes. Add support images, or describe some classes."
            )
        return self.support.state

    def options(self, asked: Asked, methods: tuple[Method, ...], limits: Limits) -> Options:
        """Complete a request's options with its own. Raises if it can't answer so, or with these `methods`."""
        state, method = self.state, self.header.method
        if method not in methods:
            raise ConflictError(
                "method_unavailable", f"This checkpoint has no heads for the method {method}."
            )
        if classes := asked.get("classes"):
            state.check_classes(classes)  # an unknown one is told before any image is read
        own: dict[str, Any] = (
            {} if self.header.unknown_below is None else {"unknown_below": self.header.unknown_below}
        )
        try:
            return Options(
                **{"box": self.header.crop, **own, **asked}, method=method, max_objects=limits.max_objects
            )
        except FewsightError as error:
            raise InvalidError("invalid_parameter", str(error)) from None


class Fitted(NamedTuple):
    shared: bytes  # as the store keeps it
    state: FittedState


def _size_in_memory(episode: StoredEpisode) -> int:
    header = episode.header
    of_users = _metadata_bytes(images_of(*episode.contents.values()), episode.metadata)
    return (
        of_users
        + _words_bytes(episode.described)
        + _BYTES_PER_IMAGE
        * (50 + len(episode.refs.keys) + header.image_count + header.holdout_count + header.pool_count)
    )


def _metadata_bytes(images: list[StoredImage], of_classes: ClassMetadata) -> int:
    return sum(len(image.metadata) for image in images) + sum(map(len, of_classes.values()))


def _words_bytes(described: Described) -> int:
    return sum(_BYTES_PER_CLASS + len(label) + len(text) for label, text in described.items())


def not_found(address: Address) -> NotFoundError:
    return NotFoundError("episode_not_found", f"There is no episode {address.id!r}.")


class Reader:
    def __init__(self, store: Store, engine: Engine, features: SupportFeatures, settings: Settings) -> None:
        self._store = store
        self._engine = engine
        self._features = features
        self._quota = settings.quota
        self._unused_seconds = settings.unused_cache_seconds
        self._cache = lru("state", settings.cache_bytes * 6 // 8, LoadedSupport.size)
        self._stored = lru("truth", settings.cache_bytes // 16, _size_in_memory)
        self._loads: SharedTasks[LoadedSupport] = (
            SharedTasks()
        )  # each gives the revision in its key, or fails
        self._chores: SharedTasks[None] = SharedTasks()
        self._expiries: dict[Address, asyncio.TimerHandle] = {}

    async def header(self, address: Address) -> Header:
        if header := await self._store.episodes.header(address):
            return header
        self.forget(address)
        raise not_found(address)

    async def page(self, tenant: str, limit: int, before: int | None) -> tuple[dict[str, Header], int | None]:
        return await self._store.ledger.page(tenant, limit, before)

    async def versions(self, address: Address) -> tuple[Header, Versions]:
        if found := await self._store.episodes.versions(address):
            return found
        raise not_found(address)

    async def header_of(self, address: Address, version: str | None) -> Header:
        """Of a number or a tag, or else of the current version."""
        if version is None:
            return await self.header(address)
        return header_at(*await self.versions(address), version)

    async def find(self, address: Address) -> StoredEpisode | None:
        """The stored records alone, which need no features."""
        if episode := self._stored.get(address):
            header = await self._store.episodes.header(address)
            if header == episode.header:
                return episode
        if episode := await self._store.episodes.episode(address):
            self.remember(address, episode)
        return episode

    def remember(self, address: Address, episode: StoredEpisode) -> None:
        """Until it expires. If another replica has put that off, this one merely loads it again."""
        self._stored[address] = episode
        self._cancel_expiry(address)
        if expires_at := episode.header.expires_at:
            seconds = (expires_at - now()) / 1000
            self._expiries[address] = asyncio.get_running_loop().call_later(seconds, self.forget, address)

    async def stored(self, address: Address) -> StoredEpisode:
        if episode := await self.find(address):
            return episode
        raise not_found(address)

    async def snapshot(self, address: Address, version: str | None) -> Snapshot:
        if version is None:
            return (await self.stored(address)).snapshot
        return (await self.pinned(address, version, with_sets=False))[0]

    async def pinned(
        self, address: Address, version: str, *, with_sets: bool = True
    ) -> tuple[Snapshot, dict[Role, tuple[str, Manifest]]]:
        """A kept version and, if it is named by a tag, the revision and the images of each set that the tag pins."""
        for _ in range(_ATTEMPTS):  # a tag may move, and its parts go, between the reads
            today, versions = await self.versions(address)
            header, tag = header_at(today, versions, version), versions.tags.get(version)
            pins = tag.pins if tag and with_sets else {}
            sets = {
                role: (revision, part.manifest)
                for role, revision in pins.items()
                if (part := await self._store.episodes.part(address, role, revision))
            }
            if (
                support := await self._store.episodes.part(address, "support", header.labels_revision)
            ) and len(sets) == len(pins):
                return Snapshot(header, *support), sets
        raise version_not_found(header.version, header.version)

    async def images(self, address: Address, role: Role, revision: str) -> Part:
        """That revision of the holdout or the pool, or else today's.

        A revision that is neither today's nor pinned can never be pinned, so what is kept under it misleads no tag.
        """
        today = await self.stored(address)
        is_todays = revision == (
            today.header.holdout_revision if role == "holdout" else today.header.pool_revision
        )
        return (not is_todays and await self._store.episodes.part(address, role, revision)) or Part(
            today.contents[role]
        )

    async def loaded(self, address: Address, version: str | None = None) -> LoadedEpisode:
        header = await self.header_of(address, version)
        if support := self._warm(address, header):
            metrics.CACHE_LOOKUPS.labels("state", "hit").inc()
            return LoadedEpisode(header, support)
        metrics.CACHE_LOOKUPS.labels("state", "miss").inc()
        load = partial(self.load, address, gathered=Gathered(), is_past=version is not None)
        return await consistently(partial(self.snapshot, address, version), load)

    async def loaded_as(self, address: Address, header: Header) -> LoadedEpisode:
        """As it was under that header, or as it is today if that version is no longer kept."""
        if support := self._warm(address, header):
            return LoadedEpisode(header, support)
        if part := await self._store.episodes.part(address, "support", header.labels_revision):
            with suppress(VanishedError):
                return await self.load(address, Snapshot(header, *part), Gathered(), is_past=True)
        return await self.loaded(address)

    async def load(
        self, address: Address, episode: Snapshot, gathered: Gathered, *, is_past: bool = False
    ) -> LoadedEpisode:
        """That very revision. Raises VanishedError if one of its images has gone."""

        async def state() -> FittedState | None:
            if (
                last := self._cache.get(address)
            ) and last.snapshot.header.fit_revision == episode.header.fit_revision:
                return last.fitted
            shared = await self._store.caches.state(address, episode.header.fit_revision)
            metrics.CACHE_LOOKUPS.labels("stored_state", "hit" if shared else "miss").inc()
            if shared:
                return await self._engine.load_state(shared)
            if fitted := await self.fit(address, episode, gathered):
                await self.share(address, episode.header, fitted)
            return fitted.state if fitted else None

        async def load() -> LoadedSupport:
            return self.install(address, await self.named(episode, await state()), is_past=is_past)

        key = address, episode.header.labels_revision
        return LoadedEpisode(
            episode.header, self._warm(address, episode.header) or await self._loads.join(key, load)
        )

    async def fit(
        self,
        address: Address,
        episode: Snapshot,
        gathered: Gathered,
        *,
        patient: bool = False,
        is_change: bool = False,
    ) -> Fitted | None:
        """None where there is neither an image nor a description.

        A change waits for the second encoder, of which its own images may have shown the need.
        """
        if not self._engine.model.has_words:
            episode = episode.without_words()
        if not (episode.examples or episode.descriptions):
            return None
        inputs = await FitInputs.gather(
            self._features, self._engine.run_in_fit_pool, address, episode, gathered, patient=patient
        )
        fitted = await self._fitted(inputs)
        if fitted.state.second != "wanted":
            return fitted
        return await self._fitted(
            await inputs.with_seconds(self._features, address, episode, gathered, patient=is_change)
        )

    async def _fitted(self, inputs: FitInputs) -> Fitted:
        shared = await self._engine.fit(inputs.unpack)
        return Fitted(shared, await self._engine.load_state(shared))

    async def named(self, episode: Snapshot, state: FittedState | None) -> LoadedSupport:
        """A fit of these images, under the labels that they have in this revision."""
        return LoadedSupport(
            episode,
            state
            and await self._engine.predict(lambda: state.named(labels_of(episode.examples)), urgent=True),
            has_unread_words=bool(episode.descriptions) and not self._engine.model.has_words,
        )

    def install(self, address: Address, support: LoadedSupport, *, is_past: bool = False) -> LoadedSupport:
        """The current revision takes the last one's place in the cache, and each past one has its own."""
        self._cache[(address, support.snapshot.header.labels_revision) if is_past else address] = support
        self._sweep_if_due(address, support)
        return support

    async def share(
        self, address: Address, header: Header, fitted: Fitted, *, has_room: bool = False
    ) -> None:
        """Store a committed revision's state, if the quota has room. Without it, another replica fits for itself."""

        async def put() -> None:
            with suppress(ServiceError):
                quota = None if has_room else self._quota(address.tenant)
                await self._store.ledger.check(address.tenant, len(fitted.shared), quota)
                await self._store.caches.put_state(address, header.fit_revision, fitted.shared)
                self._chores.start((address, "count"), partial(self._store.ledger.settle, address), anew=True)

        sharing = self._chores.start((address, header.labels_revision), put)
        if len(fitted.shared) < _LARGE_STATE_BYTES:
            await asyncio.wait([sharing])

    async def report(self, address: Address, version: str | None) -> Report:
        episode = await self.loaded(address, version)
        if not episode.header.class_count:
            return Report(None, [], [])
        return await asyncio.to_thread(report, episode.state)

    async def picture(self, address: Address, image_id: str, role: Role, version: str | None = None) -> bytes:
        """A picture outlives its image's removal, so the manifest decides what is there."""
        contents = (await self.stored(address)).contents
        if version is not None:
            _, support, rejects, *_ = await self.snapshot(address, version)
            contents = contents | {"support": support, "reject": rejects}
        find(contents[role], image_id[:80])
        with suppress(VanishedError):
            return (await self._store.episodes.pictures(address, [image_id]))[0]
        raise image_not_found(image_id)

    def forget(self, address: Address) -> None:
        self._cancel_expiry(address)
        self._stored.pop(address, None)
        if self._cache.pop(address, None):  # so that an unknown id costs no search
            evict(self._cache, address)
            self._features.forget(address)

    async def close(self) -> None:
        await self._loads.cancel()
        await self._chores.cancel()

    def _cancel_expiry(self, address: Address) -> None:
        if timer := self._expiries.pop(address, None):
            timer.cancel()

    def _warm(self, address: Address, header: Header) -> LoadedSupport | None:
        support = self._cache.get((address, header.labels_revision)) or self._cache.get(address)
        if not support or support.snapshot.header.labels_revision != header.labels_revision:
            return None
        self._sweep_if_due(address, support)
        return support

    def _sweep_if_due(self, address: Address, support: LoadedSupport) -> None:
        async def sweep_unused_caches() -> None:
            await self._store.caches.mark_used(address)
            if unused := await self._store.caches.unused(address, self._unused_seconds):
                await self._store.caches.drop(address, list((await self.stored(address)).keys), unused)

        if time.monotonic() - support.swept_at > self._unused_seconds / 8:
            support.swept_at = time.monotonic()
            self._chores.start(address, sweep_unused_caches)
