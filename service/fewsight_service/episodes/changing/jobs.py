"""Changes that outlive their connections. One runs on the replica that received it, which alone has its files."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from fewsight_service.episodes.changing.terms import Terms
from fewsight_service.problems import ConflictError, InvalidError, NotFoundError, ServiceError
from fewsight_service.records import JobRecord
from fewsight_service.settings import Settings
from fewsight_service.store import Store

logger = logging.getLogger(__name__)

_LONGEST_LEASE = 30  # seconds, after which a replica's death shows
_BEAT_SECONDS = 0.25

Result = TypeVar("Result")


class Outcome(NamedTuple, Generic[Result]):
    result: Result  # for the request that started the job, if it has waited
    born: int = 0  # of the episode that was changed
    problem: str = ""
    may_pass: bool = False  # whether the problem is one that trying again can mend


class Jobs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._records = store.jobs
        self._seconds = settings.job_seconds
        self._most_bytes = settings.record_bytes
        self._lease = min(settings.lease_seconds, _LONGEST_LEASE)
        self._running: set[asyncio.Task[object]] = set()

    async def claim(self, tenant: str, job: JobRecord) -> JobRecord:
        """The job with that id as it stands. If it has the same `runner`, the caller must `start` it."""
        found = await self._records.begin(tenant, job, self._lease, self._seconds, self._most_bytes(tenant))
        if found.request != job.request:
            raise InvalidError(
                "idempotency_key_reused",
                "This Idempotency-Key was sent with another request. Give each change a key of its own.",
            )
        return found

    def start(
        self, tenant: str, job: JobRecord, terms: Terms, work: Callable[[], Awaitable[Outcome[Result]]]
    ) -> asyncio.Task[Outcome[Result] | None]:
        """The task gives None if the job was cancelled."""
        self._running.add(task := asyncio.create_task(self._run(tenant, job, terms, work)))
        task.add_done_callback(self._running.remove)
        return task

    async def read(self, tenant: str, job_id: str, *, cancel: bool = False) -> JobRecord:
        is_an_id = re.fullmatch(r"job_[0-9a-f]{1,64}", job_id)
        if not (is_an_id and (job := await self._records.read(tenant, job_id, cancel=cancel))):
            raise job_not_found(job_id)
        if cancel and job.state in ("running", "succeeded"):
            raise ConflictError(
                "job_committed", "It is too late to cancel. Restore the earlier version to undo it."
            )
        return job

    async def ended(self, tenant: str, job: JobRecord) -> JobRecord:
        """Wait for a job that runs elsewhere."""
        while job.state == "running":
            await asyncio.sleep(_BEAT_SECONDS)
            job = await self.read(tenant, job.id)
        return job

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _run(
        self, tenant: str, job: JobRecord, terms: Terms, work: Callable[[], Awaitable[Outcome[Result]]]
    ) -> Outcome[Result] | None:
        async def renew(*, committing: bool = False) -> bool:
            progress = job._replace(done=terms.done, total=terms.total)
            return await self._records.renew(tenant, progress, self._lease, committing=committing)

        async def before_commit() -> None:
            if not await renew(committing=True):
                raise asyncio.CancelledError

        terms.job, terms.before_commit = job.id, before_commit
        task = asyncio.ensure_future(work())
        try:
            while not (await asyncio.wait([task], timeout=_BEAT_SECONDS))[0]:
                with suppress(ServiceError):
                    if not await renew():
                        task.cancel()
        finally:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            return None
        outcome = task.result()
        ended = job._replace(
            state="failed" if outcome.problem else "succeeded",
            done=terms.done if outcome.problem else terms.total,
            total=terms.total,
            born=outcome.born,
            problem=outcome.problem,
        )
        logger.info(
            "A job has ended.", extra={"tenant": tenant, "episode": job.episode_id, "state": ended.state}
        )
        for _ in range(_LONGEST_LEASE):
            with suppress(ServiceError):
                await self._records.finish(
                    tenant, ended, self._seconds, self._most_bytes(tenant), final=not outcome.may_pass
                )
                break
            await asyncio.sleep(1)
        return outcome


def job_not_found(job_id: str) -> NotFoundError:
    return NotFoundError("job_not_found", f"There is no job {job_id[:80]!r}.")
