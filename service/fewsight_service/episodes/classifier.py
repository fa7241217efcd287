"""Answers queries. All of a request's answers come from one revision of the episode."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from fewsight.errors import FewsightError, ImageError
from fewsight.features import Features
from fewsight.listing import Entry
from fewsight.results import Options, Prediction
from fewsight_service import metrics
from fewsight_service.answers import Answer
from fewsight_service.engine import Engine
from fewsight_service.episodes.embeddings import Embeddings
from fewsight_service.episodes.reader import Fitted, Reader, check_intact
from fewsight_service.lru import Lru
from fewsight_service.problems import ConflictError, InvalidError, unreadable
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.records import Address
from fewsight_service.store.truth import VanishedError
from fewsight_service.tasks import chunks, each

_INTERACTIVE = 8  # a request with more images than this is bulk work
_CHUNK = 64  # queries per call of `predict`
_LARGE_AT_ONCE = 4  # a large request holds all of its features, so only so many run together
_ATTEMPTS = 10


class Classifier:
    def __init__(
        self, store: Store, engine: Engine, embeddings: Embeddings, reader: Reader, settings: Settings
    ) -> None:
        self._store = store
        self._engine = engine
        self._embeddings = embeddings
        self._reader = reader
        self._patches: Lru[bytes] = Lru("patches", settings.cache_bytes // 8)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def classify(
        self, address: Address, entries: Sequence[Entry], options: Options
    ) -> tuple[Fitted, list[Answer]]:
        """Returns the revision that answered: the current one, or a later if an image goes meanwhile."""
        fitted = await self._reader.fitted(address)
        self._options_for(fitted, options)  # fail before the work
        urgent = len(entries) <= _INTERACTIVE

        async def embed(entry: Entry) -> Features | ImageError:
            try:
                return await self._engine.embed(entry.read, "query", urgent=urgent)
            except ImageError as error:
                return ImageError(error.code, error.message)  # without the traceback, which holds the bytes

        async with self._large if len(entries) > _CHUNK else nullcontext():
            results = await each(entries, embed, self._engine.window)
            queries = [result for result in results if isinstance(result, Features)]
            if not queries:
                raise unreadable(entries, results)
            fitted, predictions = await self._predict_current(
                address, fitted, queries, options, urgent=urgent
            )

        _count(predictions, fitted.head.method)
        images, remaining = fitted.support.images, iter(predictions)

        def answers() -> list[Answer]:
            return [
                Answer.failed(entry.path, result)
                if isinstance(result, ImageError)
                else Answer.of(entry.path, next(remaining), lambda at: (images[at].id, images[at].name))
                for entry, result in zip(entries, results, strict=True)
            ]

        return fitted, answers() if urgent else await asyncio.to_thread(answers)

    def _options_for(self, fitted: Fitted, options: Options) -> Options:
        """The options under the episode's method. Raises if the episode can't answer with them."""
        method = fitted.head.method
        if fitted.state and method not in self._engine.model.methods:
            raise ConflictError(
                "method_unavailable", f"This checkpoint has no heads for the method {method}."
            )
        try:
            return replace(options, method=method)
        except FewsightError as error:
            raise InvalidError("invalid_parameter", str(error)) from None

    async def _predict_current(
        self, address: Address, fitted: Fitted, queries: list[Features], options: Options, *, urgent: bool
    ) -> tuple[Fitted, list[Prediction]]:
        for _ in range(_ATTEMPTS - 1):
            try:
                return fitted, await self._predict(address, fitted, queries, options, urgent=urgent)
            except VanishedError as error:
                fitted = await self._reader.fitted(address)
                check_intact(fitted.support.manifest, error)
        return fitted, await self._predict(address, fitted, queries, options, urgent=urgent)

    async def _predict(
        self, address: Address, fitted: Fitted, queries: list[Features], options: Options, *, urgent: bool
    ) -> list[Prediction]:
        loop = asyncio.get_running_loop()
        options = self._options_for(fitted, options)

        def patches(indices: Sequence[int]) -> list[bytes]:
            image_ids = [fitted.support.images[index].id for index in indices]
            return asyncio.run_coroutine_threadsafe(self._fetch_patches(address, image_ids), loop).result()

        predictions = []
        for some in chunks(queries, len(queries) if options.transductive else _CHUNK):
            predictions += await self._engine.predict(fitted.state, some, patches, options, urgent=urgent)
        return predictions

    async def _fetch_patches(self, address: Address, image_ids: list[str]) -> list[bytes]:
        found = {id_: patches for id_ in image_ids if (patches := self._patches.get((address, id_)))}
        metrics.CACHE_LOOKUPS.labels("patches", "hit").inc(len(found))
        metrics.CACHE_LOOKUPS.labels("patches", "miss").inc(len(image_ids) - len(found))
        while lacking := [id_ for id_ in image_ids if id_ not in found]:
            fetched = await self._store.caches.patches(address, lacking)
            for id_, patches in fetched.items():
                self._patches.put((address, id_), patches, len(patches))
            found |= fetched
            if len(fetched) < len(lacking):  # dropped as unused: they come back with the embeddings
                await self._embeddings.gather(address, lacking, {})
        return [found[id_] for id_ in image_ids]


def _count(predictions: list[Prediction], method: str) -> None:
    for prediction in predictions:
        metrics.PREDICTIONS.labels(method, prediction.stage).inc()
        metrics.UNKNOWNS.labels(method).inc(prediction.unknown)
        metrics.CONFIDENCE.labels(method).observe(prediction.confidence)
        if prediction.reliability is not None:
            metrics.RELIABILITY.labels(method).observe(prediction.reliability)
