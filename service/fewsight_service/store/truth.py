"""What can't be recomputed: an episode's header, its manifest and its pictures.

A change stages its new images under a lease, then commits. The commit is one script: it checks that nobody
else has committed meanwhile, and makes the new images last, and the removed ones go, with the manifest.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from fewsight_service.problems import UnavailableError
from fewsight_service.records import Address, Header, StoredEpisode, ids_of
from fewsight_service.store.codec import (
    header_from_json,
    header_to_json,
    manifest_from_json,
    manifest_to_json,
)
from fewsight_service.store.connection import Connection
from fewsight_service.tasks import chunks

KEYS_PER_CALL = 256
Fields = Mapping[str, bytes]

# Never over an existing key: a delayed repeat would put a lease on an image that has been committed.
_STAGE = """#!lua
local each = (#ARGV - 1) / #KEYS
for i, key in ipairs(KEYS) do
  if redis.call('EXISTS', key) == 0 then
    redis.call('HSET', key, 'staged', 1, unpack(ARGV, 2 + (i - 1) * each, 1 + i * each))
    redis.call('PEXPIRE', key, ARGV[1])
  end
end
"""

_SET_LEASE = """#!lua flags=allow-oom
for _, key in ipairs(KEYS) do
  if redis.call('HEXISTS', key, 'staged') == 1 then redis.call('PEXPIRE', key, ARGV[1]) end
end
"""

# KEYS: the episode, then the images that are added, that need the new expiry, and that are removed.
# Allowed on a full store, because removing things is how room is made.
_COMMIT = """#!lua flags=allow-oom
local expected, revision, head, manifest, expiry = unpack(ARGV, 1, 5)
local last_added, last_kept = tonumber(ARGV[6]), tonumber(ARGV[7])
local episode = KEYS[1]

-- The latest revisions, newest first. Finding ours there means that the reply to it was lost.
local history = redis.call('HGET', episode, 'history') or ''
if history:find(revision, 1, true) then return 'done' end
if history:match('^%x*') ~= expected then return 'conflict' end
for i = 2, last_added do
  if redis.call('EXISTS', KEYS[i]) == 0 then return 'lapsed' end
end

for i = last_kept + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
if head == '' then
  redis.call('UNLINK', episode)
  return 'done'
end
if manifest ~= '' then
  for _, field in ipairs(redis.call('HKEYS', episode)) do
    if field:find('^state:') then redis.call('HDEL', episode, field) end
  end
  redis.call('HSET', episode, 'manifest', manifest)
end
redis.call('HSET', episode, 'head', head, 'history', (revision .. ' ' .. history):sub(1, 3200))
for i = 2, last_added do redis.call('HDEL', KEYS[i], 'staged') end
for i = 1, last_kept do
  if expiry == '' then redis.call('PERSIST', KEYS[i]) else redis.call('PEXPIREAT', KEYS[i], expiry) end
end
return 'done'
"""

# For each image: the field; or 1 if it lacks the field; or 0 if the image is gone.
_READ = """#!lua flags=no-writes
local values = {}
for i, key in ipairs(KEYS) do values[i] = redis.call('HGET', key, ARGV[1]) or redis.call('EXISTS', key) end
return values
"""


class VanishedError(UnavailableError):
    """An image has gone since the manifest was read. Readers hold no lock: they start again."""

    def __init__(self, image_id: str) -> None:
        super().__init__("episode_busy", "The episode keeps changing while it is read. Try again shortly.")
        self.image_id = image_id


class Truth:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def header(self, address: Address) -> Header | None:
        header = await self._redis.call("HGET", address.key, "head")
        return header_from_json(header) if header else None

    async def headers(self, addresses: Sequence[Address]) -> list[Header | None]:
        headers = await self._redis.pipeline([("HGET", address.key, "head") for address in addresses])
        return [header_from_json(header) if header else None for header in headers]

    async def episode(self, address: Address) -> StoredEpisode | None:
        header, manifest = await self._redis.call("HMGET", address.key, "head", "manifest")
        return StoredEpisode(header_from_json(header), manifest_from_json(manifest)) if header else None

    async def pictures(self, address: Address, image_ids: Sequence[str]) -> list[bytes]:
        found = await read_images(self._redis, address, image_ids, "picture")
        return [found[image_id] for image_id in image_ids]

    async def stage(self, address: Address, images: Mapping[str, Fields], lease: float) -> None:
        """Each image's `picture` and features, by id. Unless committed, they expire after `lease` seconds."""
        await self._redis.run(
            _STAGE, list(map(address.image_key, images)), int(lease * 1000), *flattened(images)
        )

    async def set_lease(self, address: Address, image_ids: Sequence[str], lease: float) -> None:
        """Touches only those images that are still staged. A lease of 0 discards them."""
        for some in chunks(image_ids, KEYS_PER_CALL):
            await self._redis.run(_SET_LEASE, list(map(address.image_key, some)), int(lease * 1000))

    async def commit(
        self, address: Address, old: StoredEpisode | None, new: StoredEpisode | None
    ) -> Literal["done", "conflict", "lapsed"]:
        """Replace `old` by `new`, unless it is no longer current or a staged image's lease has run out."""
        before, after = (
            set(map(address.image_key, ids_of(episode.manifest))) if episode else set()
            for episode in (old, new)
        )
        added = after - before
        retimed = before & after if old and new and old.header.expires_at != new.header.expires_at else set()
        outcome = await self._redis.run(
            _COMMIT,
            [address.key, *added, *retimed, *(before - after)],
            old.header.revision if old else "",
            new.header.revision if new else "deleted",
            header_to_json(new) if new else "",
            manifest_to_json(new) if new and new.header.support == new.header.revision else "",
            (new and new.header.expires_at) or "",
            1 + len(added),
            1 + len(added) + len(retimed),
        )
        return outcome.decode()  # type: ignore[no-any-return]


def flattened(images: Mapping[str, Fields]) -> list[str | bytes]:
    """Names and values, for a script. Every image must have as many."""
    return [word for fields in images.values() for field in fields.items() for word in field]


async def read_images(
    redis: Connection, address: Address, image_ids: Sequence[str], field: str
) -> dict[str, bytes]:
    """One field of those images that have it, by id. Raises VanishedError if an image is gone."""
    found = {}
    for some in chunks(image_ids, KEYS_PER_CALL):
        values = await redis.run(_READ, list(map(address.image_key, some)), field)
        for image_id, value in zip(some, values, strict=True):
            if value == 0:
                raise VanishedError(image_id)
            if value != 1:
                found[image_id] = value
    return found
