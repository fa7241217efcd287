"""Answers queries. All of a request's answers come from one revision of the episode."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from torch import Tensor

from fewsight.datasets.listing import Entry
from fewsight.episode import explain
from fewsight.episode.highlights import of_boxes
from fewsight.episode.inspector import Inspector
from fewsight.errors import FewsightError, ImageError
from fewsight.model.embedding import Query
from fewsight.results import Highlights, Options, Prediction
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.consistency import consistently
from fewsight_service.episodes.edits import find
from fewsight_service.episodes.features import SupportFeatures, view_of
from fewsight_service.episodes.reader import LoadedEpisode, Reader
from fewsight_service.problems import ConflictError, InvalidError, unreadable
from fewsight_service.records import Address
from fewsight_service.tasks import chunks, each
from fewsight_service.telemetry import metrics

_INTERACTIVE = 8  # a request with more images than this is bulk work
_CHUNK = 64  # queries per call of the global stage
_LARGE_AT_ONCE = 4  # a large request holds all of its features, so only so many run together

Outcome = Prediction | ImageError


class Predictor:
    def __init__(self, engine: Engine, features: SupportFeatures, reader: Reader) -> None:
        self._engine = engine
        self._features = features
        self._reader = reader
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def classify(
        self, address: Address, entries: Sequence[Entry], options: Options
    ) -> tuple[LoadedEpisode, list[Outcome]]:
        """Returns the revision that answered: the current one, or a later if an image goes meanwhile."""
        urgent = len(entries) <= _INTERACTIVE
        embedded: dict[
            str, list[Query | ImageError]
        ] = {}  # kept for a next attempt, unless it is of one revision

        async def embed(inspector: Inspector | None, entry: Entry) -> Query | ImageError:
            try:
                return await self._engine.query(entry.read, inspector, urgent=urgent)
            except ImageError as error:
                return ImageError(error.code, error.message)  # without the traceback, which holds the bytes

        async def answer(episode: LoadedEpisode) -> tuple[LoadedEpisode, list[Outcome]]:
            asked, inspector = self._options_for(episode, options), episode.state.inspector
            if (key := episode.header.support if inspector else "") not in embedded:
                embedded.clear()
                embedded[key] = await each(entries, partial(embed, inspector), self._engine.window)
            if not (queries := [item for item in embedded[key] if isinstance(item, Query)]):
                raise unreadable(entries, embedded[key])
            predictions = await self._predict(address, episode, queries, asked, urgent=urgent)
            _count(predictions, asked.method)
            remaining = iter(predictions)
            return episode, [
                item if isinstance(item, ImageError) else next(remaining) for item in embedded[key]
            ]

        async with self._large if len(entries) > _CHUNK else nullcontext():
            return await consistently(lambda: self._reader.loaded(address), answer)

    async def regions(self, address: Address, image_id: str) -> Highlights:
        """Which part of a support image its class was learned from."""

        async def highlight(episode: LoadedEpisode) -> Highlights:
            _, image = find(episode.manifest, image_id)
            if image.boxes:
                return of_boxes(image.boxes)
            state, place = episode.state, episode.support.images.index(image)
            if state.inspector:
                picture = await self._reader.picture(address, image_id)
                _, reading = await self._engine.query(lambda: picture, state.inspector, "study", urgent=True)
                assert reading is not None
                return await self._engine.predict(
                    partial(explain.against_normal, state, place, reading), urgent=True
                )
            sides = await self._engine.predict(partial(explain.sides_for, state, place), urgent=True)
            patches = await self._patches(address, episode, sorted({place}.union(*sides)))
            return await self._engine.predict(
                partial(explain.against_rival, place, sides, patches), urgent=True
            )

        return await consistently(lambda: self._reader.loaded(address), highlight)

    def _options_for(self, episode: LoadedEpisode, options: Options) -> Options:
        """The options under the episode's method. Raises if the episode can't answer with them."""
        method = episode.header.method
        if episode.state and method not in self._engine.model.methods:
            raise ConflictError(
                "method_unavailable", f"This checkpoint has no heads for the method {method}."
            )
        try:
            return replace(options, method=method)
        except FewsightError as error:
            raise InvalidError("invalid_parameter", str(error)) from None

    async def _predict(
        self,
        address: Address,
        episode: LoadedEpisode,
        queries: list[Query],
        options: Options,
        *,
        urgent: bool,
    ) -> list[Prediction]:
        """Patches are fetched here, between the two stages, so that no computing thread waits for the store."""
        engine, state = self._engine, episode.state
        predictions = []
        for some in chunks(queries, len(queries) if options.transductive else _CHUNK):
            for part in await engine.global_stage(state, some, options, urgent=urgent):
                if not isinstance(part, list):
                    patches = await self._patches(address, episode, part.wanted)
                    part = await engine.local_stage(state, part, patches, options, urgent=urgent)
                predictions += part
        return predictions

    async def _patches(
        self, address: Address, episode: LoadedEpisode, places: list[int]
    ) -> dict[int, Tensor]:
        images = [episode.support.images[place] for place in places]
        return dict(
            zip(places, await self._features.patches(address, images, view_of(episode.header)), strict=True)
        )


def _count(predictions: list[Prediction], method: str) -> None:
    for prediction in predictions:
        metrics.PREDICTIONS.labels(method, prediction.stage).inc()
        metrics.UNKNOWNS.labels(method).inc(prediction.unknown)
        metrics.CONFIDENCE.labels(method).observe(prediction.confidence)
        if prediction.reliability is not None:
            metrics.RELIABILITY.labels(method).observe(prediction.reliability)
