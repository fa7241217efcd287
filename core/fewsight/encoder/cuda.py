"""The tuned CUDA path: half precision, with two lanes in flight."""

import copy
from collections.abc import Sequence
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from fewsight.backbones import Activations
from fewsight.backbones.convnets import ConvNet
from fewsight.backbones.dinov2 import Dinov2
from fewsight.encoder.base import Encoder
from fewsight.encoder.lanes import GraphLane, Lane, StreamLane
from fewsight.features import Features
from fewsight.images import Pixels
from fewsight.network import Network

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


class CudaEncoder(Encoder):
    streams = 2

    @torch.no_grad()
    def __init__(self, network: Network, device: torch.device, lane: type[Lane] | None = None) -> None:
        # A `transformers` model may read values back to the host, which a graph can't capture.
        lane = lane or (GraphLane if isinstance(network.backbone, Dinov2 | ConvNet) else StreamLane)
        graphs = "CUDA graphs" if lane is GraphLane else "no graphs, which this backbone may not allow"
        super().__init__(network, device, f"tuned CUDA (float16, {graphs})")
        self.backbone = copy.deepcopy(self.backbone)
        for module in self.backbone.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):  # norms and the residual stream stay in float32
                module.half()

        lanes = [lane(self._features, self.size, BATCH_SIZES, device) for _ in range(self.streams)]
        self.max_batch = min(each.max_batch for each in lanes)
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        for each in lanes:
            self._idle.put(each)

    def _forward(self, pixels: Tensor) -> Activations:
        with torch.autocast(self.device.type, torch.float16, cache_enabled=False):
            return super()._forward(pixels)

    def _features(self, pixels: Tensor) -> Features:
        return self.extractor.features(self._forward(pixels))

    def _encode(self, pixels: Sequence[Pixels]) -> Features:
        lane = self._idle.get()
        try:
            starts = range(0, len(pixels), self.max_batch)
            return Features.join([lane.run(pixels[start : start + self.max_batch]) for start in starts])
        finally:
            self._idle.put(lane)
