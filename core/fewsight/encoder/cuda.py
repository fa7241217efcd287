"""The tuned CUDA path: half precision, with two lanes in flight."""

import copy
import gc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from fewsight.backbones import Activations, Backbone
from fewsight.backbones.convnets import ConvNet
from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.devices import allocating
from fewsight.encoder.features import Features, Pixels
from fewsight.encoder.lanes import Forward, GraphLane, Lane, StreamLane
from fewsight.errors import DeviceError

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


def halve(backbone: Backbone) -> Backbone:
    """In place. Norms and the residual stream stay in float32."""
    for module in backbone.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.half()
    return backbone


def in_half(device: torch.device) -> AbstractContextManager[object]:
    """The mode in which a halved backbone runs."""
    return torch.autocast(device.type, torch.float16, cache_enabled=False)


def cuda_path(lane: type[Lane]) -> str:
    graphs = "CUDA graphs" if lane is GraphLane else "no graphs, which this backbone may not allow"
    return f"tuned CUDA (float16, {graphs})"


class Lanes:
    """Runs any number of images through whichever lane is idle."""

    def __init__(
        self, forward: Forward, size: int, device: torch.device, lane: type[Lane], count: int
    ) -> None:
        lanes = self._open(lambda batch_sizes: lane(forward, size, batch_sizes, device), device, count)
        self.max_batch = lanes[0].max_batch
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        for each in lanes:
            self._idle.put(each)

    @staticmethod
    def _open(make: Callable[[Sequence[int]], Lane], device: torch.device, count: int) -> list[Lane]:
        """With the largest batches that fit, since a small or shared card has room only for smaller ones.

        A graph that is destroyed frees its stream's cuBLAS workspace, which that stream's other graphs go on writing
        to. So when one capture runs out of memory, every graph goes, and is gone before the next is captured.
        """
        for sizes in range(len(BATCH_SIZES), 0, -1):
            with suppress(DeviceError), allocating(device, "its lanes"):
                return [make(BATCH_SIZES[:sizes]) for _ in range(count)]
            gc.collect()
            torch.cuda.empty_cache()
        raise DeviceError(f"{device} has too little free memory for one image.")

    def run(self, pixels: Sequence[Pixels]) -> Features:
        lane = self._idle.get()
        try:
            starts = range(0, len(pixels), self.max_batch)
            return Features.join([lane.run(pixels[start : start + self.max_batch]) for start in starts])
        finally:
            self._idle.put(lane)


class CudaEncoder(Encoder):
    streams = 2
    precision = "float16"

    @torch.no_grad()
    def __init__(self, network: Weights, device: torch.device, lane: type[Lane] | None = None) -> None:
        # A `transformers` model may read values back to the host, which a graph can't capture.
        lane = lane or (
            GraphLane if isinstance(network.backbone, VisionTransformer | ConvNet) else StreamLane
        )
        super().__init__(network, device, cuda_path(lane))
        self.backbone = halve(copy.deepcopy(self.backbone))
        self._lanes = Lanes(self._features, self.size, device, lane, self.streams)
        self.max_batch = self._lanes.max_batch

    def _forward(self, pixels: Tensor) -> Activations:
        with in_half(self.device):
            return super()._forward(pixels)

    def _tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        """Without graphs, which take one shape each."""
        with in_half(self.device):
            return super()._tokens(pixels, whole=whole)

    def _features(self, pixels: Tensor) -> Features:
        return self.extractor.features(self._forward(pixels))

    def _encode(self, pixels: Sequence[Pixels]) -> Features:
        return self._lanes.run(pixels)
