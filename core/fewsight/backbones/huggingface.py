"""Any vision model that `transformers` can load: a plain transformer or a convolutional network."""

import json
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModel

from fewsight.backbones.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Activations,
    Backbone,
    pool_map,
    pool_tokens,
    tapped,
)


class HuggingFace(Backbone):
    def __init__(self, folder: Path, image_size: int) -> None:
        processor = json.loads((folder / "preprocessor_config.json").read_bytes())
        super().__init__(processor.get("image_mean", IMAGENET_MEAN), processor.get("image_std", IMAGENET_STD))
        model = AutoModel.from_pretrained(folder, dtype=torch.float32)
        self.model = getattr(model, "vision_model", model).eval()  # CLIP and its kin also hold a text model
        with torch.no_grad():
            patches, summaries = self._read(torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8))
        self.channels = patches.shape[-1]
        self.widths = tuple(summary.shape[-1] for summary in summaries)

    def _read(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        output = self.model(pixel_values=self.normalise(pixels), output_hidden_states=True)
        final, layers = output.last_hidden_state, output.hidden_states
        earlier = [layers[number] for number in tapped(len(layers) - 1)]
        if final.ndim == 4:  # [image, channel, height, width]
            return pool_map(final), [layer.mean((2, 3)) for layer in (final, *earlier)]
        side = pixels.shape[1] // self.model.config.patch_size
        return pool_tokens(final, (side, side)), [final[:, 0], *(layer.mean(1) for layer in earlier)]

    def forward(self, pixels: Tensor) -> Activations:
        patches, summaries = self._read(pixels)
        return Activations(patches, torch.cat(summaries, dim=1))
