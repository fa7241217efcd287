"""A transformer as ONNX graphs for one image of any shape, or for one text.

Writing the graph takes a fraction of a second, so there is nothing to cache.
"""

from collections.abc import Sequence
from itertools import count, pairwise
from typing import Any, ClassVar

import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from fewsight.backbones.text import TextTransformer
from fewsight.backbones.vit import Block, Mlp, VisionTransformer

_FUSED = "com.microsoft"
_WEIGHT_LEVELS = 63
"""Seven bits: with eight, sums saturate on processors without VNNI, and replicas would disagree."""


def rounded(weight: Tensor, levels: int = _WEIGHT_LEVELS) -> tuple[Tensor, Tensor]:
    """Give a layer's weights as int8 [input, output], and each output's scale."""
    scale = weight.abs().amax(1).clamp_min(1e-12) / levels
    return (weight.T / scale).round().to(torch.int8), scale


class Graph:
    """With int8 matrix products, which are ONNX Runtime's own operators, and fused attention."""

    opsets: ClassVar = {"": 23, _FUSED: 1}

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = count()

    def add(self, operation: str, *inputs: str | Tensor, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [f"{operation}_{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(operation, list(map(self._name, inputs)), names, **attributes))
        return names

    def apply(self, operation: str, *inputs: str | Tensor, **attributes: Any) -> str:
        return self.add(operation, *inputs, **attributes)[0]

    def _name(self, value: str | Tensor) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        value = value.detach().contiguous()
        if value.dtype == torch.bfloat16:  # which NumPy lacks
            data = value.view(torch.int16).numpy().tobytes()
            self.constants.append(helper.make_tensor(name, TensorProto.BFLOAT16, value.shape, data, raw=True))
        else:
            self.constants.append(numpy_helper.from_array(value.numpy(), name))
        return name

    def norm(self, x: str, layer: nn.LayerNorm) -> str:
        return self.apply("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)

    def linear(self, x: str, weight: Tensor, bias: Tensor, *, exact: bool) -> str:
        if exact:  # as one Gemm, which the runtime fuses by itself only if the number of tokens is fixed
            rows = self.apply("Reshape", x, torch.tensor([-1, weight.shape[1]]))
            return self.apply(
                "Reshape", self.apply("Gemm", rows, weight.T, bias), torch.tensor([1, -1, len(weight)])
            )
        return self.apply("DynamicQuantizeMatMul", x, *rounded(weight), "", bias, domain=_FUSED)

    def gelu(self, x: str, approximate: str) -> str:
        return self.apply("FastGelu" if approximate == "tanh" else "Gelu", x, domain=_FUSED)

    def attention(self, qkv: str, block: Block) -> str:
        """Not the runtime's own `MultiHeadAttention`, which rounds otherwise than an exported model can."""
        roles = self.add("Split", qkv, outputs=3, axis=2, num_outputs=3)
        return self.apply("Attention", *roles, q_num_heads=block.heads, kv_num_heads=block.heads)

    def mlp(self, x: str, mlp: Mlp, neurons: Tensor, bias: Tensor, *, exact: bool) -> str:
        hidden = self.linear(x, mlp.fc1.weight[neurons], mlp.fc1.bias[neurons], exact=exact)
        return self.linear(self.gelu(hidden, mlp.approximate), mlp.fc2.weight[:, neurons], bias, exact=exact)

    def block(self, x: str, block: Block, outliers: Tensor, *, exact: bool) -> str:
        qkv = self.linear(self.norm(x, block.norm1), block.qkv.weight, block.qkv.bias, exact=exact)
        attended = self.attention(qkv, block)
        x = self.apply("Add", x, self.linear(attended, block.proj.weight, block.proj.bias, exact=exact))

        normed, bias = self.norm(x, block.norm2), block.mlp.fc2.bias
        ordinary = ~torch.isin(torch.arange(block.mlp.fc1.out_features), outliers)
        x = self.apply("Add", x, self.mlp(normed, block.mlp, ordinary, bias, exact=exact))
        if len(outliers):
            x = self.apply(
                "Add", x, self.mlp(normed, block.mlp, outliers, torch.zeros_like(bias), exact=True)
            )
        return x

    def blocks(self, x: str, blocks: nn.ModuleList, outliers: Sequence[Tensor], indices: range) -> str:
        for index in indices:
            block = blocks[index]
            assert isinstance(block, Block)
            # The first block stays in float32: in int8 it moves a line drawing's features thirty times as far.
            x = self.block(x, block, outliers[index], exact=index == 0)
        return x

    def serialise(self, input_widths: dict[str, int], outputs: list[str]) -> bytes:
        proto = helper.make_graph(
            self.nodes,
            "vit",
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "tokens", width])
                for name, width in input_widths.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid(*opset) for opset in self.opsets.items()]
        return bytes(helper.make_model(proto, opset_imports=opsets, ir_version=9).SerializeToString())


class StandardGraph(Graph):
    """With standard operators and bfloat16 weights, for a runtime that does its own fusing and rounding."""

    opsets: ClassVar = {"": 20}

    def linear(self, x: str, weight: Tensor, bias: Tensor, *, exact: bool) -> str:
        widened = self.apply("Cast", weight.bfloat16(), to=TensorProto.FLOAT)
        return self.apply("Add", self.apply("MatMul", x, self.apply("Transpose", widened, perm=[1, 0])), bias)

    def gelu(self, x: str, approximate: str) -> str:
        return self.apply("Gelu", x, approximate=approximate)

    def attention(self, qkv: str, block: Block) -> str:
        width = block.proj.in_features // block.heads
        heads = (
            self.apply("Reshape", role, torch.tensor([0, 0, block.heads, width]))
            for role in self.add("Split", qkv, outputs=3, axis=2, num_outputs=3)
        )
        query, key, value = (self.apply("Transpose", role, perm=[0, 2, 1, 3]) for role in heads)
        scores = self.apply("MatMul", query, self.apply("Transpose", key, perm=[0, 1, 3, 2]))
        weights = self.apply("Softmax", self.apply("Mul", scores, torch.tensor(width**-0.5)), axis=3)
        attended = self.apply("Transpose", self.apply("MatMul", weights, value), perm=[0, 2, 1, 3])
        return self.apply("Reshape", attended, torch.tensor([0, 0, block.proj.in_features]))

    def block(self, x: str, block: Block, outliers: Tensor, *, exact: bool) -> str:
        """Floating point shares no scale between neurons, so the outliers stay with the rest."""
        return super().block(x, block, outliers[:0], exact=exact)


def image_graphs(
    backbone: VisionTransformer, outliers: Sequence[Tensor], kind: type[Graph] = Graph
) -> tuple[bytes, bytes]:
    """`VisionTransformer.layers` in two halves, so that the second can be skipped.

    The first takes `patches` and `positions`, and gives the tapped layers and then `stream`, which the second takes.
    """
    first, second, outputs = kind(), kind(), []
    x = first.linear("patches", backbone.patch_embed.weight, backbone.patch_embed.bias, exact=True)
    x = first.apply("Add", x, "positions")
    if backbone.cls_token.numel():
        x = first.apply("Concat", backbone.cls_token, x, axis=1)
    for start, stop in pairwise((0, *backbone.taps)):
        x = first.blocks(x, backbone.blocks, outliers, range(start, stop))
        outputs.append(first.norm(x, backbone.norm))
    final = second.blocks("stream", backbone.blocks, outliers, range(backbone.taps[-1], len(backbone.blocks)))
    return (
        first.serialise(
            {"patches": backbone.patch_embed.in_features, "positions": backbone.channels}, [*outputs, x]
        ),
        second.serialise({"stream": backbone.channels}, [second.norm(final, backbone.norm)]),
    )


def text_graph(tower: TextTransformer, outliers: Sequence[Tensor], kind: type[Graph] = Graph) -> bytes:
    """`TextTransformer.transform`, of `stream`."""
    graph = kind()
    final = graph.blocks("stream", tower.blocks, outliers, range(len(tower.blocks)))
    return graph.serialise({"stream": tower.channels}, [final])
