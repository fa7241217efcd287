"""Threads that serve every request from one queue, in batches, with queries ahead of bulk work."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from fewsight_service.telemetry.metrics import QUEUE_DEPTH

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_OVERTAKES = 4  # urgent batches in a row, after which bulk work gets a turn
_LINGER_SECONDS = 1.0  # how long after an urgent item bulk work leaves a stream free for the next


class Batcher(Generic[Item, Result]):
    """Runs `work` on `streams` batches at a time. A batch is whatever is waiting, so it adds no delay.

    An urgent item never waits for bulk work: if that has taken every stream, the item runs on a spare thread.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[list[Item]], Sequence[Result]],
        *,
        streams: int,
        max_batch: int = 1,
        initializer: Callable[[], object] = lambda: None,
    ) -> None:
        self._work = work
        self._initializer = initializer
        self._streams = streams
        self._max_batch = max_batch
        self._urgent: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._bulk: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._running = self._running_bulk = self._overtakes = 0
        self._busy_until = 0.0
        self._closed = False
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(streams + 1)
        ]
        for thread in self._threads:
            thread.start()
        QUEUE_DEPTH.labels(name).set_function(lambda: len(self._urgent) + len(self._bulk))

    async def submit(self, item: Item, *, urgent: bool) -> Result:
        """An item whose caller is cancelled before its turn is dropped."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        with self._changed:
            (self._urgent if urgent else self._bulk).append((item, future))
            if urgent:
                self._busy_until = time.monotonic() + _LINGER_SECONDS
            self._changed.notify()
        return await future

    def close(self) -> None:
        """Waits for the batches that are running."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _due(self) -> deque[tuple[Item, asyncio.Future[Result]]] | None:
        starved = self._bulk and not self._running_bulk and self._overtakes >= _MOST_OVERTAKES
        if self._urgent and not starved:
            return self._urgent if self._running < self._streams + bool(self._running_bulk) else None
        share = max(1, self._streams - 1) if time.monotonic() < self._busy_until else self._streams
        if self._bulk and self._running < self._streams and self._running_bulk < share:
            return self._bulk
        return None

    def _serve(self) -> None:
        self._initializer()
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._due())
            if self._closed:
                return False
            queue = self._due() or deque()
            batch = [queue.popleft() for _ in range(min(len(queue), self._max_batch))]
            bulk = queue is self._bulk
            self._overtakes = self._overtakes + 1 if self._bulk and not bulk else 0
            self._running += 1
            self._running_bulk += bulk
            if self._due():
                self._changed.notify()
        if wanted := [job for job in batch if not job[1].cancelled()]:
            self._run(wanted)
        with self._changed:
            self._running -= 1
            self._running_bulk -= bulk
        return True

    def _run(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        futures = [future for _, future in batch]
        outcome: Sequence[Result] | Exception
        try:
            outcome = self._work([item for item, _ in batch])
        except Exception as error:
            outcome = error
        if isinstance(outcome, Exception) and len(batch) > 1:  # one item must not fail its neighbours
            for job in batch:
                self._run([job])
        else:
            with suppress(RuntimeError):  # the loop has closed
                futures[0].get_loop().call_soon_threadsafe(_resolve, futures, outcome)


def _resolve(futures: list[asyncio.Future[Result]], outcome: Sequence[Result] | Exception) -> None:
    for index, future in enumerate(futures):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome[index])


class CallQueue:
    """A batcher of function calls."""

    def __init__(self, name: str, threads: int, initializer: Callable[[], object] = lambda: None) -> None:
        self._batcher: Batcher[Callable[[], Any], Any] = Batcher(
            name, lambda calls: [calls[0]()], streams=threads, initializer=initializer
        )
        self.close = self._batcher.close

    async def run(self, call: Callable[[], Result], *, urgent: bool) -> Result:
        result: Result = await self._batcher.submit(call, urgent=urgent)
        return result
