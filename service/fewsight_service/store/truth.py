"""What can't be recomputed: an episode's header, its manifests, its versions and its pictures.

A change stages its new images under a lease, then commits. The commit is one script: it checks that nobody
else has committed meanwhile, and makes the new images last, and the removed ones go, with the manifest.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Literal

from fewsight_service.problems import UnavailableError
from fewsight_service.records import Address, Header, Snapshot, StoredEpisode, Versions
from fewsight_service.store import codec
from fewsight_service.store.codec import (
    header_from_json,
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
# ARGV ends with the fields to write, of which a deletion has none. `in_use` names the `fit` revisions whose
# states and drift records stay.
# Allowed on a full store, because removing things is how room is made.
_COMMIT = """#!lua flags=allow-oom
local expected, revision, in_use, expiry = unpack(ARGV, 1, 4)
local last_added, last_kept = tonumber(ARGV[5]), tonumber(ARGV[6])
local episode = KEYS[1]

-- The latest revisions, newest first. Finding ours there means that the reply to it was lost.
local history = redis.call('HGET', episode, 'history') or ''
if history:find(revision, 1, true) then return 'done' end
if history:match('^%x*') ~= expected then return 'conflict' end
for i = 2, last_added do
  if redis.call('EXISTS', KEYS[i]) == 0 then return 'lapsed' end
end

for i = last_kept + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
if #ARGV == 6 then
  redis.call('UNLINK', episode)
  return 'done'
end
for _, field in ipairs(redis.call('HKEYS', episode)) do
  local support = field:match('^state:.*:(%x+)$') or field:match('^state:(.*)') or field:match('^seen:(%x+)$')
  if support and not in_use:find(support, 1, true) then redis.call('HDEL', episode, field) end
end
for i = 7, #ARGV, 2 do
  local field, value = ARGV[i], ARGV[i + 1]
  if value == '' then redis.call('HDEL', episode, field) else redis.call('HSET', episode, field, value) end
end
redis.call('HSET', episode, 'history', (revision .. ' ' .. history):sub(1, 3200))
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

    async def versions(self, address: Address) -> tuple[Header, Versions] | None:
        stored, versions = await self._redis.call("HMGET", address.key, "head", "versions")
        return (
            (header := header_from_json(stored), codec.versions_from_json(header, versions))
            if stored
            else None
        )

    async def episode(self, address: Address) -> StoredEpisode | None:
        stored = dict(
            zip(
                codec.EPISODE_FIELDS,
                await self._redis.call("HMGET", address.key, *codec.EPISODE_FIELDS),
                strict=True,
            )
        )
        return await asyncio.to_thread(codec.episode_from_fields, stored) if stored["head"] else None

    async def snapshot(self, address: Address, header: Header) -> Snapshot | None:
        """The version that `header` is of, if it is still kept."""
        stored, kept = await self._redis.call(
            "HMGET", address.key, "head", codec.snapshot_field(header.support)
        )
        if kept:
            return await asyncio.to_thread(codec.snapshot_from_field, header, kept)
        if stored and (episode := await self.episode(address)) and episode.header.support == header.support:
            return episode.snapshot._replace(header=header)  # stored by a release that kept no versions
        return None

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

        def prepare() -> tuple[set[str], set[str], Fields]:
            before, after = (set(map(address.image_key, each.sizes if each else ())) for each in (old, new))
            return before, after, codec.changed_fields(old, new) if new else {}

        before, after, fields = await asyncio.to_thread(prepare)
        added = after - before
        retimed = before & after if old and new and old.header.expires_at != new.header.expires_at else set()
        outcome = await self._redis.run(
            _COMMIT,
            [address.key, *added, *retimed, *(before - after)],
            old.header.revision if old else "",
            new.header.revision if new else "deleted",
            " ".join(new.versions.fits_in_use) if new else "",
            (new and new.header.expires_at) or "",
            1 + len(added),
            1 + len(added) + len(retimed),
            *flattened({address.key: fields}),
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
