"""A vision transformer whose blocks are written as `encoder/graph.py` writes them for serving, with 8-bit weights."""

from functools import partial

import torch
from onnx import TensorProto
from torch import Tensor, nn

from fewsight.backbones import Backbone
from fewsight.backbones.vit import Block, VisionTransformer
from fewsight.encoder.graph import Graph, rounded
from fewsight.encoder.outliers import calibrate
from fewsight.portable.graph import PortableGraph, Written


class TowerGraph(PortableGraph):
    """An episode's support was embedded in some precision, and its queries must be embedded alike.

    With `is_int8`, the products are the tuned CPU path's, which ONNX Runtime fuses into the same kernels. Otherwise
    they are in floating point, and only the weights are rounded.
    """

    def __init__(self, *, is_int8: bool) -> None:
        super().__init__()
        self._is_int8 = is_int8

    def adopt(self, backbone: Backbone, size: int) -> Backbone:
        """Change the backbone, so that it can only be traced."""
        if not isinstance(backbone, VisionTransformer):
            return backbone
        outliers, embed, blocks = calibrate(backbone, size).outliers, backbone.patch_embed, nn.ModuleList()
        for index, block in enumerate(backbone.blocks):
            assert isinstance(block, Block)
            write = partial(self.block, block=block, outliers=outliers[index], exact=index == 0)
            blocks.append(Written(self, write, backbone.channels))
        write = partial(self.linear, weight=embed.weight, bias=embed.bias, exact=True)
        backbone.add_module("patch_embed", Written(self, write, backbone.channels))
        backbone.blocks = blocks
        return backbone

    def block(self, x: str, block: Block, outliers: Tensor, *, exact: bool) -> str:
        return Graph.block(self, x, block, outliers, exact=exact)

    def linear(self, x: str, weight: Tensor, bias: Tensor, *, exact: bool) -> str:
        if exact:
            return Graph.linear(self, x, weight, bias, exact=True)
        if not self._is_int8:
            levels, scale = rounded(weight, torch.iinfo(torch.int8).max)
            restored = self.apply("DequantizeLinear", levels, scale, axis=1)
            return self.apply("Add", self.apply("MatMul", x, restored), bias)
        levels, scale = rounded(weight)
        x, step, zero = self.add("DynamicQuantizeLinear", x, outputs=3)
        product = self.apply("MatMulInteger", x, levels, zero, torch.zeros((), dtype=torch.int8))
        product = self.apply(
            "Mul", self.apply("Cast", product, to=TensorProto.FLOAT), self.apply("Mul", step, scale)
        )
        return self.apply("Add", product, bias)
