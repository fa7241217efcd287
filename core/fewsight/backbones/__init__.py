"""The networks that turn pixels into feature maps."""

import json
from pathlib import Path

from fewsight.backbones.architectures import ARCHITECTURES
from fewsight.backbones.base import Activations, Backbone
from fewsight.backbones.convnets import CONVNETS
from fewsight.backbones.hub import fetch
from fewsight.backbones.vit import VisionTransformer
from fewsight.config import BackboneConfig
from fewsight.errors import BackboneError

__all__ = ["Activations", "Backbone", "is_pretrained", "load_backbone"]


def is_pretrained(config: BackboneConfig) -> bool:
    """A pretrained backbone stays frozen, and a checkpoint names it instead of holding its weights."""
    return config.name not in CONVNETS


def load_backbone(config: BackboneConfig) -> Backbone:
    if not is_pretrained(config):
        return CONVNETS[config.name]()
    if config.architecture not in (None, *ARCHITECTURES):
        raise BackboneError(
            f"There is no architecture {config.architecture!r} in this release, only {', '.join(ARCHITECTURES)}."
        )
    folder = fetch(config.name, config.revision)
    try:
        return _pretrained(folder, config).eval().requires_grad_(False)
    except BackboneError:
        raise
    except Exception as error:  # whatever a stranger's model raises
        raise BackboneError(
            f"The files in {folder} don't load as an image backbone: {error}. If they are a damaged download, "
            "delete them and start again."
        ) from error


def _pretrained(folder: Path, config: BackboneConfig) -> Backbone:
    published = json.loads((folder / "config.json").read_bytes())
    architecture = ARCHITECTURES[config.architecture or "dinov2"]
    if architecture.describes(published):
        from safetensors.torch import load_file  # the encoders need only torch and NumPy

        weights = load_file(folder / "model.safetensors")
        return VisionTransformer(architecture, published, weights, config.image_size)
    if config.architecture:
        raise BackboneError(
            f"{config.name} is not a {config.architecture} model: its config.json must say "
            f"{json.dumps(architecture.requires)}."
        )
    from fewsight.backbones.huggingface import HuggingFace  # importing transformers takes seconds

    return HuggingFace(folder, config.image_size)
