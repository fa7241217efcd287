"""The one script that changes an episode, and what it is told.

It checks that nobody else has committed meanwhile, and makes the new images last, and the removed ones go, with the
manifests. Queries that were kept meanwhile don't conflict with it, since it changes the pool entry by entry.
"""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fewsight_service.records import Address, Part, StoredEpisode
from fewsight_service.store import codec, refs
from fewsight_service.store.migrations import Migrated

_RECEIPTS = 256  # the most that an episode keeps

# `receipts` lists them as "job:expiry", newest first.
_KEEP_RECEIPT = f"""
local function keep_receipt(episode, job, receipt, seconds, most_bytes)
  local now, kept, bytes = tonumber(redis.call('TIME')[1]), {{}}, #receipt
  if job ~= '' then
    kept[1] = string.format('%s:%d', job, now + seconds)
    redis.call('HSET', episode, 'receipt:' .. job, receipt)
  end
  for other, expiry in (redis.call('HGET', episode, 'receipts') or ''):gmatch('(%S+):(%d+)') do
    if other ~= job then
      bytes = bytes + redis.call('HSTRLEN', episode, 'receipt:' .. other)
      if tonumber(expiry) < now or #kept == {_RECEIPTS} or bytes > most_bytes then
        redis.call('HDEL', episode, 'receipt:' .. other)
      else
        table.insert(kept, other .. ':' .. expiry)
      end
    end
  end
  if #kept == 0 then return redis.call('HDEL', episode, 'receipts') end
  redis.call('HSET', episode, 'receipts', table.concat(kept, ' '))
end
"""

RECEIPT = f"""#!lua
{_KEEP_RECEIPT}
if redis.call('EXISTS', KEYS[1]) == 1 then keep_receipt(KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])) end
"""

_COMMIT = f"""
{_KEEP_RECEIPT}
local change, episode, pool, at = cjson.decode(ARGV[1]), KEYS[1], KEYS[2], 3
local staged, texts, retimed, removed = {{}}, {{}}, {{}}, {{}}
for i, keys in ipairs({{staged, texts, retimed, removed}}) do
  for j = 1, change.counts[i] do keys[j], at = KEYS[at], at + 1 end
end

-- The latest revisions, newest first. Finding ours there means that the reply to it was lost.
local history = redis.call('HGET', episode, 'history') or ''
if history:find(change.revision, 1, true) then return 'done' end
if history:match('^%x*') ~= change.expected then return 'conflict' end
for digest, entry in pairs(change.pool) do
  if entry[1] and redis.call('HEXISTS', pool, digest) == 1 then return 'conflict' end
end
for _, key in ipairs(staged) do
  if redis.call('EXISTS', key) == 0 then return 'lapsed' end
end

if change.deletes or change.retimes then
  for _, entry in ipairs(redis.call('HVALS', pool)) do  -- some may have been kept since the change read the pool
    table.insert(change.deletes and removed or retimed, episode .. ':' .. entry:match('img_%x+'))
  end
end
local derived = 0
for _, key in ipairs(removed) do
  derived = derived - (redis.call('HGET', key, 'derived') or 0)
  redis.call('UNLINK', key)
end
if change.deletes then
  redis.call('UNLINK', episode, pool)
  return 'done'
end

for _, field in ipairs(redis.call('HKEYS', episode)) do
  local fit = field:match('^state:.*:(%x+)$') or field:match('^state:(.*)') or field:match('^seen:(%x+)$')
  if fit and not change.fits:find(fit, 1, true) then redis.call('HDEL', episode, field) end
end
local function write(key, field, value)
  if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
end
for i = 3, #ARGV, 2 do write(episode, ARGV[i], ARGV[i + 1]) end
for digest, entry in pairs(change.pool) do write(pool, digest, entry[2]) end
for i, key in ipairs(texts) do write(key, 'text', change.texts[i]) end
for _, key in ipairs(staged) do
  redis.call('HDEL', key, 'staged')
  derived = derived + (redis.call('HGET', key, 'derived') or 0)
end
if derived ~= 0 then redis.call('HINCRBY', episode, 'derived', derived) end
write(episode, 'history', (change.revision .. ' ' .. history):sub(1, 3200))
keep_receipt(episode, change.job, ARGV[2], change.receipt_seconds, change.receipt_bytes)
for _, keys in ipairs({{{{episode, pool}}, staged, texts, retimed}}) do
  for _, key in ipairs(keys) do
    if change.expiry == '' then redis.call('PERSIST', key) else redis.call('PEXPIREAT', key, change.expiry) end
  end
end
return 'done'
"""


class Call(NamedTuple):
    script: str
    keys: list[str]
    arguments: list[str | bytes]


class Note(NamedTuple):
    """What a commit records besides the episode."""

    job: str = ""
    receipt: bytes = b""
    seconds: int = 0  # for which the receipt is kept
    most_bytes: int = 0  # of receipts; the oldest go, but never this one


def replacing(
    address: Address, old: StoredEpisode | None, new: StoredEpisode | None, note: Note, *, grows: bool
) -> Call:
    """Unless it `grows`, it is allowed on a full store, because removing things is how room is made."""
    names = (new.refs.parts.keys() if new else set()) - (old.refs.parts.keys() if old else set())
    parts = {name: new.parts[name] for name in names} if new else {}
    expected, before = (old.header.revision, old.keys.keys()) if old else ("", set[str]())
    return _call(address, expected, before, old, new, parts, (), note, grows=grows)


def migrating(address: Address, migrated: Migrated) -> Call:
    new, parts, expected, before, obsolete = migrated
    return _call(address, expected, before, None, new, parts, obsolete, Note(), grows=False)


def _call(
    address: Address,
    expected: str,
    stored: Iterable[str],
    old: StoredEpisode | None,
    new: StoredEpisode | None,
    parts: Mapping[str, Part],
    obsolete: Iterable[str],
    note: Note,
    *,
    grows: bool,
) -> Call:
    before, after = set(stored), set(new.keys if new else ())
    texts = {
        id_: text for part in parts.values() for id_, text in refs.texts_of(part).items() if id_ not in before
    }
    expiry, old_expiry = (str((each and each.header.expires_at) or "") for each in (new, old))
    groups = (
        after - before - texts.keys(),
        texts.keys(),
        before & after if expiry != old_expiry else set(),
        before - after,
    )
    change = {
        "expected": expected,
        "revision": new.header.revision if new else "deleted",
        "deletes": not new,
        "counts": list(map(len, groups)),
        "texts": list(texts.values()),
        "pool": codec.changed_pool(old.contents["pool"] if old else {}, new.contents["pool"]) if new else {},
        "fits": " ".join(new.versions.fits_in_use) if new else "",
        "expiry": expiry,
        "retimes": expiry != old_expiry,
        "job": note.job,
        "receipt_seconds": note.seconds,
        "receipt_bytes": note.most_bytes,
    }
    fields = dict.fromkeys(obsolete, b"") | (codec.changed_fields(old, new, parts) if new else {})
    return Call(
        ("#!lua" if grows else "#!lua flags=allow-oom") + _COMMIT,
        [address.key, address.pool_key, *(address.image_key(id_) for ids in groups for id_ in ids)],
        [
            json.dumps(change, ensure_ascii=False),
            note.receipt,
            *(word for pair in fields.items() for word in pair),
        ],
    )
