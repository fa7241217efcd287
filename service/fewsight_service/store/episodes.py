"""What can't be recomputed: an episode's header, its manifests, its versions and its pictures.

A change stages its new images under a lease, then commits. A kept query joins the pool without either.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from fewsight.results import Role
from fewsight_service.problems import UnavailableError
from fewsight_service.records import (
    Address,
    Header,
    Part,
    Receipt,
    StoredEpisode,
    StoredImage,
    Versions,
    part_name,
    split_id,
)
from fewsight_service.store import codec, commits
from fewsight_service.store.commits import Note
from fewsight_service.store.connection import Connection
from fewsight_service.store.migrations import migrated
from fewsight_service.store.refs import image_bytes, is_text_id
from fewsight_service.tasks import chunks

KEYS_PER_CALL = 256
Fields = Mapping[str, bytes]
Outcome = Literal["done", "conflict", "lapsed"]

_HEAD = ("head", "kept_queries", "kept_bytes")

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

# The head, the totals of kept queries, the fields asked for, the current support and the pool.
_READ_EPISODE = """#!lua flags=no-writes
local values = redis.call('HMGET', KEYS[1], 'head', 'kept_queries', 'kept_bytes', unpack(ARGV))
if values[1] then
  table.insert(values, redis.call('HGET', KEYS[1], 'support-' .. tostring(cjson.decode(values[1]).labels_revision)))
  table.insert(values, redis.call('HVALS', KEYS[2]))
end
return values
"""

# Every field but the caches and the counts, whose names hold a colon.
_READ_ALL = """#!lua flags=no-writes
local words = {}
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  if not field:find(':') then
    table.insert(words, field)
    table.insert(words, redis.call('HGET', KEYS[1], field))
  end
end
return words
"""

# The head, the totals of kept queries, and the bytes that the head's `size` leaves out.
_FOOTPRINT = """#!lua flags=no-writes
local values = redis.call('HMGET', KEYS[1], 'head', 'kept_queries', 'kept_bytes', 'derived')
values[4] = tonumber(values[4] or 0)
for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
  if field:find(':') then values[4] = values[4] + redis.call('HSTRLEN', KEYS[1], field) end
end
return values
"""

# For each query: its id in the pool, which is an earlier one's if the bytes are the same, or '' if the pool is full.
_KEEP = """#!lua
local episode, pool, ids = KEYS[1], KEYS[2], {}
local head = redis.call('HGET', episode, 'head')
if not head or cjson.decode(head).created_at ~= tonumber(ARGV[1]) then return false end
local expiry = redis.call('PEXPIRETIME', episode)
for i = 3, #KEYS do
  local digest, entry, picture, bytes = unpack(ARGV, 4 * i - 9, 4 * i - 6)
  if redis.call('HLEN', pool) < tonumber(ARGV[2]) and redis.call('HSETNX', pool, digest, entry) == 1 then
    redis.call('HSET', KEYS[i], 'picture', picture)
    redis.call('HINCRBY', episode, 'kept_queries', 1)
    redis.call('HINCRBY', episode, 'kept_bytes', bytes)
    for _, key in ipairs(expiry > 0 and {pool, KEYS[i]} or {}) do redis.call('PEXPIREAT', key, expiry) end
  end
  ids[i - 2] = (redis.call('HGET', pool, digest) or ''):match('img_%x+') or ''
end
return ids
"""

# For each image: the field; or 1 if it lacks the field; or 0 if the image is gone.
_READ = """#!lua flags=no-writes
local values = {}
for i, key in ipairs(KEYS) do values[i] = redis.call('HGET', key, ARGV[i]) or redis.call('EXISTS', key) end
return values
"""


class VanishedError(UnavailableError):
    """An image has gone since the manifest was read. Readers hold no lock: they start again."""

    def __init__(self, image_id: str) -> None:
        super().__init__("episode_busy", "The episode keeps changing while it is read. Try again shortly.")
        self.image_id = image_id


class EpisodeStore:
    """An episode of an older format is migrated when it is first opened."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def header(self, address: Address) -> Header | None:
        found = await self._opened(address, "HMGET", address.key, *_HEAD)
        return found[0] if found else None

    async def headers(self, addresses: Sequence[Address]) -> list[Header | None]:
        """For a listing, which opens none of them."""
        rows = await self._redis.pipeline([("HMGET", address.key, *_HEAD) for address in addresses])
        return [_header(*row)[0] if row[0] else None for row in rows]

    async def footprint(self, address: Address) -> tuple[Header, int] | None:
        """The header, and all the bytes that the episode takes: its caches, receipts and counts too."""
        *head, more = await self._redis.run(_FOOTPRINT, [address.key])
        return (header := _header(*head)[0], header.size + more) if head[0] else None

    async def versions(self, address: Address) -> tuple[Header, Versions] | None:
        found = await self._opened(address, "HMGET", address.key, *_HEAD, "versions")
        return (found[0], codec.versions_from_json(found[1][0])) if found else None

    async def episode(self, address: Address) -> StoredEpisode | None:
        command = "EVAL", _READ_EPISODE, 2, address.key, address.pool_key, *codec.EPISODE_FIELDS
        while found := await self._opened(address, *command):
            header, (*values, support, pool) = found
            if part := await self._part(address, part_name("support", header.labels_revision), support):
                fields = dict(zip(codec.EPISODE_FIELDS, values, strict=True))
                return await asyncio.to_thread(codec.episode_from_fields, header, fields, part, pool)
        return None

    async def part(self, address: Address, role: Role, revision: str) -> Part | None:
        """That revision of the support, the holdout or the pool, if a kept version or a tag holds it."""
        stored = await self._redis.call("HGET", address.key, name := part_name(role, revision))
        return await self._part(address, name, stored) if stored else None

    async def receipt(self, address: Address, job: str) -> Receipt | None:
        stored = await self._redis.call("HGET", address.key, f"receipt:{job}")
        return await asyncio.to_thread(codec.receipt_from_field, stored) if stored else None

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
        self,
        address: Address,
        old: StoredEpisode | None,
        new: StoredEpisode | None,
        note: Note,
        *,
        grows: bool = False,
    ) -> Outcome:
        """Replace `old` by `new`, unless it is no longer current or a staged image's lease has run out."""
        return await self._commit(
            await asyncio.to_thread(commits.replacing, address, old, new, note, grows=grows)
        )

    async def note(self, address: Address, note: Note) -> None:
        """Keep the receipt of a change that had nothing to commit."""
        await self._redis.run(commits.RECEIPT, [address.key], *note)

    async def keep(
        self, address: Address, created_at: int, queries: Sequence[tuple[StoredImage, bytes]], most: int
    ) -> list[str | None]:
        """Add these images and their pictures to the pool of the episode of that birth, with no commit.

        Give each one's id there, or None if the pool already holds `most` images or the episode has gone.
        """
        keys = [address.key, address.pool_key, *(address.image_key(image.id) for image, _ in queries)]
        rows: Iterable[Sequence[str | bytes | int]] = (
            (each.digest, codec.pool_entry(each), picture, image_bytes(each)) for each, picture in queries
        )
        ids = await self._redis.run(_KEEP, keys, created_at, most, *(word for row in rows for word in row))
        return [id_.decode() or None for id_ in ids or [b""] * len(queries)]

    async def _commit(self, call: commits.Call) -> Outcome:
        outcome: Outcome = (await self._redis.run(call.script, call.keys, *call.arguments)).decode()
        return outcome

    async def _opened(self, address: Address, *command: object) -> tuple[Header, list[Any]] | None:
        """Run a command whose reply begins with `_HEAD`. Give the header, and the rest of the reply."""
        while (values := await self._redis.call(*command))[0]:
            header, stored_format = _header(*values[: len(_HEAD)])
            if stored_format == codec.FORMAT:
                return header, values[len(_HEAD) :]
            await self._migrate(address)
        return None

    async def _migrate(self, address: Address) -> None:
        words = await self._redis.run(_READ_ALL, [address.key])
        stored = {field.decode(): value for field, value in zip(words[::2], words[1::2], strict=True)}
        if stored and codec.header_from_json(stored["head"])[1] < codec.FORMAT:
            await self._commit(await asyncio.to_thread(lambda: commits.migrating(address, migrated(stored))))

    async def _part(self, address: Address, name: str, stored: bytes) -> Part | None:
        """Decode a part and fetch its long texts. None if it has been dropped since it was read."""
        wanted: set[str] = set()

        def note(text: str) -> str:
            if is_text_id(text):
                wanted.add(text)
            return text

        part = await asyncio.to_thread(codec.part_from_field, stored, note)
        if not wanted:
            return part
        texts: dict[str, str] = {}
        for some in chunks(list(wanted), KEYS_PER_CALL):
            values = await self._redis.run(_READ, image_keys(address, some), *["text"] * len(some))
            texts |= {id_: value.decode() if value else "" for id_, value in zip(some, values, strict=True)}
        if not (all(texts.values()) or await self._redis.call("HEXISTS", address.key, name)):
            return None
        return await asyncio.to_thread(codec.part_from_field, stored, lambda text: texts.get(text, text))


def _header(head: bytes, kept_queries: bytes | None, kept_bytes: bytes | None) -> tuple[Header, int]:
    header, stored_format = codec.header_from_json(head)
    return header.with_kept(int(kept_queries or 0), int(kept_bytes or 0)), stored_format


def flattened(images: Mapping[str, Fields]) -> list[str | bytes]:
    """Names and values, for a script. Every image must have as many."""
    return [word for fields in images.values() for field in fields.items() for word in field]


def image_keys(address: Address, ids: Iterable[str]) -> list[str]:
    """A crop's features lie in its frame's key, so they go and expire with it."""
    return [address.image_key(split_id(id_)[0]) for id_ in ids]


def field_of(id_: str, field: str) -> str:
    """Where an image keeps that field, for itself or for one of its crops."""
    _, at, part = id_.partition("@")
    return f"{field}:{at}{part}" if at else field


async def read_images(
    redis: Connection, address: Address, image_ids: Sequence[str], field: str
) -> dict[str, bytes]:
    """One field of those images that have it, by id. Raises VanishedError if an image is gone."""
    found = {}
    for some in chunks(image_ids, KEYS_PER_CALL):
        values = await redis.run(_READ, image_keys(address, some), *(field_of(id_, field) for id_ in some))
        for image_id, value in zip(some, values, strict=True):
            if value == 0:
                raise VanishedError(split_id(image_id)[0])
            if value != 1:
                found[image_id] = value
    return found
