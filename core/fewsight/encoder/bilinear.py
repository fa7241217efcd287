"""ICRL-Net's attentional bilinear extractor: f̂ = conv₁(f) ⊙ conv₂(f), F = normalise(Σ sigmoid(conv_s(f̂)) · f̂).

As printed it overfits its training domain on a frozen backbone. The `general` variant starts as plain average
pooling, and each 1×1 layer may leave that only by a low-rank step.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones.base import Activations
from fewsight.config import ExtractorConfig
from fewsight.encoder.features import Features, Pixels, quantise
from fewsight.encoder.nuisance import Nuisance
from fewsight.encoder.views import layout_and_centre, tones
from fewsight.inference import inference

_RANK = 8


def _zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def _stretch(pixels: Pixels) -> Tensor | None:
    stretch = getattr(pixels, "stretch", None)
    return None if stretch is None else torch.tensor(stretch, dtype=torch.float64)


class DenseBilinear(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Linear(channels, channels)
        self.second = nn.Linear(channels, channels)
        # Starting from f̂ = f keeps what pretraining has learned.
        nn.init.eye_(self.first.weight)
        nn.init.zeros_(self.first.bias)
        nn.init.zeros_(self.second.weight)
        nn.init.ones_(self.second.bias)

    def forward(self, patches: Tensor) -> Tensor:
        product: Tensor = self.first(patches) * self.second(patches)
        return product


class LowRankBilinear(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Linear(channels, _RANK, bias=False), _zeroed(_RANK, channels)) for _ in range(2)
        )

    def forward(self, patches: Tensor) -> Tensor:
        product: Tensor = (patches + self.first(patches)) * (1 + self.second(patches))
        return product


class Extractor(nn.Module):
    """Makes an image's embedding: F alone or, in the `general` variant, F and the backbone's summaries.

    If it `sees_more`, the layout, the centre, the colours and the levels follow those.
    """

    def __init__(
        self, config: ExtractorConfig, channels: int, summaries: tuple[int, ...], *, sees_more: bool = False
    ) -> None:
        super().__init__()
        self.sees_more = sees_more
        general = config.variant == "general"
        self.widths = (channels, *summaries) if general else (channels,)
        """The length of each of `views`."""
        bilinear = LowRankBilinear if general else DenseBilinear
        self.bilinear = bilinear(channels) if config.bilinear else nn.Identity()
        self.attention = _zeroed(channels, 1) if config.attention else None
        self.metrics = nn.ModuleList(Nuisance(width) if general else nn.Identity() for width in self.widths)

    def views(self, activations: Activations) -> list[Tensor]:  # each [image, width], of unit length
        patches = self.bilinear(activations.patches.float())
        pooled = (
            patches.sum(1)
            if self.attention is None
            else (self.attention(patches).sigmoid().mT @ patches)[:, 0]
        )
        joined = torch.cat([pooled, activations.summaries.float()], dim=1)[:, : sum(self.widths)]
        return [F.normalize(view, dim=1) for view in joined.split(list(self.widths), dim=1)]

    def forward(self, activations: Activations) -> Tensor:  # [image, channel]
        views = [metric(view) for metric, view in zip(self.metrics, self.views(activations), strict=True)]
        return torch.cat([*views, *(layout_and_centre(activations.patches) if self.sees_more else ())], 1)

    def with_colours(self, embeddings: Tensor, pixels: Sequence[Pixels]) -> Tensor:
        """Add the last two views, which are of the pixels themselves."""
        if not self.sees_more:
            return embeddings
        with inference():
            colours = torch.stack([tones(torch.tensor(image), _stretch(image)) for image in pixels])
        return torch.cat([embeddings, colours.to(embeddings.device, embeddings.dtype)], 1)

    def features(self, activations: Activations) -> Features:
        """What is kept of each image, rounded as it is stored, so that fresh and cached features agree."""
        return Features(self(activations).half(), quantise(activations.patches))
