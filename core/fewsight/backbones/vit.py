"""A vision transformer for inference, read straight from its published weights.

It computes what `transformers` does, with all that is constant folded into the weights. Being plain, it can be
captured in a CUDA graph or rewritten for ONNX Runtime, and it loads in a fraction of the time.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones.architectures import Architecture
from fewsight.backbones.base import Activations, Backbone, pool_tokens, tapped

Published = Mapping[str, Tensor]
Settings = Mapping[str, Any]
Grid = tuple[int, int]  # rows, columns

_GELU_APPROXIMATIONS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


def read_affine(weights: Published, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"].float(), weights[f"{name}.bias"].float()


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def read_norm(weights: Published, name: str, settings: Settings) -> nn.LayerNorm:
    weight, bias = read_affine(weights, name)
    layer = nn.LayerNorm(len(weight), settings["layer_norm_eps"])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


class Mlp(nn.Module):
    def __init__(self, fc1: nn.Linear, fc2: nn.Linear, settings: Settings) -> None:
        super().__init__()
        self.fc1, self.fc2 = fc1, fc2
        self.approximate = _GELU_APPROXIMATIONS[settings["hidden_act"]]

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.fc2(F.gelu(self.fc1(x), approximate=self.approximate))
        return y


class Block(nn.Module):
    def __init__(self, weights: Published, names: Mapping[str, str], settings: Settings) -> None:
        super().__init__()

        def linear(part: str, layer_scale: str = "") -> nn.Linear:
            weight, bias = read_affine(weights, names[part])
            if layer_scale not in names:
                return linear_layer(weight, bias)
            gain = weights[names[layer_scale]]
            return linear_layer(gain[:, None] * weight, gain * bias)

        qkv = (read_affine(weights, names[part]) for part in ("query", "key", "value"))
        self.heads = settings["num_attention_heads"]
        self.norm1 = read_norm(weights, names["norm1"], settings)
        self.qkv = linear_layer(*map(torch.cat, zip(*qkv, strict=True)))
        self.proj = linear("proj", "ls1")
        self.norm2 = read_norm(weights, names["norm2"], settings)
        self.mlp = Mlp(linear("fc1"), linear("fc2", "ls2"), settings)

    def forward(self, x: Tensor) -> Tensor:  # [image, token, channel]
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each [image, head, token, channel]
        x = x + self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        y: Tensor = x + self.mlp(self.norm2(x))
        return y


def read_blocks(weights: Published, names: Mapping[str, str], settings: Settings) -> nn.ModuleList:
    return nn.ModuleList(
        Block(weights, {part: name.format(index) for part, name in names.items()}, settings)
        for index in range(settings["num_hidden_layers"])
    )


class AttentionPool(nn.Module):
    """Multi-head attention pooling: one learned query attends to the tokens, and an MLP follows."""

    query: Tensor

    def __init__(self, weights: Published, name: str, settings: Settings) -> None:
        super().__init__()
        weight, bias = (weights[f"{name}.attention.in_proj_{part}"].float() for part in ("weight", "bias"))
        width, self.heads = weight.shape[1], settings["num_attention_heads"]
        query = F.linear(weights[f"{name}.probe"].float(), weight[:width], bias[:width])
        self.register_buffer("query", query.view(1, self.heads, 1, -1))
        self.kv = linear_layer(weight[width:], bias[width:])
        self.proj, fc1, fc2 = (
            linear_layer(*read_affine(weights, f"{name}.{part}"))
            for part in ("attention.out_proj", "mlp.fc1", "mlp.fc2")
        )
        self.norm = read_norm(weights, f"{name}.layernorm", settings)
        self.mlp = Mlp(fc1, fc2, settings)

    def forward(self, tokens: Tensor) -> Tensor:  # [image, channel]
        key, value = self.kv(tokens).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query = self.query.expand(len(tokens), -1, -1, -1)
        x = self.proj(F.scaled_dot_product_attention(query, key, value).flatten(1)).float()
        y: Tensor = x + self.mlp(self.norm(x))
        return y


class VisionTransformer(Backbone):
    trained_positions: Tensor
    positions: Tensor
    cls_token: Tensor  # [1, 1 or 0, channel]

    def __init__(
        self, architecture: Architecture, config: Settings, weights: Published, image_size: int
    ) -> None:
        super().__init__(architecture.mean, architecture.std)
        names, settings = architecture.names, architecture.settings(config)
        kernel, bias = read_affine(weights, names["patch_embed"])
        self.channels, _, self.patch_size, _ = kernel.shape
        self.side = image_size // self.patch_size
        self.taps = tapped(settings["num_hidden_layers"])
        self.widths = (self.channels,) * (1 + len(self.taps))

        self.patch_embed = linear_layer(kernel.permute(0, 2, 3, 1).flatten(1), bias)
        positions = weights[names["pos_embed"]].float().view(1, -1, self.channels)
        cls_token = (
            weights[names["cls_token"]] + positions[:, :1] if "cls_token" in names else positions[:, :0]
        )
        trained = positions[:, cls_token.shape[1] :]
        trained = trained.unflatten(1, (math.isqrt(trained.shape[1]),) * 2)
        self.register_buffer("trained_positions", trained.permute(0, 3, 1, 2).clone(), persistent=False)
        self.register_buffer("positions", self._interpolated((self.side, self.side)))
        self.register_buffer("cls_token", cls_token)
        self.blocks = read_blocks(weights, names, settings)
        self.norm = read_norm(weights, names["norm"], settings)
        self.pool = (
            None if "cls_token" in names else AttentionPool(weights, names["attention_pool"], settings)
        )

    def frame(self, size: tuple[int, int], patches: int) -> tuple[int, int]:
        short = max(1, round(math.sqrt(patches * min(size) / max(size))))
        long = max(short, round(patches / short))
        columns, rows = (long, short) if size[0] >= size[1] else (short, long)
        return columns * self.patch_size, rows * self.patch_size

    def grid(self, pixels: Tensor) -> Grid:
        return pixels.shape[1] // self.patch_size, pixels.shape[2] // self.patch_size

    def positions_for(self, grid: Grid) -> Tensor:  # [1, patch, channel]
        return self.positions if grid == (self.side, self.side) else self._interpolated(grid)

    def _interpolated(self, grid: Grid) -> Tensor:
        return F.interpolate(self.trained_positions, size=grid, mode="bicubic").flatten(2).mT.contiguous()

    def patchify(self, pixels: Tensor) -> Tensor:
        """Normalised pixels as [image, patch, row × column × colour]."""
        (rows, columns), side = self.grid(pixels), self.patch_size
        x = self.normalise(pixels[:, : rows * side, : columns * side]).permute(0, 2, 3, 1)
        return (
            x.reshape(len(x), rows, side, columns, side, 3)
            .transpose(2, 3)
            .reshape(len(x), rows * columns, -1)
        )

    def layers(self, pixels: Tensor, *, whole: bool) -> list[Tensor]:  # each [image, token, channel]
        """The normalised tokens of the tapped blocks and, if `whole`, of the final one."""
        x = self.patch_embed(self.patchify(pixels)) + self.positions_for(self.grid(pixels))
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], dim=1)
        layers = []
        for number, block in enumerate(self.blocks[: None if whole else self.taps[-1]], start=1):
            x = block(x)
            if number in self.taps:
                layers.append(self.norm(x))
        return [*layers, self.norm(x)] if whole else layers

    def summarise(self, layers: list[Tensor], grid: Grid) -> Activations:
        *earlier, final = layers
        pooled = self.pool(final) if self.pool else final[:, 0]
        means = [tokens[:, -math.prod(grid) :].mean(1) for tokens in earlier]
        return Activations(pool_tokens(final, grid), torch.cat([pooled, *means], dim=1))

    def read(self, layers: list[Tensor], grid: Grid) -> tuple[Tensor, Activations | None]:
        """`tokens`, from `layers`. Defects show best half and three quarters of the way, so the rest may be skipped."""
        tokens = torch.stack(layers[: len(self.taps)][-2:], dim=2)[:, -math.prod(grid) :].unflatten(1, grid)
        return tokens, self.summarise(layers, grid) if len(layers) > len(self.taps) else None

    def tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        return self.read(self.layers(pixels, whole=whole), self.grid(pixels))

    def forward(self, pixels: Tensor) -> Activations:
        return self.summarise(self.layers(pixels, whole=True), self.grid(pixels))
