"""Counts each episode's queries. They are summed in memory and written in the background, so no query waits."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

from cachetools import TTLCache

from fewsight.measure.drift import surprises
from fewsight.results import Prediction
from fewsight_service.episodes.loading.reader import Reader
from fewsight_service.problems import ServiceError
from fewsight_service.records import Address, Header, Tally, new_token
from fewsight_service.store import Store
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

_PERIOD_SECONDS = 0.5
_DRIFTING_SECONDS = 3600
_MOST_DRIFTING = 10_000


class Watcher:
    """Counts are lost if the store is away when they are due, or the replica dies before then."""

    def __init__(self, store: Store, reader: Reader) -> None:
        self._store = store
        self._reader = reader
        self._pending: defaultdict[tuple[Address, int, str, date], Tally] = defaultdict(Tally)
        self._drifting: TTLCache[Address, None] = TTLCache(_MOST_DRIFTING, _DRIFTING_SECONDS)
        self._writing = asyncio.Lock()

    def count(self, address: Address, header: Header, answers: Sequence[Prediction]) -> None:
        """Each object counts as a query."""
        if not (predictions := [one for each in answers for one in each.parts]):
            return
        tally = self._pending[address, header.created_at, header.fit_revision, _today()]
        tally.queries += len(predictions)
        tally.labels.update(str(each.label) for each in predictions)
        tally.surprises += surprises(each.familiarity for each in predictions)
        for prediction in predictions:
            tally.unknown += prediction.unknown
            tally.confidence += prediction.confidence
            metrics.PREDICTIONS.labels(header.method, prediction.stage).inc()
            metrics.EFFORTS.labels(prediction.effort).inc()
            metrics.UNKNOWNS.labels(header.method).inc(prediction.unknown)
            metrics.CONFIDENCE.labels(header.method).observe(prediction.confidence)
            if prediction.reliability is not None:
                metrics.RELIABILITY.labels(header.method).observe(prediction.reliability)

    async def activity(self, address: Address) -> tuple[dict[date, Tally], bool]:
        """By day, and whether the queries to the current version, or to a tagged one, drift."""
        await self.write()
        _, versions = await self._reader.versions(address)
        return await self._store.activity.read(address, _today(), sorted(versions.fits_in_use))

    def forget(self, address: Address) -> None:
        self._drifting.pop(address, None)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            await self.write()

    async def write(self) -> None:
        async with self._writing:
            due, self._pending = self._pending, defaultdict(Tally)
            with suppress(ServiceError):
                for (address, created_at, support, day), tally in due.items():
                    drifts = await self._store.activity.record(
                        address, created_at, support, day, tally, new_token()
                    )
                    if drifts and address not in self._drifting:
                        logger.warning(
                            "An episode is drifting.", extra={"tenant": address.tenant, "episode": address.id}
                        )
                    if drifts:
                        self._drifting[address] = None
                    else:
                        self.forget(address)
            metrics.DRIFTING.set(len(self._drifting))


def _today() -> date:
    return datetime.now(UTC).date()
