"""This replica's own caches, for use on the event loop."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache

from fewsight_service.records import Address
from fewsight_service.telemetry.metrics import CACHE_BYTES

Value = TypeVar("Value")


def lru(name: str, capacity: int, size_of: Callable[[Value], int]) -> LRUCache[Hashable, Value]:
    """Bounded by bytes. A value larger than that is kept alone, so that a huge episode is still served warm."""
    capacity = max(1, capacity)
    cache: LRUCache[Hashable, Value] = LRUCache(capacity, lambda value: min(capacity, size_of(value)))
    CACHE_BYTES.labels(name).set_function(lambda: cache.currsize)
    return cache


def evict(cache: LRUCache[Hashable, Any], address: Address) -> None:
    """Drop the values whose keys start with an episode's address."""
    for key in [key for key in cache if isinstance(key, tuple) and key[0] == address]:
        del cache[key]
