"""The use cases, between the HTTP layer and the store."""

from fewsight_service.engine import Engine
from fewsight_service.episodes.classifier import Classifier
from fewsight_service.episodes.embeddings import Embeddings
from fewsight_service.episodes.reader import Reader
from fewsight_service.episodes.writer import Writer
from fewsight_service.settings import Settings
from fewsight_service.store import Store
from fewsight_service.store.connection import Connection


class Episodes:
    def __init__(self, redis: Connection, engine: Engine, settings: Settings) -> None:
        self.store = Store(redis, model=engine.model.fingerprint, encoder=engine.encoder.fingerprint)
        self._embeddings = Embeddings(self.store, engine, settings)
        self.reader = Reader(self.store, engine, self._embeddings, settings)
        self.writer = Writer(self.store, engine, self._embeddings, self.reader, settings)
        self.classifier = Classifier(self.store, engine, self._embeddings, self.reader, settings)

    async def close(self) -> None:
        await self.reader.close()
        await self._embeddings.close()
