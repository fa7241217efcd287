"""Tenants' shares of admission, and work that several requests share."""

import asyncio
from contextlib import ExitStack, contextmanager

import pytest

from fewsight_service.api.http.access import Admission
from fewsight_service.problems import OverloadedError
from fewsight_service.tasks import SharedTasks, Shares, current_tenant


@contextmanager
def acting_as(tenant):
    token = current_tenant.set(tenant)
    yield
    current_tenant.reset(token)


def admit_until_refused(admission, kind, tenant, held):
    with acting_as(tenant):
        for count in range(100):
            try:
                held.enter_context(admission.admit(kind))
            except OverloadedError:
                return count
    pytest.fail("Nothing was refused.")


@pytest.mark.parametrize("kind", ["query", "change", "read"])
def test_a_tenant_that_took_every_place_leaves_the_next_an_equal_share(kind):
    admission = Admission({kind: 32})
    with ExitStack() as held:
        assert [admit_until_refused(admission, kind, name, held) for name in "abca"] == [32, 16, 11, 0]
    with ExitStack() as held:
        assert admit_until_refused(admission, kind, "c", held) == 32


def test_a_tenants_jobs_count_against_it_alone():
    admission = Admission({"change": 32})
    with ExitStack() as held:
        with acting_as("a"):
            for _ in range(32):
                held.enter_context(admission.hold("change"))
        assert [admit_until_refused(admission, "change", name, held) for name in "ab"] == [0, 16]


def test_a_turn_waits_only_for_the_tenants_own_work():
    async def run():
        shares, entered, gate = Shares(1), [], asyncio.Event()

        async def work(name):
            current_tenant.set(name[0])
            async with shares.turn():
                entered.append(name)
                await gate.wait()

        tasks = [asyncio.create_task(work(name)) for name in ("a1", "a2", "b1")]
        await asyncio.sleep(0)
        assert entered == ["a1", "b1"]
        gate.set()
        await asyncio.gather(*tasks)
        assert (entered[2:], shares.taken) == (["a2"], 0)

    asyncio.run(run())


@pytest.mark.parametrize("only_while_awaited", [True, False])
def test_shared_work_ends_with_its_last_waiter_if_it_is_only_for_them(only_while_awaited):
    async def run():
        shared, gate = SharedTasks(only_while_awaited=only_while_awaited), asyncio.Event()
        work = shared.start("key", gate.wait)
        waiters = [asyncio.create_task(shared.join("key", gate.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        for waiter in waiters:
            assert not work.cancelling()
            waiter.cancel()
            await asyncio.wait([waiter])
        assert bool(work.cancelling()) == only_while_awaited
        gate.set()
        assert await shared.join("key", gate.wait) is True

    asyncio.run(run())
