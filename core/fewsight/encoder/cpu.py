"""The tuned CPU path: a vision transformer in int8 on ONNX Runtime, one image at a time on each core.

An image has enough tokens to fill the matrix units, so batches gain nothing over streams; and alone, an image
gets activation scales of its own, which keeps its features independent of the traffic around it.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import torch
from PIL import Image
from torch import Tensor

from fewsight.backbones import Activations
from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.graph import int8_graphs
from fewsight.encoder.outliers import calibrate
from fewsight.images import Pixels, square
from fewsight.system import cpu_count

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import

import onnxruntime

_MOST_THREADS = 8
_SHAPES_KEPT = 16
_GLANCE_SIZE = 140  # 112 costs a quarter less, but is safe for so many fewer queries that it saves less


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores free
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class CpuEncoder(Encoder):
    backbone: VisionTransformer
    max_batch = 1
    precision = "int8"

    def __init__(self, network: Weights) -> None:
        super().__init__(network, torch.device("cpu"), "tuned CPU (int8, ONNX Runtime)")
        self.streams = cpu_count()
        whole_patches = round(_GLANCE_SIZE / self.backbone.patch_size) * self.backbone.patch_size
        self.glance_size = whole_patches if self.size >= 1.5 * _GLANCE_SIZE else None
        reference = calibrate(self.backbone, self.size)
        graphs = int8_graphs(self.backbone, reference.outliers)
        self._one_core = [_session(graph, 1) for graph in graphs]
        self._all_cores = [_session(graph, min(self.streams, _MOST_THREADS)) for graph in graphs]
        self._positions = lru_cache(_SHAPES_KEPT)(self.backbone.positions_for)
        self._running = 0
        self._lock = threading.Lock()
        self.agreement = reference.agreement(self.activate(list(reference.pixels.numpy())))
        """The least cosine between this path's output and the reference's, on the calibration pictures."""

    @torch.no_grad()
    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        images = [torch.tensor(image)[None] for image in pixels]
        layers = zip(*(self._layers(image, whole=True) for image in images), strict=True)
        return self.backbone.summarise(list(map(torch.cat, layers)), self.backbone.grid(images[0]))

    def activate_glance(self, pixels: Sequence[Pixels]) -> Activations:
        assert self.glance_size
        return self.activate([square(Image.fromarray(image), self.glance_size) for image in pixels])

    @contextmanager
    def on_one_core(self) -> Iterator[None]:
        with self._lock:
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1

    def _tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        return self.backbone.read(self._layers(pixels, whole=whole), self.backbone.grid(pixels))

    def _layers(self, image: Tensor, *, whole: bool) -> list[Tensor]:
        patches, positions = self.backbone.patchify(image), self._positions(self.backbone.grid(image))
        with self._lock:
            first, second = self._one_core if self._running else self._all_cores
            self._running += 1
        try:
            *layers, stream = first.run(None, {"patches": patches.numpy(), "positions": positions.numpy()})
            if whole:
                layers += second.run(None, {"stream": stream})
        finally:
            with self._lock:
                self._running -= 1
        return list(map(torch.from_numpy, layers))
