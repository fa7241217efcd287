"""Watches the store and the device, for the probes and for the gauges."""

import asyncio
import logging
from contextlib import suppress

from fewsight_service.compute.engine import Engine
from fewsight_service.problems import ServiceError, UnavailableError
from fewsight_service.settings import SettingsError
from fewsight_service.store.connection import Connection
from fewsight_service.tasks import SharedTasks
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2
_PERIOD_SECONDS = 1


class Health:
    def __init__(self, redis: Connection, engine: Engine) -> None:
        self._redis = redis
        self._engine = engine
        self._checks: SharedTasks[None] = SharedTasks()
        self._store_up = True
        self.draining = False

    @property
    def needs_restart(self) -> bool:
        return self._engine.lost

    def check_alive(self) -> None:
        """Raises UnavailableError if only a restart can mend this replica."""
        if self.needs_restart:
            raise UnavailableError("model_unavailable", "The device has failed. Restart this replica.")

    async def check_ready(self) -> None:
        """Raises UnavailableError unless this replica can serve."""
        self.check_alive()
        if self.draining:
            raise UnavailableError("draining", "This replica is stopping.")
        try:
            # Only the wait ends. The check goes on, until the client gives up on a node and tries the next.
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._checks.join("store", self._check_store)
        except TimeoutError:
            raise self._store_is_down(
                f"The store didn't answer within {_PATIENCE_SECONDS} seconds."
            ) from None
        if self._engine.failing:
            raise UnavailableError("model_unavailable", "The encoder is failing. The log has the cause.")

    async def watch(self) -> None:
        try:
            while True:
                with suppress(ServiceError):
                    await self.check_ready()
                if self._engine.failing:
                    await self._engine.probe()
                if self._engine.model.device.type == "cuda":
                    await asyncio.to_thread(self._engine.measure_device)
                await asyncio.sleep(_PERIOD_SECONDS)
        finally:
            await self._checks.cancel()

    async def _check_store(self) -> None:
        try:
            memory = await self._redis.check()
        except (ServiceError, SettingsError) as error:
            raise self._store_is_down(str(error), error.__cause__) from None
        if not self._store_up:
            logger.info("The store is available again.")
        self._store_up = True
        metrics.STORE_UP.set(1)
        metrics.STORE_MEMORY.set(memory.used)
        metrics.STORE_MEMORY_LIMIT.set(memory.limit)

    def _store_is_down(self, detail: str, cause: BaseException | None = None) -> UnavailableError:
        if self._store_up:
            logger.error("The store is unavailable.", extra={"cause": repr(cause or detail)})
        self._store_up = False
        metrics.STORE_UP.set(0)
        return UnavailableError("store_unavailable", detail)
