"""Episodes in Redis. docs/storage.md describes the layout."""

from fewsight_service.store.activity import Activity
from fewsight_service.store.caches import Caches
from fewsight_service.store.connection import Connection
from fewsight_service.store.episodes import EpisodeStore
from fewsight_service.store.jobs import JobRecords
from fewsight_service.store.ledger import Ledger
from fewsight_service.store.models import Models
from fewsight_service.store.uploads import Uploads


class Store:
    """As a replica with these fingerprints sees it."""

    def __init__(self, redis: Connection, *, model: str, encoder: str) -> None:
        self.episodes = EpisodeStore(redis)
        self.caches = Caches(redis, model=model, encoder=encoder)
        self.activity = Activity(redis)
        self.jobs = JobRecords(redis)
        self.ledger = Ledger(redis, self.episodes)
        self.models = Models(redis)
        self.uploads = Uploads(redis, self.ledger)
