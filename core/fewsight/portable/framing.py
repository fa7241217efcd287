"""From the graph's input to the part of it that an encoder sees."""

import torch
from torch import Tensor

from fewsight.portable.graph import PortableGraph, Value


def cut(graph: PortableGraph, image: Value, box: Value) -> Value:
    """`fewsight.images.parts.in_pixels`, and the crop to it."""

    def corners(image: Tensor, box: Tensor) -> list[Tensor]:
        size = size_of(image)
        start = (box[:2] * size).round().minimum(size - 1)
        return [start.long(), (box[2:] * size).round().maximum(start + 1).long()]

    start, end = graph.call(corners, image, box)
    return image._replace(name=graph.apply("Slice", image.name, start.name, end.name, torch.tensor([1, 0])))


def size_of(image: Tensor) -> Tensor:  # [2]: its width and height
    return torch.stack([torch.scalar_tensor(image.shape[axis]) for axis in (1, 0)])
