"""The tuned CPU path: a vision transformer in a graph runtime, one image at a time on each core.

An image has enough tokens to fill the matrix units, so batches gain nothing over streams; and alone, an image
gets activation scales of its own, which keeps its features independent of the traffic around it.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache

import torch
from PIL import Image
from torch import Tensor

from fewsight.backbones import Activations
from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.base import Encoder, Weights
from fewsight.encoder.cores import CORES, PATHS
from fewsight.encoder.graph import image_graphs
from fewsight.encoder.outliers import calibrate
from fewsight.encoder.sessions import RUNTIMES, Session
from fewsight.images import Pixels, square
from fewsight.system import cpu_count

_SHAPES_KEPT = 16
_GLANCE_SIZE = 140  # 112 costs a quarter less, but is safe for so many fewer queries that it saves less


class CpuTower:
    """A backbone whose blocks run as graphs. Once it is made, it no longer reads the backbone's own."""

    def __init__(self, backbone: VisionTransformer, size: int, precision: str) -> None:
        self._backbone, runtime = backbone, RUNTIMES[precision]
        reference = calibrate(backbone, size)
        self._first, self._second = (
            Session(graph, runtime) for graph in image_graphs(backbone, reference.outliers, runtime.graph)
        )
        self._positions = lru_cache(_SHAPES_KEPT)(backbone.positions_for)
        self.agreement = reference.agreement(self.activate(list(reference.pixels.numpy())))
        """The least cosine between this path's output and the reference's, on the calibration pictures."""

    @torch.no_grad()
    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        images = [torch.tensor(image)[None] for image in pixels]
        layers = zip(*(self.layers(image, whole=True) for image in images), strict=True)
        return self._backbone.summarise(list(map(torch.cat, layers)), self._backbone.grid(images[0]))

    def layers(self, image: Tensor, *, whole: bool) -> list[Tensor]:
        patches, positions = self._backbone.patchify(image), self._positions(self._backbone.grid(image))
        with CORES.claim() as is_alone:
            *layers, stream = self._first.run(is_alone=is_alone, patches=patches, positions=positions)
            return layers + self._second.run(is_alone=is_alone, stream=stream) if whole else layers


class CpuEncoder(Encoder):
    backbone: VisionTransformer
    max_batch = 1

    def __init__(self, network: Weights, precision: str = "int8") -> None:
        self.precision = precision
        super().__init__(network, torch.device("cpu"), PATHS[precision])
        self.streams = cpu_count()
        whole_patches = round(_GLANCE_SIZE / self.backbone.patch_size) * self.backbone.patch_size
        self.glance_size = whole_patches if self.size >= 1.5 * _GLANCE_SIZE else None
        self._tower = CpuTower(self.backbone, self.size, precision)
        self.agreement = self._tower.agreement

    def activate(self, pixels: Sequence[Pixels]) -> Activations:
        return self._tower.activate(pixels)

    def activate_glance(self, pixels: Sequence[Pixels]) -> Activations:
        assert self.glance_size
        return self.activate([square(Image.fromarray(image), self.glance_size) for image in pixels])

    def on_one_core(self) -> AbstractContextManager[None]:
        return CORES.shared()

    def _tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        return self.backbone.read(self._tower.layers(pixels, whole=whole), self.backbone.grid(pixels))
