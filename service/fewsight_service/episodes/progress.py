"""How far an upload has come."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


async def _go_ahead() -> None:
    pass


@dataclass
class Progress:
    total: int = 0
    read: int = 0
    embedded: int = 0
    before_commit: Callable[[], Awaitable[None]] = _go_ahead
    """Raises if the change is no longer wanted."""

    @property
    def done(self) -> int:
        """All images are read before any is embedded. Embedding takes longer, unless they are large."""
        return min(self.total, (self.read + 3 * self.embedded) // 4)
