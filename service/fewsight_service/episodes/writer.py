"""Changes episodes. A change is a function of the current episode, committed only if that still stands."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypedDict
from weakref import WeakValueDictionary

from fewsight.listing import Notice
from fewsight.results import Method
from fewsight_service import metrics
from fewsight_service.engine import Engine, Read
from fewsight_service.episodes.draft import Draft
from fewsight_service.episodes.edits import Edited, check_counts
from fewsight_service.episodes.embeddings import Embeddings
from fewsight_service.episodes.reader import Fitted, Reader, check_intact, ids_of, not_found
from fewsight_service.problems import UnavailableError
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.ledger import now
from fewsight_service.store.records import Address, Episode, Head, Manifest, images_of, new_token
from fewsight_service.store.truth import VanishedError

_ATTEMPTS = 200
_EPISODE_BYTES = 1024  # what an empty episode counts for, so that a quota bounds their number too
_WORTH_WAITING = 32  # an upload of more images waits out a rebuild, since a 503 would waste its work


class Properties(TypedDict, total=False):
    name: str | None
    method: Method
    ttl_seconds: int | None


@dataclass(frozen=True)
class Change:
    edit: Callable[[Manifest], Edited]
    properties: Properties = field(default_factory=Properties)
    pictures: Mapping[str, Read] = field(default_factory=dict)  # of the images that `edit` may add
    may_create: bool = False


class Changed(NamedTuple):
    fitted: Fitted
    notices: list[Notice]
    created: bool


class Writer:
    def __init__(
        self, store: Store, engine: Engine, embeddings: Embeddings, reader: Reader, settings: Settings
    ) -> None:
        self._store = store
        self._engine = engine
        self._embeddings = embeddings
        self._reader = reader
        self._settings = settings
        # Only replicas race each other: within one, the changes of an episode queue up.
        self._locks: WeakValueDictionary[Address, asyncio.Lock] = WeakValueDictionary()

    async def apply(self, address: Address, change: Change) -> Changed:
        lock = self._locks.setdefault(address, asyncio.Lock())
        async with self._draft(address, change.pictures) as draft:
            vanished = None
            for _ in range(_ATTEMPTS):
                async with lock:
                    old = await self._reader.episode(address)
                    new, notices = self._plan(address, old, change)
                    if new is old:
                        return Changed(await self._reader.fitted(address), notices, created=False)
                    check_intact(new.manifest, vanished)
                    await draft.hold(old, new)
                    if not (unstaged := draft.unstaged(ids_of(new.manifest))):
                        try:
                            if fitted := await self._commit(address, old, new, change, draft):
                                return Changed(fitted, notices, created=old is None)
                        except VanishedError as error:
                            vanished = error
                await draft.stage(unstaged)  # the slow part, so outside the lock
        raise _busy()

    async def delete(self, address: Address) -> None:
        lock = self._locks.setdefault(address, asyncio.Lock())
        async with self._draft(address, {}) as draft, lock:
            for attempt in range(_ATTEMPTS):
                if not (old := await self._reader.episode(address)):
                    if attempt == 0:
                        raise not_found(address)
                    break  # the reply to our own commit may have been lost
                await draft.hold(old, None)
                if await draft.commit(old, None):
                    break
            else:
                raise _busy()
            self._reader.forget(address)

    def _plan(self, address: Address, old: Episode | None, change: Change) -> tuple[Episode, list[Notice]]:
        """The episode as it would be, which is `old` itself if nothing would change."""
        if not (old or change.may_create):
            raise not_found(address)
        head, before = old or (Head(name=None, method="icrl", created_at=now(), expires_at=None), {})
        manifest, notices = change.edit(before)

        properties: dict[str, Any] = dict(change.properties)
        if "ttl_seconds" in properties:
            seconds = properties.pop("ttl_seconds")
            properties["expires_at"] = seconds and now() + 1000 * seconds
        head = replace(head, **properties)
        same_support = list(manifest.items()) == list(before.items())
        if old and same_support and head == old.head and not change.may_create:
            return old, notices

        images, revision = images_of(manifest), new_token()
        # A limit that was lowered must not stop anyone from making an episode smaller.
        check_counts(
            len(manifest) if len(manifest) > head.class_count else 0,
            len(images) if len(images) > head.image_count else 0,
            self._settings,
        )
        head = replace(
            head,
            version=head.version + 1,
            revision=revision,
            support=head.support if old and same_support else revision,
            class_count=len(manifest),
            image_count=len(images),
            size=_EPISODE_BYTES + sum(image.size for image in images),
        )
        return Episode(head, manifest), notices

    async def _commit(
        self, address: Address, old: Episode | None, new: Episode, change: Change, draft: Draft
    ) -> Fitted | None:
        """All that the answer needs from the store is read first, so a change that has landed isn't a 503."""
        if old and new.head.support == old.head.support:
            support = (await self._reader.fitted(address)).support
            return Fitted(new.head, support) if await draft.commit(old, new) else None

        patient = len(change.pictures) > _WORTH_WAITING
        await self._embeddings.gather(address, ids_of(new.manifest), draft.embeddings, patient=patient)
        if not await draft.commit(old, new):
            return None
        fitted = await self._reader.fit(address, new, draft.embeddings)
        if added := [index for index, id_ in enumerate(ids_of(new.manifest)) if id_ in change.pictures]:
            metrics.SUPPORT_IMAGES.inc(len(added))
            metrics.SUSPECT_IMAGES.inc(int(fitted.state.suspect[added].sum()))
        return Fitted(new.head, fitted.support)

    @asynccontextmanager
    async def _draft(self, address: Address, pictures: Mapping[str, Read]) -> AsyncIterator[Draft]:
        draft = Draft(address, pictures, self._store, self._engine, self._settings)
        try:
            yield draft
        finally:
            await asyncio.shield(draft.close())


def _busy() -> UnavailableError:
    return UnavailableError(
        "episode_busy", "Other changes to the episode kept coming first. Try again shortly."
    )
