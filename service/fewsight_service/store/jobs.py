"""Jobs' records, which every replica can read. A running job holds a lease, so one whose replica has died shows."""

import asyncio
import zlib

from fewsight_service.records import JobRecord, JobState
from fewsight_service.store.connection import Connection

_PRELUDE = """#!lua flags=allow-oom
local job, time = KEYS[1], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local state, lease, committing = unpack(redis.call('HMGET', job, 'state', 'lease', 'committing'))
"""

_RENEW = f"""{_PRELUDE}
if state and state ~= 'running' then return state end
redis.call('HSET', job, 'state', 'running', 'lease', string.format('%d', now + ARGV[1]), unpack(ARGV, 3))
redis.call('EXPIRE', job, ARGV[2])
return 'running'
"""

# A change that has landed is reported, even if its replica had been given up for lost.
_FINISH = f"""{_PRELUDE}
if state == 'running' or (state and ARGV[1] == 'succeeded') then
  redis.call('HSET', job, 'state', ARGV[1], 'done', ARGV[2], 'outcome', ARGV[3])
end
"""

_READ = f"""{_PRELUDE}
if not state then return false end
if state == 'running' and now > tonumber(lease) then
  redis.call('HSET', job, 'state', 'failed')
elseif state == 'running' and ARGV[1] == 'cancel' and committing ~= '1' then
  redis.call('HSET', job, 'state', 'cancelled')
end
return redis.call('HMGET', job, 'state', 'episode', 'done', 'total', 'outcome')
"""


class JobRecords:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def renew(
        self, tenant: str, job_id: str, job: JobRecord, lease: float, kept: int, *, committing: bool
    ) -> bool:
        """Says whether the job is still to run. One that is `committing` can no longer be cancelled."""
        fields = (
            "episode",
            job.episode_id,
            "done",
            job.done,
            "total",
            job.total,
            *("committing", 1) * committing,
        )
        state: bytes = await self._redis.run(_RENEW, [_key(tenant, job_id)], int(lease * 1000), kept, *fields)
        return state == b"running"

    async def finish(self, tenant: str, job_id: str, state: JobState, done: int, outcome: bytes) -> None:
        packed = await asyncio.to_thread(zlib.compress, outcome, 1)
        await self._redis.run(_FINISH, [_key(tenant, job_id)], state, done, packed)

    async def read(self, tenant: str, job_id: str, *, cancel: bool = False) -> JobRecord | None:
        if not (found := await self._redis.run(_READ, [_key(tenant, job_id)], "cancel" * cancel)):
            return None
        state, episode_id, done, total, outcome = found
        return JobRecord(
            state.decode(),
            episode_id.decode(),
            int(done),
            int(total),
            zlib.decompress(outcome) if outcome else b"",
        )


def _key(tenant: str, job_id: str) -> str:
    return f"fewsight:{{{tenant}}}:{job_id}"
