"""Small tools for concurrency on the event loop."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from fewsight_service.problems import ServiceError
from fewsight_service.settings import DEFAULT_TENANT

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[], Coroutine[Any, Any, Result]]

current_tenant: ContextVar[str] = ContextVar("current_tenant", default=DEFAULT_TENANT)
"""Whose work this is. It is set when a request is identified, and the tasks that the request starts inherit it."""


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


class Shares:
    """Places, such as pending requests, that tenants share.

    A lone tenant may take them all. Once they are taken, a tenant that holds less than an equal share still gets one,
    so n tenants hold about `limit` × (1 + 1/2 + … + 1/n) at most.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._held: Counter[str] = Counter()
        self._freed = asyncio.Event()

    @property
    def taken(self) -> int:
        return self._held.total()

    def has_room(self) -> bool:
        """Whether the current tenant may take a place."""
        return self.taken < self.limit or self._held[current_tenant.get()] * len(self._held) < self.limit

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Takes a place for the current tenant, whether or not there is room."""
        place = Counter([current_tenant.get()])
        self._held += place
        try:
            yield
        finally:
            self._held -= place
            self._freed.set()
            self._freed.clear()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits for room, and takes a place."""
        while not self.has_room():
            await self._freed.wait()
        with self.hold():
            yield


class SharedTasks(Generic[Result]):
    """Work that later requests join instead of repeating.

    It outlives the requests that wait for it, unless it is `only_while_awaited`: then the last to leave cancels it.
    """

    def __init__(self, *, only_while_awaited: bool = False) -> None:
        self._only_while_awaited = only_while_awaited
        self._waiters: Counter[asyncio.Task[Result]] = Counter()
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
        """Starts the work unless it is under way, and waits for its result."""
        task = self.start(key, work, anew=anew)
        self._waiters[task] += 1
        try:
            await asyncio.wait([task])
        finally:
            self._waiters -= Counter([task])
            if self._only_while_awaited and task not in self._waiters:
                task.cancel()
                self._release(key, task)  # at once, or the next request would join cancelled work
        return task.result()

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _release(self, key: Hashable, task: asyncio.Task[Result]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]

    def _finish(self, key: Hashable, task: asyncio.Task[Result]) -> None:
        self._running.remove(task)
        self._release(key, task)
        # Nobody may be waiting any more. A ServiceError is one that the next request will meet for itself.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ServiceError):
            logging.getLogger(__name__).error("Background work failed.", exc_info=error)
