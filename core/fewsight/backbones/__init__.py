"""The networks that turn pixels into feature maps."""

import json

from safetensors.torch import load_file

from fewsight.backbones import dinov2
from fewsight.backbones.base import Activations, Backbone
from fewsight.backbones.convnets import CONVNETS
from fewsight.backbones.hub import fetch
from fewsight.config import BackboneConfig
from fewsight.errors import BackboneError

__all__ = ["Activations", "Backbone", "is_pretrained", "load_backbone"]


def is_pretrained(config: BackboneConfig) -> bool:
    """A pretrained backbone stays frozen, and a checkpoint names it instead of holding its weights."""
    return config.name not in CONVNETS


def load_backbone(config: BackboneConfig) -> Backbone:
    if not is_pretrained(config):
        return CONVNETS[config.name]()
    folder = fetch(config.name, config.revision)
    try:
        description = json.loads((folder / "config.json").read_bytes())
        backbone: Backbone
        if dinov2.is_supported(description):
            backbone = dinov2.Dinov2(description, load_file(folder / "model.safetensors"), config.image_size)
        else:
            from fewsight.backbones.huggingface import HuggingFace  # importing transformers takes seconds

            backbone = HuggingFace(folder, config.image_size)
    except Exception as error:  # whatever a stranger's model raises
        raise BackboneError(
            f"The files in {folder} don't load as an image backbone: {error}. If they are a damaged download, "
            "delete them and start again."
        ) from error
    return backbone.eval().requires_grad_(False)
