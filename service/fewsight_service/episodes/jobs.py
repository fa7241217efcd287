"""Uploads that outlive their connections. One runs on the replica that received it, which alone has its files."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fewsight_service.episodes.progress import Progress
from fewsight_service.problems import ConflictError, NotFoundError, ServiceError
from fewsight_service.records import Address, JobRecord, JobState, new_token
from fewsight_service.settings import Settings
from fewsight_service.store import Store

logger = logging.getLogger(__name__)

_LONGEST_LEASE = 30  # seconds, after which a replica's death shows
_BEAT_SECONDS = 0.25

Work = Callable[[Progress], Awaitable[tuple[JobState, bytes]]]


class Jobs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._records = store.jobs
        self._settings = settings
        self._lease = min(settings.lease_seconds, _LONGEST_LEASE)
        self._running: set[asyncio.Task[None]] = set()

    async def start(self, address: Address, total: int, work: Work, tidy: Callable[[], object]) -> str:
        """Gives the job's id. Unless this raises, `tidy` is called when the job has ended."""
        job_id, progress = f"job_{new_token()}", Progress(total)
        await self._renew(address, job_id, progress)
        self._running.add(task := asyncio.create_task(self._run(address, job_id, progress, work)))
        task.add_done_callback(self._running.remove)
        task.add_done_callback(lambda _: tidy())
        return job_id

    async def read(self, tenant: str, job_id: str, *, cancel: bool = False) -> JobRecord:
        is_an_id = re.fullmatch(r"job_[0-9a-f]{1,64}", job_id)
        if not (is_an_id and (job := await self._records.read(tenant, job_id, cancel=cancel))):
            raise NotFoundError("job_not_found", f"There is no job {job_id[:80]!r}.")
        if cancel and job.state in ("running", "succeeded"):
            raise ConflictError(
                "job_committed", "It is too late to cancel. Restore the earlier version to undo it."
            )
        return job

    async def close(self) -> None:
        """Jobs get as long to finish as requests do."""
        if self._running:
            await asyncio.wait(self._running, timeout=self._settings.drain_seconds)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _run(self, address: Address, job_id: str, progress: Progress, work: Work) -> None:
        async def before_commit() -> None:
            if not await self._renew(address, job_id, progress, committing=True):
                raise asyncio.CancelledError

        progress.before_commit = before_commit
        task = asyncio.ensure_future(work(progress))
        try:
            while not (await asyncio.wait([task], timeout=_BEAT_SECONDS))[0]:
                with suppress(ServiceError):
                    if not await self._renew(address, job_id, progress):
                        task.cancel()
        finally:
            task.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            state, outcome = task.result()
            done = progress.total if state == "succeeded" else progress.done
            logger.info(
                "A job has ended.", extra={"tenant": address.tenant, "episode": address.id, "state": state}
            )
            for _ in range(_LONGEST_LEASE):
                with suppress(ServiceError):
                    await self._records.finish(address.tenant, job_id, state, done, outcome)
                    return
                await asyncio.sleep(1)

    async def _renew(
        self, address: Address, job_id: str, progress: Progress, *, committing: bool = False
    ) -> bool:
        job = JobRecord("running", address.id, progress.done, progress.total, b"")
        return await self._records.renew(
            address.tenant, job_id, job, self._lease, self._settings.job_seconds, committing=committing
        )
