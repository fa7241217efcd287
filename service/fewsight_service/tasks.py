"""Small tools for concurrency on the event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from fewsight_service.problems import ServiceError

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[], Coroutine[Any, Any, Result]]


def chunks(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


async def each(items: Sequence[Item], run: Callable[[Item], Awaitable[Result]], window: int) -> list[Result]:
    """Results in order, with at most `window` under way. The first failure cancels the rest and is raised."""
    if len(items) == 1:
        return [await run(items[0])]
    results: dict[int, Result] = {}
    remaining = enumerate(items)

    async def work() -> None:
        for index, item in remaining:
            results[index] = await run(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(window, len(items))):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(items))]


class SharedTasks(Generic[Result]):
    """Work that outlives the request that began it, and that later requests join instead of repeating."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Result]] = {}
        self._running: set[asyncio.Task[Result]] = set()

    def start(self, key: Hashable, work: Work[Result], *, anew: bool = False) -> asyncio.Task[Result]:
        """With `anew`, work that is already under way goes on for those who have joined it, and this takes the key."""
        if anew or key not in self._tasks:
            task = self._tasks[key] = asyncio.create_task(work())
            self._running.add(task)
            task.add_done_callback(partial(self._finish, key))
        return self._tasks[key]

    async def join(self, key: Hashable, work: Work[Result], *, anew: bool = False) -> Result:
        """Cancelling the caller leaves the work running."""
        task = self.start(key, work, anew=anew)
        await asyncio.wait([task])
        return task.result()

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finish(self, key: Hashable, task: asyncio.Task[Result]) -> None:
        self._running.remove(task)
        if self._tasks.get(key) is task:
            del self._tasks[key]
        # Nobody may be waiting any more. A ServiceError is one that the next request will meet for itself.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ServiceError):
            logging.getLogger(__name__).error("Background work failed.", exc_info=error)
