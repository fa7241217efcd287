"""A tenant's jobs, which every replica can read. A running job holds a lease, so one whose replica has died shows.

The records are small, counted against the quota, and bounded: when they take too many bytes, the oldest go.
"""

import json
from typing import Any

from fewsight_service.records import JobRecord
from fewsight_service.store.connection import Connection

# `jobs` maps an id to its JSON, and "/" to the bytes of them all. `order` ranks "id episode" by when it expires.
_PRELUDE = """#!lua flags=allow-oom
local jobs, order, time = KEYS[1], KEYS[2], redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function get(id)
  local stored = redis.call('HGET', jobs, id)
  local job = stored and cjson.decode(stored)
  if job and job.state == 'running' and now > job.lease then job.state = 'failed' end
  return job
end
local function store(id, episode, stored)
  local before = redis.call('HSTRLEN', jobs, id)
  redis.call('HINCRBY', jobs, '/', #stored - before)
  if stored ~= '' then return redis.call('HSET', jobs, id, stored) end
  redis.call('HDEL', jobs, id)
  redis.call('ZREM', order, id .. ' ' .. episode)
  if redis.call('HLEN', jobs) == 1 then redis.call('DEL', jobs) end
end
local function put(job) store(job.id, job.episode_id, cjson.encode(job)) end
local function drop(job) store(job.id, job.episode_id, '') end
local function tidy(most_bytes)
  local passed = 0
  while true do
    local member, expiry = unpack(redis.call('ZRANGE', order, passed, passed, 'WITHSCORES'))
    if not member or passed + 1 == redis.call('ZCARD', order) and tonumber(expiry) > now then return end
    if tonumber(expiry) > now and tonumber(redis.call('HGET', jobs, '/')) <= most_bytes then return end
    local job = get(member:match('%S+'))
    if job.state == 'running' then passed = passed + 1 else drop(job) end
  end
end
local function save(job, seconds, most_bytes)
  put(job)
  redis.call('ZADD', order, string.format('%d', now + 1000 * seconds), job.id .. ' ' .. job.episode_id)
  tidy(tonumber(most_bytes))
  for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, seconds + 60) end  -- which outlasts a lease
end
local function find(id)
  local job = get(id)
  local expiry = job and redis.call('ZSCORE', order, id .. ' ' .. job.episode_id)
  if not job or job.state == 'running' or tonumber(expiry) > now then return job end
  drop(job)
  return false
end
"""

# A job that was lost, or that failed for a cause that passes, is run again by the next request with its key.
_BEGIN = f"""{_PRELUDE}
local new = cjson.decode(ARGV[1])
local old = find(new.id)
if old and (old.request ~= new.request or old.state ~= 'failed' or old.final) then return cjson.encode(old) end
new.episode_id, new.lease = old and old.episode_id or new.episode_id, now + ARGV[2]
save(new, ARGV[3], ARGV[4])
return cjson.encode(new)
"""

_RENEW = f"""{_PRELUDE}
local new = cjson.decode(ARGV[1])
local job = get(new.id)
if not job or job.state ~= 'running' or job.runner ~= new.runner then return 0 end
job.done, job.total, job.committing = new.done, new.total, job.committing or ARGV[3] == '1'
job.lease = now + ARGV[2]
put(job)
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[2], 'GT') end
return 1
"""

# A change that has landed is reported, even if its replica had been given up for lost.
_FINISH = f"""{_PRELUDE}
local new = cjson.decode(ARGV[1])
local job = get(new.id)
if job and (new.state == 'succeeded' or job.state == 'running' and job.runner == new.runner) then
  new.final = ARGV[2] == '1'
  save(new, ARGV[3], ARGV[4])
end
"""

_READ = f"""{_PRELUDE}
local job = find(ARGV[1])
if job and job.state == 'running' and ARGV[2] == '1' and not job.committing then
  job.state = 'cancelled'
  put(job)
end
return job and cjson.encode(job)
"""

# A key's record stays if its change was made, so that a late repeat brings nothing back. It holds only ids.
_FORGET = f"""{_PRELUDE}
for _, member in ipairs(redis.call('ZRANGE', order, 0, -1)) do
  local id, episode = member:match('(%S+) (.*)')
  local job = episode == ARGV[1] and get(id)
  if job and job.state ~= 'running' and (job.state == 'failed' or job.request == '') then drop(job) end
end
"""


class JobRecords:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def begin(
        self, tenant: str, job: JobRecord, lease: float, seconds: int, most_bytes: int
    ) -> JobRecord:
        """The job as it now stands, which has the same `runner` if it is for the caller to run."""
        return _record(await self._run(_BEGIN, tenant, _json(job), int(lease * 1000), seconds, most_bytes))

    async def renew(self, tenant: str, job: JobRecord, lease: float, *, committing: bool) -> bool:
        """Says whether the job is still to run. One that is `committing` can no longer be cancelled."""
        return bool(await self._run(_RENEW, tenant, _json(job), int(lease * 1000), int(committing)))

    async def finish(
        self, tenant: str, job: JobRecord, seconds: int, most_bytes: int, *, final: bool
    ) -> None:
        """A failure that isn't `final` doesn't stop a repeat from running."""
        await self._run(_FINISH, tenant, _json(job), int(final), seconds, most_bytes)

    async def read(self, tenant: str, job_id: str, *, cancel: bool = False) -> JobRecord | None:
        found = await self._run(_READ, tenant, job_id, int(cancel))
        return _record(found) if found else None

    async def forget(self, tenant: str, episode_id: str) -> None:
        """Drop the finished jobs of an episode that has been deleted."""
        await self._run(_FORGET, tenant, episode_id)

    async def _run(self, script: str, tenant: str, *arguments: str | int) -> Any:
        return await self._redis.run(
            script, [f"fewsight:{{{tenant}}}:{name}" for name in ("jobs", "order")], *arguments
        )


def _json(job: JobRecord) -> str:
    return json.dumps(job._asdict(), ensure_ascii=False)


def _record(stored: bytes) -> JobRecord:
    fields = json.loads(stored)
    return JobRecord(**{name: fields[name] for name in JobRecord._fields if name in fields})
