"""Seeded random weights and pictures, which need only torch and NumPy."""

from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

import torch
import torch.nn.functional as F

from fewsight.backbones import Backbone
from fewsight.backbones.architectures import ARCHITECTURES
from fewsight.backbones.text import TextTransformer
from fewsight.backbones.vit import VisionTransformer
from fewsight.config import BackboneConfig, CcmnetConfig, ModelConfig
from fewsight.encoder.bilinear import Extractor
from fewsight.encoder.second import SecondEncoder


class Shape(NamedTuple):
    architecture: str
    width: int
    heads: int
    depth: int
    patch: int
    image_size: int


PUBLISHED = {
    "dinov2-small": Shape("dinov2", 384, 6, 12, 14, 224),
    "dinov2-base": Shape("dinov2", 768, 12, 12, 14, 224),
    "siglip2-base": Shape("siglip", 768, 12, 12, 16, 224),
}
TINY_DINOV2, TINY_SIGLIP = Shape("dinov2", 32, 2, 4, 14, 56), Shape("siglip", 48, 3, 5, 16, 48)
WINDOW = 64


def download(shape, *, text=False):
    """A `config.json`, and random tensors under the published names of the image tower or the text tower."""
    architecture, width = ARCHITECTURES[shape.architecture], shape.width
    names, weights, generator = architecture.names, {}, torch.Generator().manual_seed(0)
    config = {"num_hidden_layers": shape.depth, "num_attention_heads": shape.heads, "layer_norm_eps": 1e-6}
    config |= architecture.requires | {"hidden_size": width}
    if text:
        names = {part: architecture.text.prefix + name for part, name in architecture.text.names.items()}

    def normal(*size, deviation=0.1):
        return deviation * torch.randn(size, generator=generator)

    def layer(prefix, outputs, *inputs):
        """A linear layer that keeps its input's scale or, without inputs, a norm."""
        deviation = torch.Size(inputs).numel() ** -0.5
        weights[f"{prefix}weight"] = (
            normal(outputs, *inputs, deviation=deviation) if inputs else 1 + normal(outputs)
        )
        weights[f"{prefix}bias"] = normal(outputs)

    sizes = dict.fromkeys(("query", "key", "value", "proj"), (width, width))
    sizes |= {"fc1": (4 * width, width), "fc2": (width, 4 * width), "norm1": (width,), "norm2": (width,)}
    for index in range(shape.depth):
        for part, size in sizes.items():
            layer(f"{names[part].format(index)}.", *size)
        weights |= {
            names[part].format(index): normal(width, deviation=0.5)
            for part in ("ls1", "ls2")
            if part in names
        }
    if text:
        layer(f"{names['norm']}.", width)
        layer(f"{names['head']}.", width, width)
        weights[names["pos_embed"]] = normal(WINDOW, width)
        weights[names["vocabulary"]] = normal(256, width, deviation=1)
        weights |= {architecture.text.scale: normal(1), architecture.text.bias: normal(1)}
        return config | {architecture.text.section: config}, weights
    layer(f"{names['patch_embed']}.", width, 3, shape.patch, shape.patch)
    layer(f"{names['norm']}.", width)
    weights[names["pos_embed"]] = normal(
        ("cls_token" in names) + (shape.image_size // shape.patch) ** 2, width
    )
    if pool := names.get("attention_pool"):
        weights[f"{pool}.probe"] = normal(1, 1, width)
        layer(f"{pool}.attention.in_proj_", 3 * width, width)
        parts = {"attention.out_proj": "proj", "layernorm": "norm2", "mlp.fc1": "fc1", "mlp.fc2": "fc2"}
        for name, part in parts.items():
            layer(f"{pool}.{name}.", *sizes[part])
    else:
        weights[names["cls_token"]] = normal(1, 1, width)
    return config, weights


def transformer(shape):
    backbone = VisionTransformer(ARCHITECTURES[shape.architecture], *download(shape), shape.image_size)
    return backbone.eval().requires_grad_(False)


def second_encoder(shape, device, precision=None):
    """Loaded, with no file behind it."""
    with patch.multiple(
        "fewsight.encoder.second",
        describe=lambda _: (ARCHITECTURES[shape.architecture], download(shape)[0]),
        fetch_towers=lambda _: None,
        load_backbone=lambda _: transformer(shape),
    ):
        (encoder := SecondEncoder(config_of(shape).backbone, device, precision)).load()
    return encoder


def text_encoder(shape, device):
    """Loaded, in float32, with no file behind it. A token is a byte."""
    from fewsight.encoder.text import TextEncoder  # needs cachetools

    architecture, (config, weights) = ARCHITECTURES[shape.architecture], download(shape, text=True)
    tower = architecture.text

    class Bytes:
        def windows(self, text):
            starts = range(0, len(text), WINDOW)
            return [list(text[at : at + WINDOW].encode().ljust(WINDOW, b"\0")) for at in starts]

        def vectors(self, windows):
            return weights[tower.prefix + tower.names["vocabulary"]][torch.tensor(windows)]

    with patch.multiple(
        "fewsight.encoder.text",
        describe=lambda _: (architecture, config),
        fetch_towers=lambda _: None,
        read_weights=lambda *_: weights,
        load_text_tower=lambda *_: TextTransformer(tower, config, weights).eval(),
        Vocabulary=lambda *_: Bytes(),
    ):
        (encoder := TextEncoder(config_of(shape).backbone, device, "float32")).load()
    return encoder


def config_of(shape):
    backbone = BackboneConfig("random", "seeded", shape.image_size, shape.architecture)
    return ModelConfig(backbone, ccmnet=CcmnetConfig())


@dataclass
class EncoderWeights:
    """A network without its heads."""

    config: ModelConfig
    backbone: Backbone
    extractor: Extractor

    @classmethod
    def of(cls, shape):
        config, backbone = config_of(shape), transformer(shape)
        torch.manual_seed(0)
        return cls(config, backbone, Extractor(config.extractor, backbone.channels, backbone.widths))

    def encoder_fingerprint(self):
        return "seeded"


def without_hashes():
    """Leaves out the near-duplicate hash, which is computed on the host and needs SciPy."""
    return patch("fewsight.encoder.base.dct_hash", lambda _: torch.zeros(()))


def pictures(count, height, width=None, *, classes=None):
    """Coloured clouds. With `classes`, those that many places apart are alike."""
    generator, size = torch.Generator().manual_seed(0), (height, width or height)
    coarse, fine = (torch.rand(count, 3, side, side, generator=generator) for side in (2, 7))
    coarse = coarse[torch.arange(count) % (classes or count)]
    clouds = sum(F.interpolate(octave, size, mode="bilinear") for octave in (0.6 * coarse, 0.4 * fine))
    return list((255 * clouds).permute(0, 2, 3, 1).to(torch.uint8).contiguous().numpy())
