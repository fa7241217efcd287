"""An episode as an ONNX model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from itertools import chain

from fewsight.datasets.listing import metadata_of
from fewsight.model import Model
from fewsight.portable.contents import HeldOut, Source, Truth, compared
from fewsight_service.compute.tracer import Order, trace
from fewsight_service.episodes.answering.measurer import Measurer
from fewsight_service.episodes.answering.stored import StoredViews
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.reader import LoadedEpisode, Reader
from fewsight_service.problems import NotFoundError
from fewsight_service.records import Address
from fewsight_service.settings import Settings
from fewsight_service.spool import Read, Spool
from fewsight_service.store import Store, models
from fewsight_service.tasks import Shares, chunks

_PICTURES_AT_ONCE = 64


class Shipper:
    def __init__(
        self,
        store: Store,
        model: Model,
        reader: Reader,
        stored: StoredViews,
        measurer: Measurer,
        settings: Settings,
    ) -> None:
        self._store = store
        self._model = model
        self._reader = reader
        self._stored = stored
        self._measurer = measurer
        self._settings = settings
        self._tracing = Shares(1)

    async def export(
        self,
        address: Address,
        version: str | None,
        max_error: float | None,
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> bytes:
        """`progress` is told how many of the holdout's images the model has answered, and how many there are."""

        async def gather(episode: LoadedEpisode) -> tuple[Order, list[tuple[Read, Truth]]]:
            state, options = (
                episode.state,
                episode.options({"max_error": max_error}, self._model.methods, self._settings),
            )
            places = list(chain.from_iterable(compared(state)))
            patches = await self._stored.loaders(address, episode)["patches"](places)
            holdout = await self._measurer.without_leaks(address, episode) if options.promises else []
            pictures: list[Read] = []
            for some in chunks([image.id for image, _ in holdout], _PICTURES_AT_ONCE):
                data = await self._store.episodes.pictures(address, some)
                pictures += await asyncio.to_thread(list, map(spool.append, data))
            metadata = episode.support.snapshot.metadata
            source = Source(
                self._settings.checkpoint,
                self._model.fingerprint,
                episode.header.task().name,
                self._model.encoder.precision,
                {label: value for label in state.classes if (value := metadata_of(metadata.get(label, "")))},
                address.id,
                episode.header.version,
            )
            order = Order(source, await asyncio.to_thread(state.to_bytes), patches(), options, len(holdout))
            return order, [(read, truth) for read, (_, truth) in zip(pictures, holdout, strict=True)]

        async def read_back() -> AsyncIterator[HeldOut]:
            for done, (read, truth) in enumerate(holdout):
                progress(done, len(holdout))
                yield HeldOut(await asyncio.to_thread(read), truth)

        with closing(Spool()) as spool:
            async with self._tracing.turn():
                order, holdout = await consistently(lambda: self._reader.loaded(address, version), gather)
                return await trace(order, read_back())

    async def keep(self, tenant: str, job_id: str, model: bytes) -> None:
        await self._store.models.put(tenant, job_id, model)

    async def fetch(self, tenant: str, job_id: str, into: Spool) -> None:
        async for piece in self._store.models.pieces(tenant, job_id):
            if piece is None:
                raise NotFoundError(
                    "file_not_found",
                    f"The model is no longer kept: only the newest {models.KEPT} are, for {models.SECONDS} seconds. "
                    "Export it again.",
                )
            await asyncio.to_thread(into.append, piece)

    async def discard(self, tenant: str, job_id: str) -> None:
        await self._store.models.drop(tenant, job_id)
