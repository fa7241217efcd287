"""An image's features, by all the encoders that an episode uses. These run inside a traced call."""

import torch
from torch import Tensor

from fewsight.backbones import Activations, load_backbone
from fewsight.encoder.second import second_views
from fewsight.encoder.views import tones
from fewsight.episode.state import FittedState
from fewsight.model.network import Network
from fewsight.portable.resampling import resized
from fewsight.portable.towers import TowerGraph


class Encoders:
    def __init__(self, graph: TowerGraph, network: Network, state: FittedState) -> None:
        self.size = network.config.backbone.image_size
        self.first = graph.adopt(network.backbone, self.size)
        self._extractor = network.extractor
        other = network.config.second if state.second == "used" else None
        self._second = other and (graph.adopt(load_backbone(other), other.image_size), other.image_size)

    def of_square(self, image: Tensor, stretch: Tensor | None = None) -> list[Tensor]:
        """Give the embeddings and the patches of an image of any size, squeezed to the encoders' square."""
        pixels = resized(image, self.size, self.size)
        embeddings, patches = self.features(pixels, self.first(pixels[None]), stretch)
        if self._second:
            second, size = self._second
            fitted = pixels if size == self.size else resized(pixels, size, size)
            embeddings = torch.cat([embeddings, second_views(second(fitted[None]), second.widths[0])], 1)
        return [embeddings, patches]

    def features(self, pixels: Tensor, activations: Activations, stretch: Tensor | None) -> list[Tensor]:
        made = self._extractor.features(activations)
        of_pixels = [tones(pixels, stretch)[None]] if self._extractor.sees_more else []
        return [torch.cat([made.embeddings, *of_pixels], 1), made.patches]
