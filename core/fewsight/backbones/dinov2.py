"""DINOv2 for inference, read straight from its published weights.

It computes what `transformers.Dinov2Model` does, with all that is constant folded into the weights. Being
plain, it can be captured in a CUDA graph or rewritten for ONNX Runtime, and it loads in a fraction of the time.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.backbones.base import Activations, Backbone, pool_tokens, tapped

Published = Mapping[str, Tensor]
Grid = tuple[int, int]  # rows, columns


def is_supported(config: Mapping[str, Any]) -> bool:
    return (
        config.get("architectures") == ["Dinov2Model"]
        and config.get("hidden_act") == "gelu"
        and config.get("qkv_bias", False)
        and not config.get("use_swiglu_ffn")
    )


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer


def _norm(weights: Published, name: str, eps: float) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(weights[f"{name}.weight"]), eps)
    layer.load_state_dict({"weight": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]})
    return layer


class Block(nn.Module):
    def __init__(self, weights: Published, prefix: str, heads: int, eps: float) -> None:
        super().__init__()

        def scaled(name: str, scale: str) -> nn.Linear:
            gain = weights[f"{prefix}.{scale}.lambda1"]
            return _linear(
                gain[:, None] * weights[f"{prefix}.{name}.weight"], gain * weights[f"{prefix}.{name}.bias"]
            )

        def joined(part: str) -> Tensor:
            roles = ("query", "key", "value")
            return torch.cat([weights[f"{prefix}.attention.attention.{role}.{part}"] for role in roles])

        self.heads = heads
        self.attention_norm = _norm(weights, f"{prefix}.norm1", eps)
        self.qkv = _linear(joined("weight"), joined("bias"))
        self.mix = scaled("attention.output.dense", "layer_scale1")
        self.mlp_norm = _norm(weights, f"{prefix}.norm2", eps)
        self.expand = _linear(weights[f"{prefix}.mlp.fc1.weight"], weights[f"{prefix}.mlp.fc1.bias"])
        self.contract = scaled("mlp.fc2", "layer_scale2")

    def forward(self, x: Tensor) -> Tensor:  # [image, token, channel]
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)  # each [image, head, token, channel]
        x = x + self.mix(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
        y: Tensor = x + self.contract(F.gelu(self.expand(self.mlp_norm(x))))
        return y


class Dinov2(Backbone):
    trained_positions: Tensor
    positions: Tensor
    class_token: Tensor

    def __init__(self, config: Mapping[str, Any], weights: Published, image_size: int) -> None:
        super().__init__()
        eps, depth = config["layer_norm_eps"], config["num_hidden_layers"]
        self.channels = config["hidden_size"]
        self.patch_size = config["patch_size"]
        self.side = image_size // self.patch_size
        self.taps = tapped(depth)
        self.widths = (self.channels,) * (1 + len(self.taps))

        projection = "embeddings.patch_embeddings.projection"
        kernel = weights[f"{projection}.weight"].permute(0, 2, 3, 1)  # [channel, row, column, colour]
        self.project = _linear(kernel.flatten(1), weights[f"{projection}.bias"])
        positions = weights["embeddings.position_embeddings"]  # [1, 1 + trained side², channel]
        trained = positions[:, 1:].unflatten(1, (config["image_size"] // self.patch_size, -1))
        self.register_buffer("trained_positions", trained.permute(0, 3, 1, 2).clone(), persistent=False)
        self.register_buffer("positions", self._interpolated((self.side, self.side)))
        self.register_buffer("class_token", weights["embeddings.cls_token"] + positions[:, :1])
        heads = config["num_attention_heads"]
        self.blocks = nn.ModuleList(Block(weights, f"encoder.layer.{i}", heads, eps) for i in range(depth))
        self.norm = _norm(weights, "layernorm", eps)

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
        x = self.project(self.patchify(pixels)) + self.positions_for(self.grid(pixels))
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], dim=1)
        layers = []
        for number, block in enumerate(self.blocks[: None if whole else self.taps[-1]], start=1):
            x = block(x)
            if number in self.taps:
                layers.append(self.norm(x))
        return [*layers, self.norm(x)] if whole else layers

    def summarise(self, layers: list[Tensor], grid: Grid) -> Activations:
        *earlier, final = layers
        pooled = [tokens[:, 1:].mean(1) for tokens in earlier]
        return Activations(pool_tokens(final, grid), torch.cat([final[:, 0], *pooled], dim=1))

    def read(self, layers: list[Tensor], grid: Grid) -> tuple[Tensor, Activations | None]:
        """`tokens`, from `layers`. Defects show best half and three quarters of the way, so the rest may be skipped."""
        tokens = torch.stack(layers[: len(self.taps)][-2:], dim=2)[:, 1:].unflatten(1, grid)
        return tokens, self.summarise(layers, grid) if len(layers) > len(self.taps) else None

    def tokens(self, pixels: Tensor, *, whole: bool) -> tuple[Tensor, Activations | None]:
        return self.read(self.layers(pixels, whole=whole), self.grid(pixels))

    def forward(self, pixels: Tensor) -> Activations:
        return self.summarise(self.layers(pixels, whole=True), self.grid(pixels))
