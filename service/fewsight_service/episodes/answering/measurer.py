"""What is worked out from an episode's holdout and its pool. A replica keeps each result until either changes."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from cachetools import LRUCache

from fewsight import pipeline
from fewsight.datasets.listing import LayoutError, metadata_of
from fewsight.datasets.marks import objects_in
from fewsight.episode.fit import with_pool
from fewsight.episode.state import FittedState
from fewsight.errors import ImageError
from fewsight.measure import counting
from fewsight.measure.advice import labelling_order
from fewsight.measure.evaluation import Labelled, Scored, ScoredFrame
from fewsight.measure.leaks import Identified, find_leaks
from fewsight.measure.promise import Promise, promise
from fewsight.nn.transduction import Refined
from fewsight.portable.contents import Truth
from fewsight.results import Evaluation, Options, PoolImage
from fewsight.tasks.base import ObjectFinder
from fewsight_service.compute.engine import Engine
from fewsight_service.compute.runner import drive
from fewsight_service.episodes.answering.frames import FRAMES_AT_ONCE, with_crops
from fewsight_service.episodes.answering.stored import StoredViews
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.features import Gathered
from fewsight_service.episodes.loading.lru import lru
from fewsight_service.episodes.loading.reader import Asked, LoadedEpisode, Reader
from fewsight_service.episodes.planning import classes
from fewsight_service.problems import ConflictError
from fewsight_service.records import (
    Address,
    Header,
    Manifest,
    Part,
    StoredEpisode,
    StoredImage,
    images_of,
    labels_of,
    rows_of,
)
from fewsight_service.settings import Settings
from fewsight_service.tasks import SharedTasks, Shares, each

Result = TypeVar("Result")

_BYTES_PER_IMAGE = 200
_BYTES_PER_FRAME = 10_000
_SCORINGS_AT_ONCE = 2


class _Kept(NamedTuple):
    value: Any
    size: int


class Measurer:
    def __init__(self, engine: Engine, stored: StoredViews, reader: Reader, settings: Settings) -> None:
        self._engine = engine
        self._stored = stored
        self._reader = reader
        self._limits = settings
        self._kept: LRUCache[Hashable, _Kept] = lru(
            "measures", settings.cache_bytes // 16, lambda kept: kept.size
        )
        self._work: SharedTasks[Any] = SharedTasks(only_while_awaited=True)
        self._scoring = Shares(_SCORINGS_AT_ONCE)

    async def evaluate(
        self, address: Address, version: str | None, asked: Asked
    ) -> tuple[Header, Evaluation, float | None]:
        """With `max_error`, also the share of the holdout that its promise accepts, and a warning if that is none."""
        episode = await self._reader.loaded(address, version)
        if version is not None:  # so that versions compare, even a tag is measured on today's holdout
            today = await self._reader.header(address)
            header = replace(
                episode.header, holdout_revision=today.holdout_revision, holdout_count=today.holdout_count
            )
            episode = episode._replace(header=header)
        options = episode.options(asked, self._engine.model.methods, self._limits)
        scored = await self._scored(address, episode, options)
        scores = await self._engine.predict(
            partial(counting.evaluation_of, episode.state, scored, options), urgent=False
        )
        if options.max_error is None:
            return episode.header, scores, None
        made = await self.promise(address, episode, options)
        accepted = await self._engine.predict(
            partial(made.share_accepted, scored.outcomes, options), urgent=False
        )
        # A promise that can't be made names the evaluation's own warning as its cause.
        return episode.header, replace(scores, warnings=list(made.warnings) or scores.warnings), accepted

    async def promise(self, address: Address, episode: LoadedEpisode, options: Options) -> Promise:
        async def work() -> Promise:
            scored = await self._scored(address, episode, options)
            return await self._engine.predict(partial(promise, scored.outcomes, options), urgent=False)

        key = (
            _scoring_key(episode.header, options),
            options.unknown_below,
            options.max_error,
            options.coverage,
        )
        return await self._once((address, key), work, 1000)

    async def without_leaks(
        self, address: Address, episode: LoadedEpisode
    ) -> list[tuple[StoredImage, Truth]]:
        """The holdout's images that a promise goes by, each with its label or its objects."""
        part = await self._reader.images(address, "holdout", episode.header.holdout_revision)
        holdout = await asyncio.to_thread(_labelled, part.manifest, episode)
        if episode.state.task.finder:
            images, frames = images_of(holdout), _frames(holdout)
            known = {image.digest: image.name for image in images_of(episode.manifest)}
            return [(images[at], frames[at].objects or ()) for at in counting.frames_to_score(frames, known)]
        sets = [await self._identified(address, episode.header, each) for each in (holdout, episode.manifest)]
        leaks = await self._engine.run_in_fit_pool(partial(find_leaks, episode.state, *sets))
        rows = zip(images_of(holdout), labels_of(holdout), strict=True)
        return [row for place, row in enumerate(rows) if place not in leaks]

    async def state(self, address: Address, episode: LoadedEpisode, options: Options) -> FittedState:
        """The episode's own or, with `use_pool`, as its pool refines it."""
        header, state = episode.header, episode.state
        if not (options.use_pool and header.pool_count) or header.finds_objects:
            return state

        async def refine(part: Part) -> Refined | None:
            if not (pool := images_of(part.manifest)):
                return None
            embeddings, _ = await self._stored.whole(address, header, pool)
            more = [await self._stored.seconds(address, pool)] if state.second == "used" else []
            return await self._engine.run_in_fit_pool(
                lambda: with_pool(state, torch.cat([embeddings, *(load() for load in more)], 1)).refined
            )

        work = partial(
            consistently, partial(self._reader.images, address, "pool", header.pool_revision), refine
        )
        return replace(
            state,
            refined=await self._once(
                (address, header.fit_revision, header.pool_revision, "refined"),
                work,
                state.space.prototypes.nbytes,
            ),
        )

    async def next_to_label(self, address: Address, start: int, limit: int) -> tuple[list[PoolImage], int]:
        """A page of the pool in the order in which it is best labelled, and the pool's size."""

        async def page(today: StoredEpisode) -> tuple[list[PoolImage], int]:
            header, pool = today.header, images_of(today.contents["pool"])
            if start >= len(pool):
                return [], len(pool)
            episode = await self._reader.load(address, today.snapshot, Gathered())
            order = await self._once(
                (address, header.fit_revision, header.pool_revision, "order"),
                partial(self._order, address, episode, pool),
                40 * len(pool),
            )
            images = [pool[place] for place in order[start : start + limit]]
            if not (state := episode.support.state) or header.finds_objects:  # a frame has no one label
                return [
                    PoolImage(image.id, image.name, None, None, metadata_of(image.metadata))
                    for image in images
                ], len(pool)
            embeddings, _ = await self._stored.whole(address, header, images)
            model = self._engine.model
            options = episode.options({}, model.methods, self._limits)
            guessed = await drive(
                pipeline.outcomes(model.heads, state.for_guessing, list(range(len(images))), (), options),
                self._engine.run_in_fit_pool,
                self._stored.loaders(address, episode, images, embeddings),
            )
            numbers, confidences = await self._engine.predict(
                lambda: (guessed.predicted.tolist(), guessed.confidence(options.unknown_below).tolist()),
                urgent=False,
            )
            rows = zip(images, numbers, confidences, strict=True)
            return [
                PoolImage(
                    image.id, image.name, state.classes[number], confidence, metadata_of(image.metadata)
                )
                for image, number, confidence in rows
            ], len(pool)

        return await consistently(partial(self._reader.stored, address), page)

    async def close(self) -> None:
        await self._work.cancel()

    async def _order(self, address: Address, episode: LoadedEpisode, pool: list[StoredImage]) -> list[int]:
        labelled = images_of(episode.manifest, episode.support.snapshot.rejects)
        embeddings, _ = await self._stored.whole(address, episode.header, pool + labelled)
        heads, size = self._engine.model.heads, len(pool)
        state = None if episode.header.finds_objects else episode.support.state
        return await self._engine.run_in_fit_pool(
            lambda: labelling_order(heads, embeddings[:size], embeddings[size:], state)
        )

    async def _scored(self, address: Address, episode: LoadedEpisode, options: Options) -> Scored:
        async def score(part: Part) -> Scored:
            holdout = await asyncio.to_thread(_labelled, part.manifest, episode)
            try:
                if finder := episode.state.task.finder:
                    return await self._scored_frames(address, episode, finder, holdout, options)
                tested = await self._identified(address, episode.header, holdout)
                known = await self._identified(address, episode.header, episode.support.snapshot.examples)
                state = await self.state(address, episode, options)
                return await drive(
                    pipeline.score(self._engine.model.heads, state, tested, known, options),
                    self._engine.run_in_fit_pool,
                    self._stored.loaders(address, episode, images_of(holdout), tested.embeddings),
                )
            except LayoutError as error:  # it has no image of the classes that compete
                raise ConflictError(error.code, error.message) from None

        async def work() -> Scored:
            async with self._scoring.turn():
                holdout = partial(self._reader.images, address, "holdout", episode.header.holdout_revision)
                return await consistently(holdout, score)

        options = options.deciding
        return await self._once(
            (address, _scoring_key(episode.header, options)),
            work,
            (_BYTES_PER_FRAME if episode.header.finds_objects else _BYTES_PER_IMAGE)
            * episode.header.holdout_count,
        )

    async def _scored_frames(
        self,
        address: Address,
        episode: LoadedEpisode,
        finder: ObjectFinder,
        holdout: Manifest,
        options: Options,
    ) -> Scored:
        engine, stored = self._engine, self._stored.loaders(address, episode)
        known = {image.digest: image.name for image in images_of(episode.manifest)}
        frames = _frames(holdout)

        async def score(place: int) -> ScoredFrame:
            frame = frames[place]
            picture = await self._stored.picture(address, str(frame.id))
            try:
                found = await engine.find(
                    lambda: picture, finder, counting.for_scoring(options), "study", urgent=False
                )
                steps = pipeline.score_frame(engine.model.heads, episode.state, frame, found, options)
                return await with_crops(steps, found, engine, stored, urgent=False)
            except ImageError as error:
                raise ConflictError(error.code, f"{frame.name}: {error.message}") from None

        scored = await each(counting.frames_to_score(frames, known), score, FRAMES_AT_ONCE)
        return await engine.predict(
            partial(counting.scored_frames, frames, known, scored, options.min_score), urgent=False
        )

    async def _identified(self, address: Address, header: Header, manifest: Manifest) -> Identified:
        images = images_of(manifest)
        labelled = [
            Labelled(image.id, image.name, label)
            for image, label in zip(images, labels_of(manifest), strict=True)
        ]
        return Identified(
            labelled, [image.digest for image in images], *await self._stored.whole(address, header, images)
        )

    async def _once(
        self, key: Hashable, work: Callable[[], Coroutine[Any, Any, Result]], size: int
    ) -> Result:
        async def keep() -> Result:
            value = await work()
            self._kept[key] = _Kept(value, 1000 + size)
            return value

        result: Result = self._kept[key].value if key in self._kept else await self._work.join(key, keep)
        return result


def _labelled(holdout: Manifest, episode: LoadedEpisode) -> Manifest:
    """Put the images under the labels that their classes have in the episode's version."""
    if not holdout:
        raise ConflictError(
            "no_holdout", "The episode has no holdout to measure by. Add labelled images with POST …/holdout."
        )
    return classes.labelled((image for _, image in rows_of(holdout)), episode.support.snapshot.labels)


def _frames(holdout: Manifest) -> list[counting.HoldoutFrame]:
    return [
        counting.HoldoutFrame(image.id, image.name, image.digest, objects_in(label, image), image.crop)
        for label, images in holdout.items()
        for image in images
    ]


def _scoring_key(header: Header, options: Options) -> Hashable:
    return (
        header.labels_revision,
        header.holdout_revision,
        options.use_pool and header.pool_revision,
        options.deciding,
    )
