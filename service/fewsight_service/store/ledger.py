"""A tenant's list of episodes, and the bytes that they take.

In a cluster the ledger and an episode are on different nodes, so no script can change both. A change first
takes a hold, which lists the episode and reserves its growth, and afterwards settles: it copies in what the
episode takes. Holds and expiring episodes fall due, and are then settled by whoever comes next.
"""

from fewsight_service.problems import TooLargeError
from fewsight_service.records import Address, Header, now
from fewsight_service.store.connection import Connection
from fewsight_service.store.episodes import EpisodeStore

# `usage` maps an episode's id to "bytes revision", a hold ("id/token") to its bytes, and "/" to the total.
_PRELUDE = """#!lua flags=allow-oom
local episodes, usage, due, jobs = unpack(KEYS)
local id, hold = ARGV[1], ARGV[2]
local function bytes(field) return tonumber((redis.call('HGET', usage, field) or '0'):match('^%d+')) end
local function record(field, value)
  local before = bytes(field)
  if value == '' then redis.call('HDEL', usage, field) else redis.call('HSET', usage, field, value) end
  redis.call('HSET', usage, '/', string.format('%d', bytes('/') + bytes(field) - before))
end
local function list()
  if id:find('^~') then return end  -- a staged upload
  local newest = redis.call('ZRANGE', episodes, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', episodes, 'NX', newest + 1, id)
end
"""

# Returns what others use if the hold doesn't fit beside it, and otherwise nothing.
_HOLD = f"""{_PRELUDE}
local growth, quota = tonumber(ARGV[3]), tonumber(ARGV[4])
local others = bytes('/') - bytes(hold) + (redis.call('HGET', jobs, '/') or 0)
if quota and growth > bytes(hold) and others + growth > quota then
  if bytes(hold) > 0 then record(hold, '0') end  -- at once, so that its rivals for the last room needn't fail too
  return others
end
record(hold, ARGV[3])
redis.call('ZADD', due, ARGV[5], hold)
list()
"""

# Refused if the entry is no longer the one seen before the header was read: that header may be out of date.
_SETTLE = f"""{_PRELUDE}
local seen, entry, expiry = ARGV[3], ARGV[4], ARGV[5]
if (redis.call('HGET', usage, id) or '') ~= seen then return 0 end
record(id, entry)
record(hold, '')
redis.call('ZREM', due, id, hold)
if expiry ~= '' then redis.call('ZADD', due, expiry, id) end
if entry ~= '' then
  list()
elseif seen ~= '' or hold ~= '' then  -- otherwise it is being created, under someone else's hold
  redis.call('ZREM', episodes, id)
end
if redis.call('HLEN', usage) == 1 then redis.call('DEL', usage) end
return 1
"""

_TIDY_AT_ONCE = 20


class Ledger:
    def __init__(self, redis: Connection, episodes: EpisodeStore) -> None:
        self._redis = redis
        self._episodes = episodes

    async def hold(self, address: Address, token: str, growth: int, quota: int | None, lease: float) -> None:
        """Take, resize or renew a hold."""
        arguments = (address.id, f"{address.id}/{token}", growth, quota or "", now() + int(lease * 1000))
        while True:
            more_are_due = await self._tidy(address.tenant)
            used = await self._redis.run(_HOLD, _keys(address.tenant), *arguments)
            if used is None:
                return
            if not more_are_due:
                raise _exceeded(growth, used, quota or 0)

    async def check(self, tenant: str, growth: int, quota: int | None) -> None:
        """Raise unless so many more bytes fit. It reserves nothing, and so costs no write."""
        if quota:
            _, usage, _, jobs = _keys(tenant)
            totals = await self._redis.pipeline([("HGET", usage, "/"), ("HGET", jobs, "/")])
            if (used := sum(int(total or 0) for total in totals)) + growth > quota:
                raise _exceeded(growth, used, quota)

    async def settle(self, address: Address, token: str = "") -> None:
        """Bring the ledger in line with the episode, and release the hold if there is one."""
        keys = _keys(address.tenant)
        settled = False
        while not settled:
            seen = await self._redis.call("HGET", keys[1], address.id)
            header, size = await self._episodes.footprint(address) or (None, 0)
            entry = f"{size} {header.revision}" if header else ""
            hold = f"{address.id}/{token}" if token else ""
            expiry = (header and header.expires_at) or ""
            settled = await self._redis.run(_SETTLE, keys, address.id, hold, seen or "", entry, expiry)

    async def holders(self, tenant: str, pattern: str, token: str) -> set[str]:
        """The ids that match a glob, and have a hold with that token."""
        cursor, found = 0, set[str]()
        while True:
            cursor, members = await self._redis.call(
                "ZSCAN", _keys(tenant)[2], cursor, "MATCH", f"{pattern}/{token}", "COUNT", 1000
            )
            found |= {member.decode().partition("/")[0] for member, _ in members}
            if not cursor:
                return found

    async def page(self, tenant: str, limit: int, before: int | None) -> tuple[dict[str, Header], int | None]:
        """Episodes by id, newest first, and the `before` of the next page if there is one."""
        await self._tidy(tenant)
        found: list[tuple[str, Header, int]] = []
        while len(found) <= limit:
            newest = "+inf" if before is None else f"({before}"
            listed = await self._redis.call(
                "ZREVRANGEBYSCORE", _keys(tenant)[0], newest, "-inf", "WITHSCORES", "LIMIT", 0, limit + 1
            )
            if not listed:
                break
            addresses = [Address(tenant, id_.decode()) for id_ in listed[::2]]
            places = [int(place) for place in listed[1::2]]
            for address, header, place in zip(
                addresses, await self._episodes.headers(addresses), places, strict=True
            ):
                if header:
                    found.append((address.id, header, place))
                else:
                    await self.settle(address)
            before = places[-1]
        headers = {id_: header for id_, header, _ in found[:limit]}
        return headers, found[limit - 1][2] if len(found) > limit else None

    async def _tidy(self, tenant: str) -> bool:
        """Settle some of what has fallen due, and say whether there may be more."""
        due = await self._redis.call("ZRANGEBYSCORE", _keys(tenant)[2], 0, now(), "LIMIT", 0, _TIDY_AT_ONCE)
        for member in due:
            id_, _, token = member.decode().partition("/")
            await self.settle(Address(tenant, id_), token)
        return len(due) == _TIDY_AT_ONCE


def _keys(tenant: str) -> list[str]:
    return [f"fewsight:{{{tenant}}}:{name}" for name in ("episodes", "usage", "due", "jobs")]


def _exceeded(growth: int, used: int, quota: int) -> TooLargeError:
    return TooLargeError(
        "quota_exceeded",
        f"This needs {growth:,} more bytes, and {used:,} of the quota of {quota:,} are used. "
        "DELETE …/versions frees the images that only an episode's past holds.",
    )
