"""A Redis URL to a client: of one server, of a cluster, or of a primary behind Sentinel."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fewsight_service.settings import SettingsError

_URL_FORMS = (
    "The Redis URL must be redis://HOST:PORT/DB, unix:///PATH, redis+cluster://HOST:PORT,... "
    "or redis+sentinel://HOST:PORT,.../NAME/DB, with rediss for TLS."
)
_BAD_OPTION = re.compile(r"(?:unexpected keyword argument|Invalid value for) '(\w+)'")
_REPLIES = {"protocol": 2, "decode_responses": False}  # the form that the store reads, whatever the URL says


class Clients(NamedTuple):
    data: Redis | RedisCluster
    sentinel: Sentinel | None = None


def open_url(url: str, timeout: float) -> Clients:
    """Connects to nothing yet. No error holds the URL, which may hold a password."""
    try:
        clients = _open(url, timeout)
        if isinstance(clients.data, Redis):
            clients.data.connection_pool.make_connection()  # the first to see the options
    except (ValueError, TypeError, exceptions.RedisError, exceptions.RedisClusterException) as error:
        if option := _BAD_OPTION.search(str(error)):
            raise SettingsError(
                f"The Redis URL's option {option[1]} is unknown, or has a bad value."
            ) from None
        raise SettingsError(_URL_FORMS) from None
    return clients


def _open(url: str, timeout: float) -> Clients:
    timeouts: dict[str, Any] = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
    retry = Retry(NoBackoff(), 1, (exceptions.ConnectionError,))  # after a timeout, it would only wait again
    # Admission is what bounds the connections.
    options: dict[str, Any] = timeouts | {"retry": retry, "max_connections": 10_000}
    scheme, _, rest = url.partition("://")
    scheme, _, topology = scheme.partition("+")
    if not topology:
        return Clients(Redis.from_pool(ConnectionPool(**{**options, **parse_url(url), **_REPLIES})))

    # What is left without the hosts and the primary's name is an ordinary URL.
    authority, _, path = rest.partition("?")[0].partition("/")
    credentials, _, hosts = authority.rpartition("@")
    name, _, database = path.partition("/")
    options |= {**parse_url(f"{scheme}://{credentials}@/{database}?{rest.partition('?')[2]}"), **_REPLIES}
    options["ssl"] = options.pop("connection_class", None) is not None
    if topology == "cluster" and not name:
        nodes = [ClusterNode(*at) for at in _addresses(hosts, 6379)]
        return Clients(RedisCluster(startup_nodes=nodes, **options))
    if topology == "sentinel" and name:
        of_sentinels = timeouts | {option: options[option] for option in options if option.startswith("ssl")}
        of_sentinels["password"] = options.pop("sentinel_password", None)
        sentinel = Sentinel(_addresses(hosts, 26379), sentinel_kwargs=of_sentinels)
        return Clients(sentinel.master_for(name, **options), sentinel)
    raise ValueError(topology)


def _addresses(hosts: str, default_port: int) -> list[tuple[str, int]]:
    parts = [urlsplit(f"//{host}") for host in hosts.split(",")]
    return [(part.hostname or "localhost", part.port or default_port) for part in parts]
