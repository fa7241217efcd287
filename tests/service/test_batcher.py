import asyncio
import threading
from contextlib import closing

import pytest

from fewsight_service.compute.batcher import Batcher
from fewsight_service.tasks import current_tenant
from tests.servers import wait_until


class Gated:
    """Work that records its batches, and holds any that includes "slow" until the gate opens."""

    def __init__(self):
        self.batches, self.started, self.gate = [], threading.Event(), threading.Event()

    def __call__(self, items):
        self.batches.append(items)
        if "slow" in items:
            self.started.set()
            self.gate.wait(60)
        if "bad" in items:
            raise ValueError("bad")
        return [item.upper() for item in items]


def behind_a_slow_item(items, *, max_batch, cancel=()):
    """Queues the items, those that start with q as urgent, while the one stream is busy."""
    work = Gated()

    async def run(batcher):
        slow = asyncio.create_task(batcher.submit("slow", urgent=True))
        await asyncio.to_thread(work.started.wait)
        tasks = {item: asyncio.create_task(batcher.submit(item, urgent=item[0] == "q")) for item in items}
        await asyncio.sleep(0)
        for item in cancel:
            tasks[item].cancel()
        work.gate.set()
        return (await asyncio.gather(slow, *tasks.values(), return_exceptions=True))[1:]

    with closing(Batcher("test", work, streams=1, max_batch=max_batch)) as batcher:
        return asyncio.run(run(batcher)), work.batches[1:]


def test_whatever_is_waiting_forms_a_batch():
    assert behind_a_slow_item("abc", max_batch=2) == (["A", "B", "C"], [["a", "b"], ["c"]])


def test_queries_go_first_but_do_not_starve_bulk_work():
    _, batches = behind_a_slow_item(["a", *(f"q{n}" for n in range(8))], max_batch=1)
    assert batches[:4] == [["q0"], ["q1"], ["q2"], ["q3"]]
    assert batches.index(["a"]) < 8


def test_one_bad_item_fails_alone():
    (first, bad, last), _ = behind_a_slow_item(["a", "bad", "c"], max_batch=3)
    assert (first, type(bad), last) == ("A", ValueError, "C")


def test_an_item_whose_caller_has_gone_is_not_run():
    assert behind_a_slow_item("abc", max_batch=3, cancel="b")[1] == [["a", "c"]]


def test_a_query_does_not_wait_for_bulk_work_that_holds_every_stream():
    work = Gated()

    async def run(batcher):
        slow = asyncio.create_task(batcher.submit("slow", urgent=False))
        await asyncio.to_thread(work.started.wait)
        assert await batcher.submit("q", urgent=True) == "Q"
        assert not slow.done()
        work.gate.set()
        await slow

    with closing(Batcher("test", work, streams=1)) as batcher:
        asyncio.run(run(batcher))


async def submit_as(tenant, batcher, item, *, urgent=False):
    current_tenant.set(tenant)
    return await batcher.submit(item, urgent=urgent)


@pytest.mark.parametrize("urgent", [False, True])
def test_a_tenant_does_not_wait_for_another_that_holds_every_stream(urgent):
    work = Gated()

    async def run(batcher):
        flood = [asyncio.create_task(submit_as("a", batcher, "slow", urgent=urgent)) for _ in range(9)]
        await asyncio.to_thread(wait_until, lambda: len(work.batches) == 2)
        assert await submit_as("b", batcher, "b", urgent=urgent) == "B"
        assert work.batches == [["slow"], ["slow"], ["b"]]
        work.gate.set()
        await asyncio.gather(*flood)

    with closing(Batcher("test", work, streams=2)) as batcher:
        asyncio.run(run(batcher))


def test_a_stream_is_left_for_a_tenant_whose_fit_is_running():
    work = Gated()

    async def run(batcher):
        current_tenant.set("b")
        with batcher.working_elsewhere():
            flood = [asyncio.create_task(submit_as("a", batcher, "slow")) for _ in range(9)]
            await asyncio.to_thread(work.started.wait)
            await batcher.submit("b", urgent=False)
            assert work.batches == [["slow"], ["b"]]
            assert (batcher.rivals("a", urgent=False), batcher.rivals("c", urgent=True)) == (1, 2)
            work.gate.set()
            await asyncio.gather(*flood)

    with closing(Batcher("test", work, streams=2)) as batcher:
        asyncio.run(run(batcher))
