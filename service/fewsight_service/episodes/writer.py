"""Changes episodes. A change is a function of the current episode, committed only if that still stands."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fewsight.datasets.listing import EpisodeOptions
from fewsight.episode.study import check_normal, studied_of
from fewsight.results import PATCHES, Method, Notice
from fewsight_service.episodes.consistency import consistently
from fewsight_service.episodes.draft import Draft
from fewsight_service.episodes.edits import Edited, check_counts
from fewsight_service.episodes.features import SupportFeatures, View, view_of
from fewsight_service.episodes.inputs import FitInputs
from fewsight_service.episodes.reader import LoadedEpisode, Reader, not_found
from fewsight_service.problems import ConflictError, InvalidError, UnavailableError
from fewsight_service.records import (
    Address,
    Header,
    Manifest,
    StoredEpisode,
    ids_of,
    images_of,
    new_token,
    now,
)
from fewsight_service.settings import Settings
from fewsight_service.spool import Read
from fewsight_service.store import Store
from fewsight_service.telemetry import metrics

_ATTEMPTS = 200
_EPISODE_BYTES = 1024  # what an empty episode counts for, so that a quota bounds their number too
_WORTH_WAITING = 32  # an upload of more images waits out a rebuild, since a 503 would waste its work


class ChangedOptions(EpisodeOptions, total=False):
    ttl_seconds: (
        int | None
    )  # sets `expires_at`, counting from when the change is made, however long its upload took


@dataclass(frozen=True)
class Change:
    edit: Callable[[Manifest], Edited]
    options: ChangedOptions = field(default_factory=ChangedOptions)
    pictures: Mapping[str, Read] = field(default_factory=dict)  # of the images that `edit` may add
    may_create: bool = False
    renames: Mapping[str, str] = field(default_factory=dict)  # that `edit` makes, and that `normal` follows


class Changed(NamedTuple):
    episode: LoadedEpisode
    notices: list[Notice]
    created: bool


class _Plan(NamedTuple):
    old: StoredEpisode | None
    new: StoredEpisode  # `old` itself if nothing would change
    notices: list[Notice]

    @property
    def manifest(self) -> Manifest:
        return self.new.manifest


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

        async def plan() -> _Plan:
            return self._plan(address, await self._reader.find(address), change)

        async def attempt(planned: _Plan) -> Changed | tuple[list[str], View]:
            """Or else the images to stage before the next attempt."""
            old, new, notices = planned
            if new is old:
                return Changed(await self._reader.load(address, new, draft.gathered), notices, created=False)
            await draft.hold(old, new)
            if unstaged := draft.unstaged(old, new):
                return unstaged, view_of(new.header)
            episode = await self._commit(address, old, new, change, draft)
            return Changed(episode, notices, created=old is None) if episode else ([], view_of(new.header))

        async with self._draft(address, change.pictures) as draft:
            for _ in range(_ATTEMPTS):
                async with lock:
                    outcome = await consistently(plan, attempt, _ATTEMPTS)
                if isinstance(outcome, Changed):
                    return outcome
                await draft.stage(*outcome)  # the slow part, so outside the lock
        raise _busy()

    async def delete(self, address: Address) -> None:
        lock = self._locks.setdefault(address, asyncio.Lock())
        async with self._draft(address, {}) as draft, lock:
            for attempt in range(_ATTEMPTS):
                if not (old := await self._reader.find(address)):
                    if attempt == 0:
                        raise not_found(address)
                    break  # the reply to our own commit may have been lost
                await draft.hold(old, None)
                if await draft.commit(old, None):
                    break
            else:
                raise _busy()
            self._reader.forget(address)

    def _plan(self, address: Address, old: StoredEpisode | None, change: Change) -> _Plan:
        if not (old or change.may_create):
            raise not_found(address)
        header, before = old or (Header(name=None, method="icrl", created_at=now(), expires_at=None), {})
        manifest, notices = change.edit(before)

        options: dict[str, Any] = dict(change.options)
        if "ttl_seconds" in options:
            seconds = options.pop("ttl_seconds")
            options["expires_at"] = seconds and now() + 1000 * seconds
        inspection = header.normal, header.detail
        header = replace(
            header,
            **{"normal": header.normal and change.renames.get(header.normal, header.normal), **options},
        )
        if header.normal:
            _check_normal(header.normal, manifest, is_given="normal" in options)
        same_support = list(manifest.items()) == list(before.items()) and inspection == (
            header.normal,
            header.detail,
        )
        if old and same_support and header == old.header and not change.may_create:
            return _Plan(old, old, notices)

        images, revision = images_of(manifest), new_token()
        # A limit that was lowered must not stop anyone from making an episode smaller.
        check_counts(
            len(manifest) if len(manifest) > header.class_count else 0,
            len(images) if len(images) > header.image_count else 0,
            self._settings,
        )
        header = replace(
            header,
            version=header.version + 1,
            revision=revision,
            support=header.support if old and same_support else revision,
            class_count=len(manifest),
            image_count=len(images),
            size=_EPISODE_BYTES + sum(image.size for image in images) + self._study_bytes(header, manifest),
        )
        return _Plan(old, StoredEpisode(header, manifest), notices)

    def _study_bytes(self, header: Header, manifest: Manifest) -> int:
        """About what the studied images' tokens take. A defect's are kept from four sides."""
        if not header.normal:
            return 0
        fine = PATCHES["high"] if header.detail == "high" else 0
        tokens = sum(
            studied_of(len(images), len(manifest), is_normal=label == header.normal)
            * (PATCHES["standard"] * (1 if label == header.normal else 4) + fine)
            for label, images in manifest.items()
        )
        return tokens * self._features.bytes_per_token

    async def _commit(
        self, address: Address, old: StoredEpisode | None, new: StoredEpisode, change: Change, draft: Draft
    ) -> LoadedEpisode | None:
        """All that the answer needs from the store is read first, so a change that has landed isn't a 503."""
        if old and new.header.support == old.header.support:
            support = (await self._reader.load(address, old, draft.gathered)).support
            return LoadedEpisode(new.header, support) if await draft.commit(old, new) else None

        patient = len(change.pictures) > _WORTH_WAITING or bool(
            new.header.normal or (old and old.header.normal)
        )
        inputs = await FitInputs.gather(self._features, address, new, draft.gathered, patient=patient)
        if not await draft.commit(old, new):
            return None
        episode = await self._reader.fit(address, inputs)
        held = set(ids_of(old.manifest) if old else ())
        if added := [place for place, id_ in enumerate(ids_of(new.manifest)) if id_ not in held]:
            metrics.SUPPORT_IMAGES.inc(len(added))
            metrics.SUSPECT_IMAGES.inc(int(episode.state.suspect[added].sum()))
        return episode

    @asynccontextmanager
    async def _draft(self, address: Address, pictures: Mapping[str, Read]) -> AsyncIterator[Draft]:
        draft = Draft(address, pictures, self._store, self._features, self._settings)
        try:
            yield draft
        finally:
            await asyncio.shield(draft.close())


def _check_normal(normal: str, manifest: Manifest, *, is_given: bool) -> None:
    if normal not in manifest and not is_given:
        raise ConflictError(
            "normal_class_needed",
            f"This would remove {normal!r}, the episode's normal class. First clear or change `normal`.",
        )
    check_normal(normal, manifest)


def _busy() -> UnavailableError:
    return UnavailableError(
        "episode_busy", "Other changes to the episode kept coming first. Try again shortly."
    )
