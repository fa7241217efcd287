"""Staged uploads: files that wait, on no one replica, for the change that will take them.

Each is one key, which expires when it is left alone. The ledger counts it as a hold, named by the episode it is for.
"""

import asyncio
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.listing import clean_box
from fewsight.datasets.selection import Kind, may_measure_in_pixels
from fewsight.results import Annotation, Box
from fewsight_service.problems import NotFoundError, TooLargeError
from fewsight_service.records import Address, new_token
from fewsight_service.store.connection import Connection
from fewsight_service.store.ledger import Ledger
from fewsight_service.tasks import chunks

Source = Literal["folder", "picked", "images"]

_FOR_NO_EPISODE = "."
_PLACES_PER_CALL = 1024
_MOST_NAME_BYTES = 64 << 20

# Gives the bytes that the upload now takes, or nothing if it is no longer the upload with that digest.
# `names` is the bytes of its `arrived-` fields, which a commit holds in memory.
_PUT = """#!lua
if ARGV[1] ~= '' and redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('HSET', KEYS[1], 'token', ARGV[1], 'digest', ARGV[2])
end
if redis.call('HGET', KEYS[1], 'digest') ~= ARGV[2] then return false end
for i = 4, #ARGV, 2 do
  local growth = #ARGV[i + 1] - redis.call('HSTRLEN', KEYS[1], ARGV[i])
  redis.call('HINCRBY', KEYS[1], 'bytes', growth)
  if ARGV[i]:find('^arrived') then redis.call('HINCRBY', KEYS[1], 'names', growth) end
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', KEYS[1], ARGV[3])
return redis.call('HGET', KEYS[1], 'bytes')
"""


class Listed(NamedTuple):
    path: str
    kind: Kind | None  # None if it isn't wanted
    label: str | None = None
    metadata: str = ""
    digest: str | None = None
    objects: Sequence[tuple[str, Sequence[float]]] | None = None

    @property
    def annotations(self) -> tuple[Annotation, ...] | None:
        if self.objects is None:
            return None
        return tuple(Annotation(label, clean_box(box)) for label, box in self.objects)


@dataclass(frozen=True)
class FileList:
    """What an upload is to hold."""

    files: Sequence[Listed]
    source: Source
    labels: int | None  # the place of the label file that the user named
    root: str
    encoding: str | None
    episode: str | None
    crop: Box | None = None  # the part of each image that is kept
    of_objects: bool = False  # whether its pictures are made as frames of objects

    @property
    def is_export(self) -> bool:
        return any(file.kind == "text" and file.path.rpartition("/")[2] == MANIFEST for file in self.files)

    @property
    def may_have_boxes(self) -> bool:
        """Whether some of its files could annotate its others in pixels."""
        wanted = [file for file in self.files if file.kind]
        return len(wanted) > 1 and any(
            file.kind == "zip" or may_measure_in_pixels(file.path) for file in wanted
        )


class Arrived(NamedTuple):
    """A file that was sent, or one in a zip that was."""

    path: str
    kind: Kind | None
    size: int = 0
    field: str = ""  # that holds its picture or its text
    checksum: str | None = None
    error: tuple[str, str] | None = None  # why it can't be read: a code and a message
    held_as: str = ""  # the id of the episode's image with the same bytes, whose picture stands in for it
    shape: tuple[int, int, int | None] | None = None  # the original's, if boxes may be measured against it
    has_more_frames: bool = False
    is_cut: bool = False  # to the list's `crop`


class Upload(NamedTuple):
    address: Address
    digest: str
    list: FileList
    size: int


class Uploads:
    def __init__(self, redis: Connection, ledger: Ledger) -> None:
        self._redis = redis
        self._ledger = ledger

    async def open(self, tenant: str, name: str, files: FileList, quota: int | None, seconds: int) -> Upload:
        """What has arrived stays if the list is the same."""
        address, text = (
            _address(tenant, name),
            await asyncio.to_thread(lambda: json.dumps(vars(files)).encode()),
        )
        upload = Upload(address, hashlib.sha256(text).hexdigest(), files, 0)
        if await self._redis.call("HGET", address.key, "digest") not in (None, upload.digest.encode()):
            await self.discard(tenant, name)
        fields = {
            "list": await asyncio.to_thread(zlib.compress, text, 1),
            "for": (files.episode or _FOR_NO_EPISODE).encode(),
        }
        await self.put(upload, fields, quota, seconds, opening=True)
        return upload

    async def get(self, tenant: str, name: str) -> Upload:
        address = _address(tenant, name)
        digest, packed, size, names = await self._redis.call(
            "HMGET", address.key, "digest", "list", "bytes", "names"
        )
        if not digest:
            raise _not_found(address)
        _check_names(names)
        return Upload(address, digest.decode(), await asyncio.to_thread(_file_list, packed), int(size))

    async def put(
        self,
        upload: Upload,
        fields: Mapping[str, bytes],
        quota: int | None,
        seconds: int,
        *,
        opening: bool = False,
    ) -> None:
        address = upload.address
        await self._ledger.check(address.tenant, sum(map(len, fields.values())), quota)
        words = [word for field in fields.items() for word in field]
        if not (
            size := await self._redis.run(
                _PUT, [address.key], new_token() if opening else "", upload.digest, seconds, *words
            )
        ):
            raise _not_found(address)
        await self._ledger.hold(address, upload.list.episode or _FOR_NO_EPISODE, int(size), None, seconds)

    async def token(self, upload: Upload) -> str:
        """Drawn when it was begun, so it tells this upload from an earlier one of the same files."""
        return (await self._read(upload, ["token"]))[0].decode()

    async def arrived(self, upload: Upload) -> dict[int, list[Arrived]]:
        """By place in the list."""
        _check_names(await self._redis.call("HGET", upload.address.key, "names"))
        places = [place for place, file in enumerate(upload.list.files) if file.kind]
        found: dict[int, list[Arrived]] = {}
        for some in chunks(places, _PLACES_PER_CALL):
            values = await self._read(upload, [f"arrived-{place}" for place in some])
            found |= {
                place: [Arrived(*file) for file in json.loads(value)]
                for place, value in zip(some, values, strict=True)
                if value
            }
        return found

    async def contents(self, upload: Upload, fields: Sequence[str]) -> list[bytes]:
        if None in (values := await self._read(upload, fields)):  # it has been discarded and begun again
            raise _not_found(upload.address)
        return values

    async def discard(self, tenant: str, name: str) -> None:
        address = _address(tenant, name)
        if episode := await self._redis.call("HGET", address.key, "for"):
            await self._redis.call("UNLINK", address.key)
            await self._ledger.settle(address, episode.decode())

    async def discard_for(self, episode: Address) -> None:
        for id_ in await self._ledger.holders(episode.tenant, "~*", episode.id):
            await self.discard(episode.tenant, id_.removeprefix("~"))

    async def _read(self, upload: Upload, fields: Sequence[str]) -> list[bytes]:
        digest, *values = await self._redis.call("HMGET", upload.address.key, "digest", *fields)
        if digest != upload.digest.encode():
            raise _not_found(upload.address)
        return list(values)


def arrival(place: int, files: Sequence[Arrived]) -> dict[str, bytes]:
    """The field that says that a listed file has arrived, as these."""
    return {f"arrived-{place}": json.dumps(files).encode()}


def _file_list(packed: bytes) -> FileList:
    fields = json.loads(zlib.decompress(packed))
    crop = fields.get("crop") and clean_box(fields["crop"])
    return FileList(**fields | {"files": [Listed(*file) for file in fields["files"]], "crop": crop})


def _check_names(size: bytes | None) -> None:
    if int(size or 0) > _MOST_NAME_BYTES:
        raise TooLargeError(
            "too_many_files",
            f"The list of the files in the upload's zips is over the limit of {_MOST_NAME_BYTES:,} bytes.",
        )


def _address(tenant: str, name: str) -> Address:
    return Address(tenant, f"~{name}")  # no episode's id has a tilde


def _not_found(address: Address) -> NotFoundError:
    return NotFoundError("upload_not_found", f"There is no upload {address.id[1:]!r}. It may have expired.")
