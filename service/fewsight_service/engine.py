"""The model and the threads that run it. Everything that computes goes through here, off the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar

import numpy as np
import torch

from fewsight.errors import DeviceError
from fewsight.features import Features
from fewsight.images import Decoder, ImageLimits, Pixels
from fewsight.model import Model
from fewsight.results import Options, Prediction
from fewsight.state import State
from fewsight.system import cpu_count
from fewsight_service import metrics
from fewsight_service.batcher import Batcher, Pool
from fewsight_service.settings import Settings
from fewsight_service.store import tensors
from fewsight_service.store.records import Packed
from fewsight_service.tasks import each

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Read = Callable[[], bytes]


class Engine:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.encoder = model.encoder
        limits = ImageLimits(
            max_bytes=settings.max_image_bytes,
            max_declared_pixels=settings.max_declared_pixels,
            max_decoded_pixels=settings.max_decoded_pixels,
        )
        self.decoder = Decoder(limits, settings.decode_bytes)
        self.encoder.warm_up()
        self._blank = np.zeros((self.encoder.size, self.encoder.size, 3), np.uint8)
        self.feature_bytes = sum(map(len, tensors.pack(self.encoder.encode([self._blank]))))
        self.failing = False  # whether the encoder's latest call failed

        cores = cpu_count()
        # How many images one request has under way: enough to keep every thread busy, and no more, so that
        # requests take turns.
        self.window = 2 * max(cores, self.encoder.streams * self.encoder.max_batch)
        self._decoding = Pool("decode", cores)
        self._encoding = Batcher(
            "encode",
            self._encode,
            streams=self.encoder.streams,
            max_batch=self.encoder.max_batch,
            initializer=partial(_give_torch, max(1, cores // self.encoder.streams)),
        )
        self._predicting = Pool("predict", max(2, min(cores, 4)), partial(_give_torch, 1))
        self._fitting = ThreadPoolExecutor(2, "fit", partial(_give_torch, cores))

    def close(self) -> None:
        for threads in (self._decoding, self._encoding, self._predicting):
            threads.close()
        self._fitting.shutdown(cancel_futures=True)

    async def probe(self) -> None:
        """Tries the encoder, so that a replica which gets no traffic while `failing` can still recover."""
        with suppress(DeviceError):
            await self._encoding.submit((self._blank, time.perf_counter()), urgent=True)

    async def decode(self, call: Callable[[], Result], *, urgent: bool = False) -> Result:
        return await self._decoding.run(_timed("decode", call), urgent=urgent)

    async def embed(
        self, read: Read, purpose: Literal["query", "support", "rebuild"], *, urgent: bool = False
    ) -> Features:
        pixels = await self.decode(lambda: self.decoder.pixels(read(), self.encoder.size), urgent=urgent)
        features = await self._encoding.submit((pixels, time.perf_counter()), urgent=urgent)
        metrics.IMAGES_ENCODED.labels(purpose).inc()
        return features

    async def embed_pictures(
        self, pictures: Sequence[bytes], purpose: Literal["support", "rebuild"]
    ) -> list[Packed]:
        """Features in the form that the store keeps."""
        features = await each(pictures, lambda picture: self.embed(lambda: picture, purpose), self.window)
        return await asyncio.to_thread(lambda: list(map(tensors.pack, features)))

    async def fit(self, embeddings: Sequence[bytes], labels: Sequence[str]) -> bytes:
        """The state as it is stored. Every replica loads it from that form, so they agree to the last bit."""
        fit = _timed("fit", lambda: self.model.fit(tensors.stack(embeddings), labels).to_bytes())
        return await asyncio.get_running_loop().run_in_executor(self._fitting, fit)

    async def predict(
        self,
        state: State,
        queries: Sequence[Features],
        patches: Callable[[Sequence[int]], list[bytes]],
        options: Options,
        *,
        urgent: bool,
    ) -> list[Prediction]:
        """`patches` is called from another thread, and may block."""

        def patch_tensor(indices: Sequence[int]) -> torch.Tensor:
            return tensors.stack(patches(indices)).to(self.model.device)

        def predict() -> list[Prediction]:
            return self.model.predict(state, Features.join(queries), patch_tensor, options)

        return await self._predicting.run(_timed("predict", predict), urgent=urgent)

    def _encode(self, batch: list[tuple[Pixels, float]]) -> list[Features]:
        start = time.perf_counter()
        try:
            features = self.encoder.encode([pixels for pixels, _ in batch])
        except Exception as error:  # all pixels are valid, so the fault is the device's
            if not self.failing:
                logger.exception("The encoder failed.")
            self.failing = True
            raise error if isinstance(error, DeviceError) else DeviceError("The encoder failed.") from None
        self.failing = False
        seconds = time.perf_counter() - start
        for _, queued in batch:
            metrics.STEP_SECONDS.labels("queue").observe(start - queued)
        metrics.STEP_SECONDS.labels("encode").observe(seconds)
        metrics.ENCODER_BUSY.inc(seconds / self.encoder.streams)
        metrics.BATCH_SIZE.observe(len(batch))
        return [features[index : index + 1] for index in range(len(batch))]


def _give_torch(cores: int) -> None:
    """For this thread. By default each gets a team of the host's size, which spins on cores that others need."""
    torch.get_num_threads()  # the first call in a thread overwrites its count with the latest thread's
    torch.set_num_threads(cores)


def _timed(step: str, call: Callable[[], Result]) -> Callable[[], Result]:
    def run() -> Result:
        with metrics.STEP_SECONDS.labels(step).time():
            return call()

    return run
