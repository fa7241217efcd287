"""The networks that turn pixels into feature maps."""

import json
from pathlib import Path
from typing import Any

from fewsight.backbones.architectures import ARCHITECTURES, Architecture
from fewsight.backbones.base import Activations, Backbone
from fewsight.backbones.convnets import CONVNETS
from fewsight.backbones.hub import ALL_FILES, CONFIG, IMAGE_FILES, fetch, read_weights, reading
from fewsight.backbones.vit import VisionTransformer
from fewsight.config import BackboneConfig
from fewsight.errors import BackboneError

__all__ = [
    "Activations",
    "Backbone",
    "describe",
    "fetch_towers",
    "has_text",
    "is_pretrained",
    "load_backbone",
]


def is_pretrained(config: BackboneConfig) -> bool:
    """A pretrained backbone stays frozen, and a checkpoint names it instead of holding its weights."""
    return config.name not in CONVNETS


def has_text(config: BackboneConfig) -> bool:
    """Whether its architecture has a text tower."""
    architecture = ARCHITECTURES.get(config.architecture or "")
    return bool(architecture and architecture.text)


def fetch_towers(config: BackboneConfig) -> Path:
    """The folder, with all that the image tower and any text tower need."""
    return fetch(config.name, config.revision, ALL_FILES if has_text(config) else IMAGE_FILES)


def describe(config: BackboneConfig) -> tuple[Architecture, dict[str, Any]]:
    """The architecture and the `config.json` of a model that must be one of `ARCHITECTURES`."""
    architecture = _architecture(config)
    folder = fetch(config.name, config.revision, [CONFIG])
    with reading(folder, "an image backbone"):
        published = json.loads((folder / CONFIG).read_bytes())
        if not architecture.describes(published):
            raise _mismatch(config)
    return architecture, published


def load_backbone(config: BackboneConfig) -> Backbone:
    if not is_pretrained(config):
        return CONVNETS[config.name]()
    architecture = _architecture(config)
    folder = fetch(config.name, config.revision)
    with reading(folder, "an image backbone"):
        return _pretrained(folder, architecture, config).eval().requires_grad_(False)


def _architecture(config: BackboneConfig) -> Architecture:
    if config.architecture not in (None, *ARCHITECTURES):
        raise BackboneError(
            f"There is no architecture {config.architecture!r} in this release, only {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[config.architecture or "dinov2"]


def _mismatch(config: BackboneConfig) -> BackboneError:
    return BackboneError(
        f"{config.name} is not a {config.architecture or 'dinov2'} model: its config.json must say "
        f"{json.dumps(_architecture(config).requires)}."
    )


def _pretrained(folder: Path, architecture: Architecture, config: BackboneConfig) -> Backbone:
    published, text = json.loads((folder / CONFIG).read_bytes()), architecture.text
    if architecture.describes(published):
        weights = read_weights(folder, lambda name: not (text and name.startswith(text.prefix)))
        return VisionTransformer(architecture, published, weights, config.image_size)
    if config.architecture:
        raise _mismatch(config)
    from fewsight.backbones.huggingface import HuggingFace  # importing transformers takes seconds

    return HuggingFace(folder, config.image_size)
