"""Counts of an episode's queries, summed across replicas. They are fields of its key, so they go and expire with it."""

import json
from collections import Counter
from datetime import date, timedelta

from fewsight.measure import drift
from fewsight_service.records import Address, Tally
from fewsight_service.store.connection import Connection

DAYS = 30

# A `seen` field is the count in 12 digits, the first surprises, and the last. `flush` makes a repeat harmless.
_RECORD = f"""#!lua
local created_at, flush, oldest, day, counts, seen, surprises = unpack(ARGV)
local head = redis.call('HGET', KEYS[1], 'head')
if not head or cjson.decode(head).created_at ~= tonumber(created_at) then return false end
local old = redis.call('HGET', KEYS[1], seen) or ''
if redis.call('HGET', KEYS[1], 'flush:last') == flush then return old end

local stored = redis.call('HGET', KEYS[1], day)
if not stored then
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    if field:find('^day:') and field < oldest then redis.call('HDEL', KEYS[1], field) end
  end
end
local sums = stored and cjson.decode(stored) or {{}}
for name, count in pairs(cjson.decode(counts)) do sums[name] = (sums[name] or 0) + count end

local total = tonumber(old:sub(1, 12)) or 0
local first = old:sub(13, 12 + math.min(total, {drift.BASELINE}))
local new = string.format('%012d', total + #surprises) .. (first .. surprises):sub(1, {drift.BASELINE})
  .. (old:sub(13 + #first) .. surprises):sub(-{drift.RECENT})
redis.call('HSET', KEYS[1], day, cjson.encode(sums), seen, new, 'flush:last', flush)
return new
"""


class Activity:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def record(
        self, address: Address, created_at: int, support: str, day: date, tally: Tally, token: str
    ) -> bool:
        """Adds to the episode of that birth, if it still stands, and says whether that support now drifts."""
        counts = {"queries": tally.queries, "unknown": tally.unknown, "confidence": tally.confidence}
        counts |= {f"={label}": count for label, count in tally.labels.items()}
        fields = f"day:{day - timedelta(DAYS - 1)}", f"day:{day}", json.dumps(counts), f"seen:{support}"
        return _drifts(
            await self._redis.run(_RECORD, [address.key], created_at, token, *fields, tally.surprises)
        )

    async def read(
        self, address: Address, today: date, supports: list[str]
    ) -> tuple[dict[date, Tally], bool]:
        """The days that had queries, newest first, and whether any of these revisions of the support drifts."""
        days = [today - timedelta(back) for back in range(DAYS)]
        fields = [*(f"day:{day}" for day in days), *(f"seen:{support}" for support in supports)]
        values = await self._redis.call("HMGET", address.key, *fields)
        tallies = {day: _tally(json.loads(value)) for day, value in zip(days, values, strict=False) if value}
        return tallies, any(map(_drifts, values[DAYS:]))


def _tally(counts: dict[str, float]) -> Tally:
    labels = Counter({name[1:]: int(count) for name, count in counts.items() if name.startswith("=")})
    return Tally(int(counts["queries"]), int(counts["unknown"]), counts["confidence"], labels)


def _drifts(seen: bytes | None) -> bool:
    if not seen:
        return False
    total = int(seen[:12])
    end = 12 + min(total, drift.BASELINE)
    return drift.is_drifting(seen[12:end], seen[end:], total)
