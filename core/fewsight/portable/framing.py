"""The sizes that depend on an image's own, as tensors of a width and a height. Tests hold each to the decoder's."""

import torch
from onnx import TensorProto
from torch import Tensor

from fewsight.backbones import Backbone
from fewsight.backbones.vit import VisionTransformer
from fewsight.images.pictures import LONGEST_SIDE
from fewsight.portable.graph import PortableGraph, Value
from fewsight.portable.resampling import resized


def size_of(image: Tensor) -> Tensor:
    return torch.stack([torch.scalar_tensor(image.shape[axis], dtype=torch.float64) for axis in (1, 0)])


def in_pixels(box: Tensor, size: Tensor) -> list[Tensor]:
    """`fewsight.images.parts.in_pixels`: its two corners."""
    start = (box[:2] * size).round().minimum(size - 1)
    return [start.long(), (box[2:] * size).round().maximum(start + 1).long()]


def reduced(size: Tensor, pixels: int) -> Tensor:
    """`fewsight.images.pictures.reduced`."""
    return (
        (size * (size.new_tensor(pixels) / (size[0] * size[1])).sqrt().clamp_max(1))
        .floor()
        .clamp(1, LONGEST_SIDE)
    )


def grid(size: Tensor, patches: int) -> Tensor:
    """`VisionTransformer.frame`, in patches."""
    short = (patches * size.min() / size.max()).sqrt().round().clamp_min(1)
    sides = torch.stack([(size.new_tensor(patches) / short).round().maximum(short), short])
    return torch.where(size[0] >= size[1], sides, sides.flip(0))


def cells(size: Tensor, patches: int) -> Tensor:
    """The size of `fewsight.encoder.scanning.colours`."""
    rows = (patches * size[1] / size[0]).sqrt().round().clamp_min(1)
    return 4 * torch.stack([(size.new_tensor(patches) / rows).round().clamp_min(1), rows.clamp_max(patches)])


def part(graph: PortableGraph, image: Value, start: Value, end: Value) -> Value:
    return image._replace(name=graph.apply("Slice", image.name, start.name, end.name, torch.tensor([1, 0])))


def blank(graph: PortableGraph, size: Value) -> Value:
    """Give an empty [row, column] of that size, since a traced call can take a length only from a shape."""
    shape = graph.apply("Cast", graph.apply("Gather", size.name, torch.tensor([1, 0])), to=TensorProto.INT64)
    return Value(graph.apply("ConstantOfShape", shape), torch.zeros(15, 22), free=(0, 1))


def no_sharper(graph: PortableGraph, image: Value, pixels: int) -> Value:
    """Reduce an image to so many pixels, if it has more."""

    def sizes(image: Tensor) -> list[Tensor]:
        wanted = reduced(size_of(image), pixels)
        return [wanted, (size_of(image) - wanted).sum() > 0]

    def shrunk(image: Tensor, like: Tensor) -> list[Tensor]:
        return [resized(image, like.shape[0], like.shape[1]).to(torch.uint8)]

    size, is_larger = graph.call(sizes, image)
    (name,) = graph.either(is_larger, lambda: graph.call(shrunk, image, blank(graph, size)), lambda: [image])
    return image._replace(name=name)


def framed(image: Tensor, like: Tensor, backbone: Backbone, square: int) -> Tensor:
    """Resize an image to the `grid` that `like` has, if the backbone takes any shape."""
    if not isinstance(backbone, VisionTransformer):
        return resized(image, square, square)
    return resized(image, like.shape[0] * backbone.patch_size, like.shape[1] * backbone.patch_size)
