"""Puts queries into the pool. A query pays for one small write, however large the pool is; the rest is done later."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fewsight.datasets.listing import Entry, digest_of
from fewsight.errors import DeviceError
from fewsight.images import Decoder, PictureSize
from fewsight.results import Box, Notice
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, View, view_of
from fewsight_service.problems import ServiceError
from fewsight_service.records import Address, Header, StoredImage, new_image_id, now
from fewsight_service.settings import Settings
from fewsight_service.spool import Read, Spool
from fewsight_service.store import Store
from fewsight_service.tasks import chunks, current_tenant

_PERIOD_SECONDS = 0.5
_AT_ONCE = 16
_MOST_WAITING = 2_000  # batches; one that is dropped is embedded when it is first needed


class Pictured(NamedTuple):
    image: StoredImage
    read: Read


class QueryPictures:
    """A request's queries as the episode would store them. The model is shown the same picture, so it is made once."""

    def __init__(self, decoder: Decoder, spool: Spool) -> None:
        self._decoder = decoder
        self._spool = spool
        self._made: dict[int, Pictured] = {}

    def __getitem__(self, place: int) -> Pictured:
        return self._made[place]

    def make(self, place: int, entry: Entry, size: PictureSize, part: Box | None) -> bytes:
        data = entry.read()
        picture = self._decoder.picture(data, size, part)
        image = StoredImage(
            new_image_id(),
            entry.name,
            entry.digest or digest_of(data),
            len(picture),
            is_complete=not entry.digest,
            metadata=entry.metadata,
            joined=1000 * now() + place,
            crop=part or entry.crop,
        )
        self._made[place] = Pictured(image, self._spool.append(picture))
        return picture


class Keeper:
    def __init__(self, store: Store, features: SupportFeatures, settings: Settings) -> None:
        self._store = store
        self._features = features
        self._settings = settings
        self._unsettled = Counter[Address]()  # bytes that the ledger doesn't count yet
        self._unembedded: deque[tuple[Address, View, list[str]]] = deque(maxlen=_MOST_WAITING)
        self._kept_at = 0.0

    async def keep(
        self, address: Address, header: Header, queries: Sequence[Pictured]
    ) -> tuple[list[str | None], list[Notice]]:
        """Give their ids in the pool. Whatever stops one from being kept is a warning: the answers stand."""
        ids: list[str | None] = []
        most = self._settings.max_pool
        code, cause = "pool_full", f"The pool is at its limit of {most:,} images."
        try:
            for some in chunks(queries, _AT_ONCE):
                ids += await self._keep(address, header, some)
        except ServiceError as error:
            code, cause = error.code, error.detail
        ids += [None] * (len(queries) - len(ids))
        return ids, [Notice(code, None, f"{ids.count(None):,} queries were not kept. {cause}")] * (
            None in ids
        )

    async def watch(self) -> None:
        """Count what was kept, and embed it once queries leave a pause."""
        while True:
            await self.settle()
            if not self._unembedded or time.monotonic() < self._kept_at + _PERIOD_SECONDS:
                await asyncio.sleep(_PERIOD_SECONDS)
                continue
            address, view, image_ids = self._unembedded.popleft()
            current_tenant.set(address.tenant)
            with suppress(ServiceError, DeviceError):
                await self._features.gather(address, image_ids, view, Gathered())

    async def settle(self) -> None:
        for address, size in list(self._unsettled.items()):
            with suppress(ServiceError):
                await self._store.ledger.settle(address)
                self._unsettled -= Counter({address: size})

    async def _keep(self, address: Address, header: Header, queries: Sequence[Pictured]) -> list[str | None]:
        size = sum(image.size + self._features.bytes_per_image for image, _ in queries)
        unsettled = sum(each for other, each in self._unsettled.items() if other.tenant == address.tenant)
        await self._store.ledger.check(address.tenant, size + unsettled, self._settings.quota(address.tenant))
        ids = await self._store.episodes.keep(
            address, header.created_at, [(image, read()) for image, read in queries], self._settings.max_pool
        )
        if new := [image.id for (image, _), id_ in zip(queries, ids, strict=True) if id_ == image.id]:
            self._unsettled[address] += size
            self._unembedded.append((address, view_of(header), new))
            self._kept_at = time.monotonic()
        return ids
