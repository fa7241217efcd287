"""The tuned CUDA path: half precision, with two lanes in flight."""

import copy
import gc
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from fewsight.backbones import Activations
from fewsight.backbones.convnets import ConvNet
from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.devices import allocating
from fewsight.encoder.features import Features, Pixels
from fewsight.encoder.lanes import GraphLane, Lane, StreamLane
from fewsight.errors import DeviceError

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


class CudaEncoder(Encoder):
    streams = 2
    precision = "float16"

    @torch.no_grad()
    def __init__(self, network: Weights, device: torch.device, lane: type[Lane] | None = None) -> None:
        # A `transformers` model may read values back to the host, which a graph can't capture.
        lane = lane or (
            GraphLane if isinstance(network.backbone, VisionTransformer | ConvNet) else StreamLane
        )
        graphs = "CUDA graphs" if lane is GraphLane else "no graphs, which this backbone may not allow"
        super().__init__(network, device, f"tuned CUDA (float16, {graphs})")
        self.backbone = copy.deepcopy(self.backbone)
        for module in self.backbone.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):  # norms and the residual stream stay in float32
                module.half()

        lanes = self._open_lanes(lane)
        self.max_batch = lanes[0].max_batch
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        for each in lanes:
            self._idle.put(each)

    def _open_lanes(self, lane: type[Lane]) -> list[Lane]:
        """With the largest batches that fit, since a small or shared card has room only for smaller ones.

        A graph that is destroyed frees its stream's cuBLAS workspace, which that stream's other graphs go on writing
        to. So when one capture runs out of memory, every graph goes, and is gone before the next is captured.
        """
        for count in range(len(BATCH_SIZES), 0, -1):
            with suppress(DeviceError), allocating(self.device, "its lanes"):
                return [
                    lane(self._features, self.size, BATCH_SIZES[:count], self.device)
                    for _ in range(self.streams)
                ]
            gc.collect()
            torch.cuda.empty_cache()
        raise DeviceError(f"{self.device} has too little free memory for one image.")

    def _forward(self, pixels: Tensor) -> Activations:
        with torch.autocast(self.device.type, torch.float16, cache_enabled=False):
            return super()._forward(pixels)

    def _tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        """Without graphs, which take one shape each."""
        with torch.autocast(self.device.type, torch.float16, cache_enabled=False):
            return super()._tokens(pixels, whole=whole)

    def _features(self, pixels: Tensor) -> Features:
        return self.extractor.features(self._forward(pixels))

    def _encode(self, pixels: Sequence[Pixels]) -> Features:
        lane = self._idle.get()
        try:
            starts = range(0, len(pixels), self.max_batch)
            return Features.join([lane.run(pixels[start : start + self.max_batch]) for start in starts])
        finally:
            self._idle.put(lane)
