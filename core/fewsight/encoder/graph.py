"""DINOv2 as an ONNX graph for one image, with int8 matrix products and fused attention.

Writing the graph takes a fraction of a second, so there is nothing to cache.
"""

from collections.abc import Sequence
from typing import Any

import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from fewsight.backbones.dinov2 import Block, Dinov2

INPUT = "patches"
_FUSED = "com.microsoft"
_WEIGHT_LEVELS = 63
"""Seven bits: with eight, sums saturate on processors without VNNI, and replicas would disagree."""


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operation: str, *inputs: str | Tensor, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [f"{operation}_{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operation, list(map(self._name, inputs)), names, **attributes))
        return names

    def apply(self, operation: str, *inputs: str | Tensor, **attributes: Any) -> str:
        return self.add(operation, *inputs, **attributes)[0]

    def _name(self, value: str | Tensor) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(value.detach().contiguous().numpy(), name))
        return name

    def norm(self, x: str, layer: nn.LayerNorm) -> str:
        return self.apply("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def linear(self, x: str, weight: Tensor, bias: Tensor, *, exact: bool) -> str:
        if exact:
            return self.apply("Add", self.apply("MatMul", x, weight.T), bias)
        scale = weight.abs().amax(1).clamp_min(1e-12) / _WEIGHT_LEVELS  # one for each output channel
        rounded = (weight.T / scale).round().to(torch.int8)
        return self.apply("DynamicQuantizeMatMul", x, rounded, scale, "", bias, domain=_FUSED)

    def mlp(self, x: str, block: Block, neurons: Tensor, bias: Tensor, *, exact: bool) -> str:
        hidden = self.linear(x, block.expand.weight[neurons], block.expand.bias[neurons], exact=exact)
        hidden = self.apply("Gelu", hidden, domain=_FUSED)
        return self.linear(hidden, block.contract.weight[:, neurons], bias, exact=exact)

    def block(self, x: str, block: Block, spiking: Tensor, *, exact: bool) -> str:
        qkv = self.linear(self.norm(x, block.attention_norm), block.qkv.weight, block.qkv.bias, exact=exact)
        roles = self.add("Split", qkv, outputs=3, axis=-1)
        attended = self.apply("MultiHeadAttention", *roles, num_heads=block.heads, domain=_FUSED)
        x = self.apply("Add", x, self.linear(attended, block.mix.weight, block.mix.bias, exact=exact))

        normed, bias = self.norm(x, block.mlp_norm), block.contract.bias
        calm = ~torch.isin(torch.arange(block.expand.out_features), spiking)
        x = self.apply("Add", x, self.mlp(normed, block, calm, bias, exact=exact))
        if len(spiking):
            x = self.apply("Add", x, self.mlp(normed, block, spiking, torch.zeros_like(bias), exact=True))
        return x


def int8_graph(backbone: Dinov2, spiking: Sequence[Tensor]) -> bytes:
    """From `Dinov2.patchify`'s output to `Dinov2.summarise`'s input."""
    graph = _Graph()
    x = graph.linear(INPUT, backbone.project.weight, backbone.project.bias, exact=True)
    x = graph.apply("Add", x, backbone.positions)
    x = graph.apply("Concat", backbone.class_token, x, axis=1)
    outputs = []
    for number, block in enumerate(backbone.blocks, start=1):
        assert isinstance(block, Block)
        # The first block stays in float32: in int8 it moves a line drawing's features thirty times as far.
        x = graph.block(x, block, spiking[number - 1], exact=number == 1)
        if number in backbone.taps:
            outputs.append(graph.norm(x, backbone.norm))
    outputs.append(graph.norm(x, backbone.norm))

    shape = [1, backbone.side**2, backbone.project.in_features]
    proto = helper.make_graph(
        graph.nodes,
        "dinov2",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        graph.constants,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
    return bytes(helper.make_model(proto, opset_imports=opsets, ir_version=9).SerializeToString())
