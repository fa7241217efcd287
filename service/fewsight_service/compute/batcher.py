"""Threads that serve every request from one queue, in batches: tenants in turn, and queries ahead of bulk work."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from fewsight_service.tasks import current_tenant
from fewsight_service.telemetry.metrics import QUEUE_DEPTH

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_OVERTAKES = 4  # a tenant's urgent batches in a row, after which its bulk work gets a turn
_SPARE_THREADS = 2  # for tenants' first items, and as many again that only urgent ones may take
_LINGER_SECONDS = 2.0  # how long a stream is left free for the next item of a flow that has gone quiet


class _Job(NamedTuple):
    item: Any
    future: asyncio.Future[Any]
    step: str  # its label in the metrics


class _Raised(NamedTuple):
    error: Exception


@dataclass(eq=False)
class _Flow:
    """One tenant's urgent work, or its bulk work."""

    waiting: deque[_Job] = field(default_factory=deque)
    running: int = 0
    ended: float = float("-inf")

    def is_active(self, now: float) -> bool:
        return bool(self.waiting or self.running) or now < self.ended + _LINGER_SECONDS


@dataclass(eq=False)
class _Tenant:
    seconds: float  # of the threads' time
    urgent: _Flow = field(default_factory=_Flow)
    bulk: _Flow = field(default_factory=_Flow)
    overtakes: int = 0
    elsewhere: int = 0  # its work that takes cores and isn't queued here

    @property
    def running(self) -> int:
        return self.urgent.running + self.bulk.running

    def is_active(self, now: float) -> bool:
        return bool(self.elsewhere) or self.urgent.is_active(now) or self.bulk.is_active(now)


class Batcher(Generic[Item, Result]):
    """Runs `work` on `streams` batches at a time. A batch is whatever is waiting, so it adds no delay.

    - A free stream goes to the tenant that has the fewest, and then to the one that has had the least time.
    - A tenant's first item, and its first urgent one, don't wait for a stream: they run on spare threads.
    - One stream is left free while such an item is expected, so that it has a core to itself.
    """

    def __init__(
        self, name: str, work: Callable[[list[Item]], Sequence[Result]], *, streams: int, max_batch: int = 1
    ) -> None:
        self._name = name
        self._work = work
        self._streams = streams
        self._max_batch = max_batch
        self._tenants: dict[str, _Tenant] = {}
        self._closed = False
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._serve, name=name, daemon=True)
            for _ in range(streams + 2 * _SPARE_THREADS)
        ]
        for thread in self._threads:
            thread.start()

    async def submit(self, item: Item, *, urgent: bool, step: str | None = None) -> Result:
        """Queues the item for the current tenant. If its caller is cancelled before its turn, it is dropped."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        job = _Job(item, future, step or self._name)
        QUEUE_DEPTH.labels(job.step).inc()
        with self._changed:
            tenant = self._current_tenant()
            (tenant.urgent if urgent else tenant.bulk).waiting.append(job)
            self._changed.notify()
        return await future

    @contextmanager
    def working_elsewhere(self) -> Iterator[None]:
        """Counts the current tenant as active, so that others leave a core for its work in another process."""
        with self._changed:
            tenant = self._current_tenant()
            tenant.elsewhere += 1
        try:
            yield
        finally:
            with self._changed:
                tenant.elsewhere -= 1

    def rivals(self, tenant: str, *, urgent: bool) -> int:
        """Counts the other active tenants and, for bulk work, the tenant's own queries: each needs cores too."""
        with self._changed:
            now = time.monotonic()
            return sum(
                each.is_active(now) if name != tenant else not urgent and each.urgent.is_active(now)
                for name, each in self._tenants.items()
            )

    def close(self) -> None:
        """Waits for the batches that are running."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _current_tenant(self) -> _Tenant:
        """Quiet tenants are forgotten, and one that returns starts level with the least served."""
        now = time.monotonic()
        self._tenants = {name: each for name, each in self._tenants.items() if each.is_active(now)}
        least = min((each.seconds for each in self._tenants.values()), default=0)
        return self._tenants.setdefault(current_tenant.get(), _Tenant(least))

    def _due(self) -> tuple[_Tenant, _Flow] | None:
        """The flow whose batch may start now."""
        now, tenants = time.monotonic(), self._tenants.values()
        free = self._streams - sum(each.running for each in tenants)
        idle = [each for each in tenants if not each.running and each.is_active(now)]
        for tenant in sorted(tenants, key=lambda each: (each.running, each.seconds)):
            flows = [tenant.urgent, tenant.bulk]
            for flow in reversed(flows) if tenant.overtakes >= _MOST_OVERTAKES else flows:
                is_first = (
                    not flow.running
                    if flow is tenant.urgent
                    else not tenant.running and free > -_SPARE_THREADS
                )
                expects_query = (
                    flow is tenant.bulk and not tenant.urgent.running and tenant.urgent.is_active(now)
                )
                if flow.waiting and (is_first or free > bool(idle or expects_query)):
                    return tenant, flow
        return None

    def _take(self, flow: _Flow, *, urgent: bool) -> Iterator[_Job]:
        """The flow's items, and then other tenants' of the same urgency, which share a GPU's batch for free."""
        for source in (flow, *(each.urgent if urgent else each.bulk for each in self._tenants.values())):
            while source.waiting:
                QUEUE_DEPTH.labels((job := source.waiting.popleft()).step).dec()
                if not job.future.cancelled():
                    yield job

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._changed:
            while not (self._closed or self._due()):
                is_held_back = any(
                    each.urgent.waiting or each.bulk.waiting for each in self._tenants.values()
                )
                self._changed.wait(_LINGER_SECONDS if is_held_back else None)
            if self._closed or not (due := self._due()):
                return not self._closed
            tenant, flow = due
            urgent = flow is tenant.urgent
            batch = list(islice(self._take(flow, urgent=urgent), self._max_batch))
            overtakes = urgent and tenant.bulk.waiting and not tenant.bulk.running
            tenant.overtakes = tenant.overtakes + 1 if overtakes else 0
            flow.running += 1
            if self._due():
                self._changed.notify()
        began = time.monotonic()
        outcomes = list(self._run(batch)) if batch else []
        with self._changed:  # before the callers hear, or their next items would seem to come on top of these
            flow.running -= 1
            flow.ended = time.monotonic()
            tenant.seconds += flow.ended - began
        if batch:
            with suppress(RuntimeError):  # the loop has closed
                batch[0].future.get_loop().call_soon_threadsafe(_resolve, batch, outcomes)
        return True

    def _run(self, batch: list[_Job]) -> Sequence[Result | _Raised]:
        try:
            return self._work([job.item for job in batch])
        except Exception as error:
            if len(batch) == 1:
                return [_Raised(error)]
        return [self._run([job])[0] for job in batch]  # one item must not fail its neighbours


def _resolve(batch: list[_Job], outcomes: Sequence[object]) -> None:
    for job, outcome in zip(batch, outcomes, strict=True):
        if job.future.cancelled():
            continue
        if isinstance(outcome, _Raised):
            job.future.set_exception(outcome.error)
        else:
            job.future.set_result(outcome)


class CallQueue(Batcher[Callable[[], Any], Any]):
    """A batcher of function calls."""

    def __init__(self, name: str, threads: int) -> None:
        super().__init__(name, lambda calls: [calls[0]()], streams=threads)

    async def run(self, call: Callable[[], Result], *, urgent: bool, step: str | None = None) -> Result:
        result: Result = await self.submit(call, urgent=urgent, step=step)
        return result
