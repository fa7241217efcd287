"""The tuned CPU path: DINOv2 in int8 on ONNX Runtime, one image at a time on each core.

An image has enough tokens to fill the matrix units, so batches gain nothing over streams; and alone, an image
gets activation scales of its own, which keeps its features independent of the traffic around it.
"""

import os
import threading
from collections.abc import Sequence

import torch

from fewsight.backbones import Activations
from fewsight.backbones.dinov2 import Dinov2
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.graph import INPUT, int8_graph
from fewsight.encoder.probe import probe
from fewsight.images import Pixels
from fewsight.system import cpu_count

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import

import onnxruntime

_MOST_THREADS = 8


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores free
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class CpuEncoder(Encoder):
    backbone: Dinov2
    max_batch = 1
    precision = "int8"

    def __init__(self, network: Weights) -> None:
        super().__init__(network, torch.device("cpu"), "tuned CPU (int8, ONNX Runtime)")
        self.streams = cpu_count()
        reference = probe(self.backbone, self.size)
        graph = int8_graph(self.backbone, reference.spiking)
        self._one_core = _session(graph, 1)
        self._all_cores = _session(graph, min(self.streams, _MOST_THREADS))
        self._running = 0
        self._lock = threading.Lock()
        self.agreement = reference.agreement(self.activate(list(reference.pixels.numpy())))
        """The least cosine between this path's output and the reference's, on the probe."""

    @torch.no_grad()
    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        inputs = [{INPUT: self.backbone.patchify(torch.tensor(image)[None]).numpy()} for image in pixels]
        with self._lock:
            session = self._one_core if self._running else self._all_cores
            self._running += 1
        try:
            outputs = [session.run(None, image) for image in inputs]
        finally:
            with self._lock:
                self._running -= 1
        layers = [torch.cat(list(map(torch.from_numpy, layer))) for layer in zip(*outputs, strict=True)]
        return self.backbone.summarise(layers)
