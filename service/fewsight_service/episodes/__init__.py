"""The use cases: all that a route can ask for. Only they call the store and the engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fewsight.model import Model
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.answering.keeper import Keeper
from fewsight_service.episodes.answering.measurer import Measurer
from fewsight_service.episodes.answering.predictor import Predictor
from fewsight_service.episodes.answering.shipper import Shipper
from fewsight_service.episodes.answering.stored import StoredViews
from fewsight_service.episodes.answering.watcher import Watcher
from fewsight_service.episodes.changing.importer import Importer
from fewsight_service.episodes.changing.jobs import Jobs
from fewsight_service.episodes.changing.stager import Stager
from fewsight_service.episodes.changing.writer import Writer
from fewsight_service.episodes.health import Health
from fewsight_service.episodes.loading.exporter import Exporter
from fewsight_service.episodes.loading.features import SupportFeatures
from fewsight_service.episodes.loading.reader import Reader
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.connection import Connection


class UseCases:
    def __init__(self, model: Model, redis_url: str, settings: Settings) -> None:
        self._engine = engine = Engine(model, settings)
        self._redis = Connection(redis_url, settings.redis_timeout_seconds)
        store = Store(self._redis, model=model.state_key, encoder=model.encoder.fingerprint)
        self._features = features = SupportFeatures(store, engine, settings)
        self.model = model
        self.window = engine.window
        self.reader = Reader(store, engine, features, settings)
        self.writer = Writer(store, features, self.reader, settings, model)
        self.importer = Importer(engine, features, self.reader, self.writer, settings)
        self.stager = Stager(store, engine, self.reader, settings)
        self.exporter = Exporter(store, self.reader)
        stored = StoredViews(store, engine, features)
        self.measurer = Measurer(engine, stored, self.reader, settings)
        self.shipper = Shipper(store, model, self.reader, stored, self.measurer, settings)
        self.watcher = Watcher(store, self.reader)
        self._keeper = keeper = Keeper(store, features, settings)
        self.predictor = Predictor(engine, self.reader, stored, self.measurer, keeper, self.watcher, settings)
        self.jobs = Jobs(store, settings)
        self.health = Health(self._redis, engine)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loops = [asyncio.create_task(each.watch()) for each in (self.health, self.watcher, self._keeper)]
        yield
        await self.jobs.close()
        await self.watcher.write()
        await self._keeper.settle()
        for loop in loops:
            loop.cancel()
        await asyncio.wait(loops)
        await self.measurer.close()
        await self.reader.close()
        await self._features.close()
        await self._redis.close()

    def close(self) -> None:
        """Waits for the threads, once the event loop has ended."""
        self._engine.close()
