"""The way to Redis, and the check that episodes can be entrusted to it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import RedisCluster

from fewsight_service.problems import RefusedError, UnavailableError
from fewsight_service.settings import SettingsError
from fewsight_service.store.failures import translated
from fewsight_service.store.urls import open_url
from fewsight_service.telemetry import metrics

_TIME = metrics.STEP_SECONDS.labels("store").time


class MemoryUse(NamedTuple):
    used: int
    limit: int  # 0: none


class Connection:
    """A command that meets a broken connection is sent once more, so every script must be safe to repeat."""

    def __init__(self, url: str, timeout: float) -> None:
        self._client, self._sentinel = open_url(url, timeout)

    async def call(self, *command: Any) -> Any:
        with _calling():
            return await self._client.execute_command(*command)

    async def run(self, script: str, keys: Sequence[str], *arguments: bytes | str | int) -> Any:
        return await self.call("EVAL", script, len(keys), *keys, *arguments)

    async def pipeline(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Commands on unrelated keys, in one round trip to each node."""
        with _calling():
            async with self._client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return list(await pipeline.execute())

    async def check(self) -> MemoryUse:
        """The fullest server's memory. Raises SettingsError if episodes can't be entrusted to this Redis.

        Don't cancel it: the client moves on from a node that hangs only when its own timeout runs out.
        """
        try:
            with _calling():
                servers = await self._servers()
            self._check_settings(servers)
            await self.run("#!lua flags=no-writes\nreturn redis.call('EXISTS', KEYS[1])", ["fewsight:{}"])
        except RefusedError as error:
            raise SettingsError(error.detail) from None
        memories = [MemoryUse(info["used_memory"], info.get("maxmemory", 0)) for info in servers]
        return max(memories, key=lambda memory: (memory.limit and memory.used / memory.limit, memory.used))

    def _check_settings(self, servers: list[dict[str, Any]]) -> None:
        for info in servers:
            if int(info["redis_version"].partition(".")[0]) < 7:
                raise SettingsError(
                    f"Redis is at version {info['redis_version']}; Fewsight needs 7 or later."
                )
            if info.get("maxmemory") and info["maxmemory_policy"] != "noeviction":
                raise SettingsError(
                    "Redis would evict episodes when full. "
                    f"Change its maxmemory-policy from {info['maxmemory_policy']} to noeviction."
                )
            if info.get("cluster_enabled") and not isinstance(self._client, RedisCluster):
                raise SettingsError("This Redis is a cluster: begin its URL with redis+cluster://.")
            if info.get("loading") or info.get("role") == "slave":
                raise UnavailableError("store_unavailable", "The store is loading its data, or is a replica.")

    async def close(self) -> None:
        await self._client.aclose()
        if self._sentinel:
            await self._sentinel.aclose()

    async def _servers(self) -> list[dict[str, Any]]:
        client: Any = self._client
        if isinstance(client, RedisCluster):
            await client.initialize()
            nodes = client.get_primaries()
            try:
                for node in nodes:
                    if (await client.cluster_info(target_nodes=node))["cluster_state"] != "ok":
                        raise exceptions.ConnectionError(f"{node.name} says that the cluster is down")
                return [await client.info(target_nodes=node) for node in nodes]
            except (exceptions.ConnectionError, exceptions.TimeoutError):
                await client.nodes_manager.initialize()  # a replica may have taken over
                raise
        if self._sentinel:  # a deposed primary takes writes until it is told, so keep asking who leads
            await client.connection_pool.get_master_address()
        return [await client.info()]


@contextmanager
def _calling() -> Iterator[None]:
    """Times a call, translates its errors, and raises a cancellation that the call has swallowed.

    redis-py sends under `asyncio.wait_for`, which on Python 3.11 drops a cancellation that comes as the send ends.
    """
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        with _TIME(), translated():
            yield
    finally:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError
