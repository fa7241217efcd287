"""A cache bounded by bytes, for use on the event loop."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from fewsight_service.metrics import CACHE_BYTES

Value = TypeVar("Value")


class Lru(Generic[Value]):
    def __init__(self, name: str, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        CACHE_BYTES.labels(name).set_function(lambda: self._size)

    def get(self, key: Hashable) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: Value, size: int) -> None:
        """The newest entry always stays, so that an episode larger than the cache is still served warm."""
        self.drop(key)
        self._entries[key] = value, size
        self._size += size
        while self._size > self._capacity and len(self._entries) > 1:
            self.drop(next(iter(self._entries)))

    def drop(self, key: Hashable) -> None:
        if key in self._entries:
            self._size -= self._entries.pop(key)[1]
