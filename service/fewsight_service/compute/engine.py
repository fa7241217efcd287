"""The model and the threads that run it. Everything that computes goes through here, off the event loop."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.encoder.devices import is_lost, is_out_of_memory
from fewsight.encoder.features import Features
from fewsight.encoder.scanning import look
from fewsight.episode.fit import fit
from fewsight.episode.state import FittedState
from fewsight.errors import DeviceError
from fewsight.images import FRAME, Decoder, ImageLimits, Pixels
from fewsight.images.parts import object_crop
from fewsight.model import Model
from fewsight.model.embedding import Query
from fewsight.results import Box, Options
from fewsight.system import cpu_count
from fewsight.tasks import PatchReader
from fewsight.tasks.base import Found, ObjectFinder
from fewsight_service.compute.batcher import Batcher, CallQueue
from fewsight_service.compute.fitter import Fitter
from fewsight_service.compute.worker import Inputs
from fewsight_service.settings import Settings
from fewsight_service.spool import Read
from fewsight_service.tasks import current_tenant
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Purpose = Literal["query", "glance", "support", "rebuild", "study", "second", "words"]

_FITS_AT_ONCE = 2


class Glanced(NamedTuple):
    pixels: Pixels  # for the full look, so that a query is decoded once
    embedding: Tensor  # [1, channel]


class _ForSecond(NamedTuple):
    pixels: Pixels


Job = Pixels | _ForSecond | Callable[[], Any]  # squares for either encoder, which are batched, or other work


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
        self._of_pictures = (
            Decoder()
        )  # limits are for uploads: what is stored stays readable when they are lowered
        self._blank = np.zeros((self.encoder.size, self.encoder.size, 3), np.uint8)
        self.sample = self.encoder.encode_to_keep([self._blank])
        """Features of the size that every image gets."""
        self.failing = False  # whether the encoder's latest call failed
        self.lost = False  # whether the device has failed for as long as this process lives

        self._cores = cores = cpu_count()
        # How many images one request has under way: enough to keep every thread busy, and no more, so that
        # requests take turns.
        self.window = 2 * max(cores, self.encoder.streams * self.encoder.max_batch)
        # All steps but fits have one queue, so that a tenant's share is of the cores and not of each step.
        self._steps = CallQueue("step", cores)
        self._fits = CallQueue("fit", _FITS_AT_ONCE)
        # On a GPU a fit stays in this process: its memory is the card's, where each process would need a context.
        self._fitter = Fitter(model.heads, settings.fit_bytes) if model.device.type == "cpu" else None
        # An encoder that gains from batches has streams of its own. Any other takes its turn among the steps.
        self._batches = (
            Batcher("encode", self._encode, streams=self.encoder.streams, max_batch=self.encoder.max_batch)
            if self.encoder.max_batch > 1
            else None
        )

    def close(self) -> None:
        for part in (self._steps, self._batches, self._fits, self._fitter):
            if part:
                part.close()

    async def probe(self) -> None:
        """Tries the encoder, so that a replica which gets no traffic while `failing` can still recover."""
        with suppress(DeviceError):
            await self._queue_for_encoder(self._blank, urgent=True)

    def measure_device(self) -> None:
        """Sets a GPU's gauges, and finds a fault that no request has met. It blocks."""
        device = self.model.device
        with suppress(DeviceError, RuntimeError), self._device_faults():
            free, total = torch.cuda.mem_get_info(device)
            metrics.GPU_MEMORY.labels(device).set(total - free)
            metrics.GPU_MEMORY_LIMIT.labels(device).set(total)
        with suppress(Exception):  # NVML has errors of its own, and a MIG slice reports no utilisation
            metrics.GPU_UTILIZATION.labels(device).set(torch.cuda.utilization(device) / 100)

    async def decode(self, call: Callable[[], Result], *, urgent: bool = False) -> Result:
        return await self._steps.run(_timed("decode", call), urgent=urgent, step="decode")

    async def embed(self, read: Read, purpose: Purpose, *, urgent: bool = False) -> Features:
        """Of a query's file, or else of a stored picture, squeezed to the backbone's square."""
        decoder = self.decoder if purpose == "query" else self._of_pictures
        pixels = await self.decode(lambda: decoder.pixels(read(), self.encoder.size), urgent=urgent)
        is_kept = purpose != "query" and self.encoder.glance_size
        job = partial(self.encoder.encode_to_keep, [pixels]) if is_kept else pixels
        features: Features = await self._submit(job, purpose, urgent=urgent)
        return features

    async def glance(self, read: Read, *, urgent: bool) -> Glanced:
        pixels = await self.decode(lambda: self.decoder.pixels(read(), self.encoder.size), urgent=urgent)
        return Glanced(
            pixels, await self._submit(partial(self.encoder.glance, [pixels]), "glance", urgent=urgent)
        )

    async def look_closer(self, glanced: Glanced, *, urgent: bool) -> Query:
        return Query(await self._submit(glanced.pixels, "query", urgent=urgent))

    async def second(self, image: Glanced | Read, *, is_stored: bool, urgent: bool = False) -> Tensor:
        """The second encoder's embedding [1, channel]."""
        decoder, size = self._of_pictures if is_stored else self.decoder, self.encoder.size
        if isinstance(image, Glanced):
            pixels = image.pixels
        else:
            pixels = await self.decode(lambda: decoder.pixels(image(), size), urgent=urgent)
        embedding: Tensor = await self._submit(_ForSecond(pixels), "second", urgent=urgent)
        return embedding

    async def text(self, description: str) -> Tensor:
        """A description's vector [1, channel]. Each takes a turn of its own, as an image does."""
        vector: Tensor = await self._submit(partial(self.model.texts, [description]), "words", urgent=False)
        return vector

    async def scan(
        self,
        read: Read,
        purpose: Purpose,
        run: Callable[[Image.Image], Result],
        decode: Callable[[Decoder, bytes], Image.Image] = Decoder.as_stored,
        *,
        urgent: bool = False,
    ) -> Result:
        """Runs one of `fewsight.encoder.scanning`'s functions on the image, in the encoder's turn."""
        decoder = self.decoder if purpose == "query" else self._of_pictures
        image = await self.decode(lambda: decode(decoder, read()), urgent=urgent)
        result: Result = await self._submit(partial(run, image), purpose, urgent=urgent)
        return result

    async def query(
        self, read: Read, reader: PatchReader | None, purpose: Purpose = "query", *, urgent: bool
    ) -> Query:
        """Patch tokens are a megabyte at `high` detail, so they are scored at once, and only the scores are kept."""
        if not reader:
            return Query(await self.embed(read, purpose, urgent=urgent))
        run = partial(look, self.encoder, detail=reader.detail)
        features, tokens = await self.scan(read, purpose, run, reader.decode, urgent=urgent)
        return Query(features, await self.predict(partial(reader.score, *tokens.tensors), urgent=urgent))

    async def crop(self, picture: bytes, part: Box) -> bytes:
        """Cut an object out of a stored frame."""
        return await self.decode(lambda: object_crop(self._of_pictures.as_stored(picture, FRAME), part))

    async def find(
        self, read: Read, finder: ObjectFinder, options: Options, purpose: Purpose, *, urgent: bool
    ) -> Found:
        frame, tokens = await self.scan(
            read,
            purpose,
            lambda image: (image, finder.scan(self.encoder, image)),
            finder.decode,
            urgent=urgent,
        )
        return await self.predict(partial(finder.find, frame, tokens, options), urgent=urgent)

    async def fit(self, inputs: Inputs) -> bytes:
        """The state as it is shared. Every replica loads it from that form, so they agree to the last bit."""
        tenant, ended = current_tenant.get(), threading.Event()

        def run() -> bytes:
            threads = max(1, self._cores // (1 + self._steps.rivals(tenant, urgent=True)))
            if self._fitter:
                return self._fitter.fit(inputs, threads, ended.is_set)
            _give_torch(threads)
            with self._device_faults():
                return fit(self.model.heads, inputs()).to_bytes()

        try:
            with self._steps.working_elsewhere():
                return await self._fits.run(_timed("fit", run), urgent=False)
        finally:
            ended.set()

    async def run_in_fit_pool(self, call: Callable[[], Result]) -> Result:
        """Runs long work on a whole episode, on the tenant's share of the cores."""
        tenant = current_tenant.get()

        def run() -> Result:
            _give_torch(max(1, self._cores // (1 + self._steps.rivals(tenant, urgent=False))))
            return call()

        return await self._steps.run(self._on_device("fit", run), urgent=False, step="fit")

    async def predict(self, call: Callable[[], Result], *, urgent: bool) -> Result:
        def run() -> Result:
            _give_torch(1)
            return call()

        return await self._steps.run(self._on_device("predict", run), urgent=urgent, step="predict")

    async def load_state(self, shared: bytes) -> FittedState:
        def load() -> FittedState:
            with self._device_faults():
                return FittedState.from_bytes(shared, self.model.device)

        return await asyncio.to_thread(load)

    def _on_device(self, step: str, call: Callable[[], Result]) -> Callable[[], Result]:
        return _timed(step, self._device_faults()(call))

    @contextmanager
    def _device_faults(self) -> Iterator[None]:
        """Raises what is the device's fault as a DeviceError, and notes a fault that only a restart mends."""
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise DeviceError(f"{self.model.device} has too little free memory.") from error
            if not (isinstance(error, torch.AcceleratorError) or is_lost(self.model.device)):
                raise
            if not self.lost:
                logger.exception("The device has failed. This process must be restarted.")
            self.lost = True
            raise DeviceError("The device has failed, and this replica must be restarted.") from error

    async def _submit(self, job: Job, purpose: Purpose, *, urgent: bool) -> Any:
        result = await self._queue_for_encoder(job, urgent=urgent)
        metrics.IMAGES_ENCODED.labels(purpose).inc()
        return result

    async def _queue_for_encoder(self, job: Job, *, urgent: bool) -> Any:
        item, tenant = (job, time.perf_counter()), current_tenant.get()
        if self._batches:
            return await self._batches.submit(item, urgent=urgent)

        def run() -> Any:
            is_shared = self._steps.rivals(tenant, urgent=urgent)
            with self.encoder.on_one_core() if is_shared else nullcontext():
                return self._encode([item])[0]

        return await self._steps.run(run, urgent=urgent, step="encode")

    def _encode(self, batch: list[tuple[Job, float]]) -> list[Any]:
        start, squares = time.perf_counter(), [job for job, _ in batch if isinstance(job, np.ndarray)]
        again = [job.pixels for job, _ in batch if isinstance(job, _ForSecond)]
        _give_torch(max(1, self._cores // self.encoder.streams))
        try:
            with self._device_faults():
                encoded = self.encoder.encode(squares) if squares else self.sample
                features = (encoded[index : index + 1] for index in range(len(squares)))
                seconds = iter(self.model.second.embed(again).split(1) if again and self.model.second else ())
                results = [
                    job() if callable(job) else next(seconds if isinstance(job, _ForSecond) else features)
                    for job, _ in batch
                ]
        except Exception as error:  # all pixels are valid, so the fault is the device's
            if not self.failing:
                logger.exception("The encoder failed.")
            self.failing = True
            raise error if isinstance(error, DeviceError) else DeviceError("The encoder failed.") from None
        self.failing = False
        took = time.perf_counter() - start
        for _, queued in batch:
            metrics.STEP_SECONDS.labels("queue").observe(start - queued)
        metrics.STEP_SECONDS.labels("encode").observe(took)
        metrics.ENCODER_BUSY.inc(took / self.encoder.streams)
        metrics.BATCH_SIZE.observe(len(batch))
        return results


def _give_torch(cores: int) -> None:
    """For this thread. By default each gets a team of the host's size, which spins on cores that others need."""
    if torch.get_num_threads() != cores:  # the first call in a thread takes the latest thread's count
        torch.set_num_threads(cores)


def _timed(step: str, call: Callable[[], Result]) -> Callable[[], Result]:
    def run() -> Result:
        with metrics.STEP_SECONDS.labels(step).time():
            return call()

    return run
