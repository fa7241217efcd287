"""The way to Redis, be it one server, a cluster or behind Sentinel, and what its failures mean."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fewsight_service import metrics
from fewsight_service.problems import FullError, UnavailableError
from fewsight_service.settings import SettingsError

_URL_FORMS = (
    "The Redis URL must be redis://HOST:PORT/DB, unix:///PATH, redis+cluster://HOST:PORT,... "
    "or redis+sentinel://HOST:PORT,.../NAME/DB, with rediss for TLS."
)


class Memory(NamedTuple):
    used: int
    limit: int  # 0: none


class Connection:
    """A command that meets a broken connection is sent once more, so every script must be safe to repeat."""

    def __init__(self, url: str, timeout: float) -> None:
        self._sentinel: Sentinel | None = None
        try:
            self._client = self._open(url, timeout)
        except (ValueError, TypeError, exceptions.RedisClusterException):
            raise SettingsError(_URL_FORMS) from None  # without the URL, which may hold a password

    async def call(self, *command: Any) -> Any:
        with _translated():
            return await self._client.execute_command(*command)

    async def run(self, script: str, keys: Sequence[str], *arguments: bytes | str | int) -> Any:
        return await self.call("EVAL", script, len(keys), *keys, *arguments)

    async def pipeline(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Commands on unrelated keys, in one round trip to each node."""
        with _translated():
            async with self._client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return list(await pipeline.execute())

    async def check(self) -> Memory:
        """The fullest server's memory. Raises SettingsError if episodes can't be entrusted to this Redis."""
        with _translated():
            try:
                servers = await self._servers()
            except exceptions.AuthenticationError:
                raise SettingsError("Redis refused the user name or password in its URL.") from None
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
        memories = [Memory(info["used_memory"], info.get("maxmemory", 0)) for info in servers]
        return max(memories, key=lambda memory: (memory.limit and memory.used / memory.limit, memory.used))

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

    def _open(self, url: str, timeout: float) -> Redis | RedisCluster:
        timeouts: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        # Admission is what bounds the connections.
        options: dict[str, Any] = timeouts | {
            "retry": Retry(NoBackoff(), 1),
            "max_connections": 10_000,
            "protocol": 2,
        }
        scheme, _, rest = url.partition("://")
        scheme, _, topology = scheme.partition("+")
        if not topology:
            return Redis.from_url(url, **options)

        # What is left without the hosts and the primary's name is an ordinary URL.
        authority, _, path = rest.partition("?")[0].partition("/")
        credentials, _, hosts = authority.rpartition("@")
        name, _, database = path.partition("/")
        options |= parse_url(f"{scheme}://{credentials}@/{database}?{rest.partition('?')[2]}")
        options["ssl"] = options.pop("connection_class", None) is not None
        if topology == "cluster" and not name:
            return RedisCluster(startup_nodes=[ClusterNode(*at) for at in _addresses(hosts, 6379)], **options)
        if topology == "sentinel" and name:
            of_sentinels = timeouts | {
                option: options[option] for option in options if option.startswith("ssl")
            }
            of_sentinels["password"] = options.pop("sentinel_password", None)
            self._sentinel = Sentinel(_addresses(hosts, 26379), sentinel_kwargs=of_sentinels)
            primary: Redis = self._sentinel.master_for(name, **options)
            return primary
        raise ValueError(topology)


def _addresses(hosts: str, default_port: int) -> list[tuple[str, int]]:
    parts = [urlsplit(f"//{host}") for host in hosts.split(",")]
    return [(part.hostname or "localhost", part.port or default_port) for part in parts]


@contextmanager
def _translated() -> Iterator[None]:
    try:
        with metrics.STEP_SECONDS.labels("store").time():
            yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        if isinstance(error, exceptions.OutOfMemoryError):
            raise FullError(
                "store_full", "The store is full. Delete episodes, or give Redis a larger maxmemory."
            ) from error
        raise UnavailableError("store_unavailable", "The store is unavailable. Try again shortly.") from error
