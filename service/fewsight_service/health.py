"""Watches the store and the device, for /readyz and for the gauges."""

import asyncio
import logging
from contextlib import suppress
from importlib.util import find_spec

import torch

from fewsight_service import metrics
from fewsight_service.engine import Engine
from fewsight_service.problems import ServiceError, UnavailableError
from fewsight_service.settings import SettingsError
from fewsight_service.store.connection import Connection
from fewsight_service.tasks import Flights

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2
_PERIOD_SECONDS = 1


class Health:
    def __init__(self, redis: Connection, engine: Engine) -> None:
        self._redis = redis
        self._engine = engine
        self._checks: Flights[None] = Flights()
        self._store_up = True

    async def check(self) -> None:
        """Raises UnavailableError unless this replica can serve."""
        await self._checks.join("store", self._check_store)
        if self._engine.failing:
            raise UnavailableError("model_unavailable", "The encoder is failing. The log has the cause.")

    async def watch(self) -> None:
        try:
            while True:
                with suppress(ServiceError):
                    await self.check()
                if self._engine.failing:
                    await self._engine.probe()
                if self._engine.model.device.type == "cuda":
                    await asyncio.to_thread(_measure_gpu, self._engine.model.device)
                await asyncio.sleep(_PERIOD_SECONDS)
        finally:
            await self._checks.cancel()

    async def _check_store(self) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                memory = await self._redis.check()
        except (ServiceError, SettingsError, TimeoutError) as error:
            if self._store_up:
                logger.error("The store is unavailable.", extra={"cause": repr(error.__cause__ or error)})
            self._store_up = False
            metrics.STORE_UP.set(0)
            detail = str(error) or f"The store didn't answer within {_PATIENCE_SECONDS} seconds."
            raise UnavailableError("store_unavailable", detail) from None
        if not self._store_up:
            logger.info("The store is available again.")
        self._store_up = True
        metrics.STORE_UP.set(1)
        metrics.STORE_MEMORY.set(memory.used)
        metrics.STORE_MEMORY_LIMIT.set(memory.limit)


def _measure_gpu(device: torch.device) -> None:
    try:
        free, total = torch.cuda.mem_get_info(device)
        metrics.GPU_MEMORY.labels(device).set(total - free)
        metrics.GPU_MEMORY_LIMIT.labels(device).set(total)
        if find_spec("pynvml"):
            metrics.GPU_UTILIZATION.labels(device).set(torch.cuda.utilization(device) / 100)
    except Exception:  # NVML has errors of its own, and a MIG slice reports no utilisation
        logger.debug("The GPU can't be measured.", exc_info=True)
