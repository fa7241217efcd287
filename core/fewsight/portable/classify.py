"""The graph of a classifier of whole images."""

import torch
from torch import Tensor

from fewsight.backbones import load_backbone
from fewsight.encoder.second import second_views
from fewsight.encoder.views import tones
from fewsight.model.network import Network
from fewsight.portable.contents import Fit
from fewsight.portable.graph import Value
from fewsight.portable.resampling import resized
from fewsight.portable.towers import TowerGraph


def embed(graph: TowerGraph, network: Network, fit: Fit, image: Value, *levels: Value) -> list[Value]:
    """Give an image's embeddings by all the encoders that the episode uses, and its patches."""
    config, extractor, size = network.config, network.extractor, network.config.backbone.image_size
    first = graph.adopt(network.backbone, size)
    other = config.second if fit.state.second == "used" else None
    second = other and graph.adopt(load_backbone(other), other.image_size)

    def features(image: Tensor, stretch: Tensor | None = None) -> list[Tensor]:
        pixels = resized(image, size, size)
        made = extractor.features(first(pixels[None]))
        views = [made.embeddings, *([tones(pixels, stretch)[None]] if extractor.sees_more else [])]
        if other and second:
            fitted = (
                pixels if other.image_size == size else resized(pixels, other.image_size, other.image_size)
            )
            views.append(second_views(second(fitted[None]), second.widths[0]))
        return [torch.cat(views, 1), made.patches]

    return graph.call(features, image, *levels)
