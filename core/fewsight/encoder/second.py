"""A second image encoder, for the episodes that need one: a frozen backbone's summaries, with no extractor."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.backbones import Activations, Backbone, describe, fetch_towers, load_backbone
from fewsight.backbones.base import tapped
from fewsight.backbones.hub import identify
from fewsight.backbones.vit import VisionTransformer
from fewsight.config import BackboneConfig
from fewsight.encoder.base import Streaming
from fewsight.encoder.cores import CORES, LEAST_AGREEMENT, PATHS, drop_blocks, precisions, trim_heap
from fewsight.encoder.cuda import CudaEncoder, Lanes, cuda_path, halve, in_half
from fewsight.encoder.devices import allocating
from fewsight.encoder.features import Features, Pixels
from fewsight.encoder.lanes import GraphLane, Lane
from fewsight.errors import BackboneError
from fewsight.inference import inference
from fewsight.system import cpu_count

_REVISION = 1
"""Raise it when the same weights would give other embeddings."""
_EARLIER_VIEWS = 2


def second_widths(config: BackboneConfig) -> tuple[int, ...]:
    """The length of each view in `SecondEncoder.embed`, from `config.json` alone."""
    architecture, published = describe(config)
    settings = architecture.settings(published)
    return (settings["hidden_size"],) * (1 + len(tapped(settings["num_hidden_layers"])[-_EARLIER_VIEWS:]))


def second_views(activations: Activations, width: int) -> Tensor:
    pooled, *means = activations.summaries.float().split(width, dim=1)
    return torch.cat([F.normalize(view) for view in (pooled, *means[-_EARLIER_VIEWS:])], dim=1).half()


class _Loaded(NamedTuple):
    activate: Callable[[Sequence[Pixels]], Activations]
    lanes: Lanes | None = None


class SecondEncoder(Streaming):
    """Downloads its files at once. On the CPU, it loads them when it is first used.

    Its precision is the fastest that the device has, unless one is given. That names its embeddings before any
    weight is read, so it never changes: a precision that then disagrees with the reference is an error.
    """

    def __init__(self, config: BackboneConfig, device: torch.device, precision: str | None = None) -> None:
        self.widths = second_widths(config)
        self.size = config.image_size
        self.device = device
        self.precision = precision or ("float16" if device.type == "cuda" else precisions()[0])
        self.fingerprint = f"{identify(config, fetch_towers(config), _REVISION)}-{self.precision}"
        self._config = config
        self._lane = GraphLane if device.type == "cuda" else Lane
        self._loaded: _Loaded | None = None
        self._lock = threading.Lock()
        self.path = {"float32": "reference (float32)", "float16": cuda_path(self._lane), **PATHS}[
            self.precision
        ]
        if self.precision in PATHS:
            self.streams, self.max_batch = cpu_count(), 1
        elif self.precision == "float16":
            self.streams = CudaEncoder.streams
            self.load()

    def load(self) -> None:
        """Read the weights now, if that is still to do."""
        self._tower()

    def on_one_core(self) -> AbstractContextManager[None]:
        return CORES.shared() if self.precision in PATHS else nullcontext()

    @inference()
    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        return self._tower().activate(self._fitted(pixels))

    @inference()
    def embed(self, pixels: Sequence[Pixels]) -> Tensor:  # [image, sum(widths)], float16
        """Unit views side by side: the pooled output, and the mean tokens half and three quarters of the way."""
        if not len(pixels):
            return torch.zeros(0, sum(self.widths), dtype=torch.float16, device=self.device)
        with allocating(self.device, "the second encoder"):
            if lanes := self._tower().lanes:
                return lanes.run(self._fitted(pixels)).embeddings
            starts = range(0, len(pixels), self.max_batch)
            return torch.cat([self._views(self.activate(pixels[at : at + self.max_batch])) for at in starts])

    def _views(self, activations: Activations) -> Tensor:
        return second_views(activations, self.widths[0])

    def _fitted(self, pixels: Sequence[Pixels]) -> list[Pixels]:
        return [each if each.shape[:2] == (self.size,) * 2 else _resized(each, self.size) for each in pixels]

    def _tower(self) -> _Loaded:
        with self._lock:
            if self._loaded is None:
                with inference(), allocating(self.device, "the second encoder"):
                    load = self._on_cores if self.precision in PATHS else self._in_torch
                    self._loaded = load(load_backbone(self._config))
                trim_heap()
            return self._loaded

    def _on_cores(self, backbone: Backbone) -> _Loaded:
        from fewsight.encoder.cpu import CpuTower  # loads ONNX Runtime

        assert isinstance(backbone, VisionTransformer)
        tower = CpuTower(backbone, self.size, self.precision)
        if not tower.agreement >= LEAST_AGREEMENT:
            instead = "int8" if self.precision == "bfloat16" else "float32"
            raise BackboneError(
                f"{self._config.name} can't be a second encoder on this processor: {self.precision} would change "
                f"its features too much (cosine {tower.agreement:.2f}). Set FEWSIGHT_CPU_PRECISION={instead}."
            )
        drop_blocks(backbone)
        return _Loaded(tower.activate)

    def _in_torch(self, backbone: Backbone) -> _Loaded:
        is_half = self.precision == "float16"
        backbone = (halve(backbone) if is_half else backbone).to(self.device)

        def forward(pixels: Tensor) -> Activations:
            with in_half(self.device) if is_half else nullcontext():
                activations: Activations = backbone(pixels)
            return activations

        def features(pixels: Tensor) -> Features:
            return Features.without_patches(self._views(forward(pixels)))

        lanes = Lanes(features, self.size, self.device, self._lane, self.streams) if is_half else None
        if lanes:
            self.max_batch = lanes.max_batch
        return _Loaded(lambda pixels: forward(torch.from_numpy(np.stack(pixels)).to(self.device)), lanes)


def _resized(pixels: Pixels, size: int) -> Pixels:
    from PIL import Image  # the reference and CUDA paths otherwise need only torch and NumPy

    from fewsight.images import square

    return square(Image.fromarray(pixels), size)
