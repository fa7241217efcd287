"""The reference path: the backbone in float32 PyTorch, on any device. The tuned paths are tested against it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from fewsight.backbones import Activations, Backbone
from fewsight.config import ModelConfig
from fewsight.encoder.bilinear import Extractor
from fewsight.encoder.dct_hash import dct_hash
from fewsight.encoder.devices import allocating
from fewsight.encoder.features import Features, Pixels, quantise
from fewsight.errors import DeviceError

Result = TypeVar("Result")


class Weights(Protocol):
    """The part of a checkpoint that turns pixels into features."""

    config: ModelConfig
    backbone: Backbone
    extractor: Extractor

    def encoder_fingerprint(self) -> str: ...


class Streaming:
    """What takes batches of pixels. Calls block, and may come from several threads."""

    streams = 1
    """How many calls to keep in flight."""
    max_batch = 8
    """The most images that a call should get."""
    precision = "float32"

    def on_one_core(self) -> AbstractContextManager[None]:
        """Keeps calls within the block from spreading over the cores, as a lone call may."""
        return nullcontext()

    def stream(self, run: Callable[[Sequence[Pixels]], Result], pixels: Iterable[Pixels]) -> Iterator[Result]:
        """One of its methods over any number of images: in order, in flat memory, with every stream busy."""
        remaining = iter(pixels)
        pending: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.streams) as pool:
            while batch := list(islice(remaining, self.max_batch)):
                pending.append(pool.submit(run, batch))
                if len(pending) > 2 * self.streams:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


class Encoder(Streaming):
    """Pixels to features."""

    glance_size: int | None = None
    """The side of a smaller picture that it can read for much less, if there is one."""

    def __init__(self, network: Weights, device: torch.device, path: str = "reference (float32)") -> None:
        self.backbone = network.backbone.to(device)
        self.extractor = network.extractor.to(device)
        self.size = network.config.backbone.image_size
        self.fingerprint = f"{network.encoder_fingerprint()}-{self.precision}"
        """Names its features in every cache. Those of two precisions differ enough to shift an episode."""
        self.device = device
        self.path = path

    @torch.no_grad()
    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        """The backbone's output, which is what the heads are trained on."""
        return self._forward(torch.from_numpy(np.stack(pixels)).to(self.device))

    def _forward(self, pixels: Tensor) -> Activations:
        activations: Activations = self.backbone(pixels)
        return activations

    @torch.no_grad()
    def encode(self, pixels: Sequence[Pixels]) -> Features:
        """An image's features don't depend on its batch, so a batch that doesn't fit is simply split."""
        try:
            with allocating(self.device, "one image"):
                return self._completed(self._encode(pixels), pixels)
        except DeviceError:
            if len(pixels) == 1:
                raise
        half = len(pixels) // 2  # out here, where the traceback no longer holds the failed batch's memory
        return Features.join([self.encode(pixels[:half]), self.encode(pixels[half:])])

    def activate_glance(self, pixels: Sequence[Pixels]) -> Activations:
        """`activate` at `glance_size`, for a path that has one."""
        raise NotImplementedError

    @torch.no_grad()
    def glance(self, pixels: Sequence[Pixels]) -> Tensor:  # [image, channel]
        """Embeddings from smaller copies of what `encode` takes."""
        return self.extractor.with_colours(self.extractor(self.activate_glance(pixels)), pixels).half()

    def encode_to_keep(self, pixels: Sequence[Pixels]) -> Features:
        """Of images that may come to teach, which a glance must know at its own size."""
        return replace(self.encode(pixels), glances=self.glance(pixels) if self.glance_size else None)

    def _encode(self, pixels: Sequence[Pixels]) -> Features:
        """One at a time: kernels round by the size of their batch, which follows how requests happen to arrive."""
        return Features.join([self.extractor.features(self.activate([image])) for image in pixels])

    @torch.no_grad()
    def scan(self, pixels: Pixels, *, whole: bool) -> tuple[Tensor, Features | None]:
        """One image of any shape: its tokens [row, column, depth, channel] and, if `whole`, its features."""
        with allocating(self.device, "one image"):
            tokens, activations = self._tokens(torch.tensor(pixels, device=self.device)[None], whole=whole)
            if not (whole and activations):
                return quantise(tokens[0]), None
            return quantise(tokens[0]), self._completed(self.extractor.features(activations), [pixels])

    def frame(self, size: tuple[int, int], patches: int) -> tuple[int, int]:
        """The width and height at which `scan` should get an image of this size."""
        return self.backbone.frame(size, patches) or (self.size, self.size)

    def _tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        return self.backbone.tokens(pixels, whole=whole)

    def _completed(self, features: Features, pixels: Sequence[Pixels]) -> Features:
        """Add what comes from the pixels themselves."""
        return replace(
            features,
            embeddings=self.extractor.with_colours(features.embeddings, pixels),
            dct_hashes=torch.stack(list(map(dct_hash, pixels))).to(self.device),
        )
