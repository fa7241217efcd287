"""What one checkpoint derives from an episode: each image's features, and the fitted state.

They are fields, named by fingerprint, of the keys that hold the episode, so they go and expire with it.
"""

from collections.abc import Mapping, Sequence

from fewsight_service.records import Address
from fewsight_service.store.connection import Connection
from fewsight_service.store.episodes import (
    KEYS_PER_CALL,
    Fields,
    field_of,
    flattened,
    image_keys,
    read_images,
)
from fewsight_service.tasks import chunks

# An image's `derived` is the bytes of the features that it has gained since it was stored, and the episode's is their
# sum. A staged image's are added by its commit.
_DERIVE = """
local function derive(image, bytes)
  if bytes == 0 then return end
  redis.call('HINCRBY', image, 'derived', bytes)
  if redis.call('HEXISTS', image, 'staged') == 0 then redis.call('HINCRBY', KEYS[1], 'derived', bytes) end
end
"""

_PUT_FEATURES = f"""#!lua{_DERIVE}
local each = #ARGV / (#KEYS - 1)
for i = 2, #KEYS do
  if redis.call('EXISTS', KEYS[i]) == 1 then
    for at = 1 + (i - 2) * each, (i - 1) * each, 2 do
      derive(KEYS[i], #ARGV[at + 1] - redis.call('HSTRLEN', KEYS[i], ARGV[at]))
      redis.call('HSET', KEYS[i], ARGV[at], ARGV[at + 1])
    end
  end
end
"""

_PUT_STATE = """#!lua
local head, versions = unpack(redis.call('HMGET', KEYS[1], 'head', 'versions'))
if head and (head .. (versions or '')):find('"' .. ARGV[1], 1, true) then
  redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
end
"""

_MARK_USED = """#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[1]) == 0 then return end
local now = redis.call('TIME')[1]
for _, fingerprint in ipairs(ARGV) do redis.call('HSET', KEYS[1], 'used:' .. fingerprint, now) end
"""

_UNUSED = """#!lua flags=no-writes
local now, unused = redis.call('TIME')[1], {}
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  local fingerprint = field:match('^used:(.*)')
  if fingerprint and now - redis.call('HGET', KEYS[1], field) > tonumber(ARGV[1]) then
    table.insert(unused, fingerprint)
  end
end
return unused
"""

# From the images, or from the episode itself if none is named.
_DROP = f"""#!lua flags=allow-oom{_DERIVE}
for i = math.min(2, #KEYS), #KEYS do
  for _, field in ipairs(redis.call('HKEYS', KEYS[i])) do
    if field:match('^%a+:([^:]+)') == ARGV[1] then
      local derived = i > 1 and redis.call('HGET', KEYS[i], 'derived') or 0
      derive(KEYS[i], -math.min(derived, redis.call('HSTRLEN', KEYS[i], field)))
      redis.call('HDEL', KEYS[i], field)
    end
  end
end
"""

_CLAIM = """#!lua flags=allow-oom
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


class Caches:
    def __init__(self, redis: Connection, *, model: str, encoder: str) -> None:
        self._redis = redis
        self._model = model
        self._encoder = encoder

    def field(self, name: str, view: str) -> str:
        """Where an image keeps that part of its features, under that view of it."""
        return f"{name}:{self._encoder}" + ("" if view == "square" else f":{view}")

    async def features(self, address: Address, image_ids: Sequence[str], field: str) -> dict[str, bytes]:
        return await read_images(self._redis, address, image_ids, field)

    async def put_features(self, address: Address, images: Mapping[str, Fields]) -> None:
        """An image that has been removed meanwhile stays removed."""
        placed = {
            id_: {field_of(id_, name): blob for name, blob in fields.items()}
            for id_, fields in images.items()
        }
        await self._redis.run(_PUT_FEATURES, [address.key, *image_keys(address, images)], *flattened(placed))

    async def state(self, address: Address, support: str) -> bytes | None:
        state: bytes | None = await self._redis.call("HGET", address.key, f"state:{self._model}:{support}")
        return state

    async def state_size(self, address: Address, support: str) -> int:
        return int(await self._redis.call("HSTRLEN", address.key, f"state:{self._model}:{support}"))

    async def put_state(self, address: Address, support: str, state: bytes) -> None:
        """Does nothing if no kept version has that revision of the support."""
        await self._redis.run(_PUT_STATE, [address.key], support, f"state:{self._model}:{support}", state)

    async def claim_rebuild(self, address: Address, claimant: str, lease: float) -> bool:
        """Take or renew the right to compute this encoder's features. A lease of 0 gives it up."""
        key = f"{address.key}:rebuild:{self._encoder}"
        return bool(await self._redis.run(_CLAIM, [key], claimant, int(lease * 1000)))

    async def mark_used(self, address: Address) -> None:
        await self._redis.run(_MARK_USED, [address.key], self._model, self._encoder)

    async def unused(self, address: Address, seconds: int) -> list[bytes]:
        """The fingerprints that haven't marked the episode as used for that long."""
        fingerprints: list[bytes] = await self._redis.run(_UNUSED, [address.key], seconds)
        return fingerprints

    async def drop(self, address: Address, image_ids: Sequence[str], fingerprints: Sequence[bytes]) -> None:
        for fingerprint in fingerprints:
            for some in chunks(image_ids, KEYS_PER_CALL):
                await self._redis.run(_DROP, [address.key, *map(address.image_key, some)], fingerprint)
            await self._redis.run(_DROP, [address.key], fingerprint)
