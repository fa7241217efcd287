"""The graph that finds a frame's objects, and then names each one's crop."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import quantise
from fewsight.images.parts import CROP_SIDE, PADDING
from fewsight.nn import Heads
from fewsight.portable import framing
from fewsight.portable.contents import Fit
from fewsight.portable.deciding import Answers, Named, name
from fewsight.portable.embedding import Encoders
from fewsight.portable.graph import PortableGraph, Value
from fewsight.portable.resampling import box_filter, resized
from fewsight.tasks.objects.finder import CELLS
from fewsight.tasks.objects.task import PATCHES, FittedObjects


def build(
    graph: PortableGraph, heads: Heads, fit: Fit, encoders: Encoders, image: Value, *levels: Value
) -> Answers:
    task = fit.state.task
    assert isinstance(task, FittedObjects)
    frame = framing.no_sharper(graph, image, task.pixels)
    (grid,) = graph.call(lambda frame: [framing.grid(framing.size_of(frame), PATCHES)], frame)

    def find(frame: Tensor, grid: Tensor) -> list[Tensor]:
        pixels = framing.framed(frame, grid, encoders.first, encoders.size)
        tokens = quantise(encoders.first.tokens(pixels[None], whole=False)[0][0])
        cells = resized(frame, CELLS * tokens.shape[0], CELLS * tokens.shape[1], box_filter)
        boxes, scores = task.boxes(tokens, cells.permute(2, 0, 1))
        return [boxes, scores, scores >= fit.options.min_score]

    def place(frame: Tensor, box: Tensor) -> list[Tensor]:
        start, end = framing.in_pixels(box, framing.size_of(frame))
        sides = (end - start).to(torch.float64)
        return [start, end, (sides * CROP_SIDE / sides.max()).round().clamp_min(1)]

    def embed(part: Tensor, like: Tensor, box: Tensor, stretch: Tensor | None = None) -> list[Tensor]:
        """Of `fewsight.images.parts.object_crop`."""
        down, across = (CROP_SIDE - side for side in like.shape)
        margins = (0, 0, across // 2, across - across // 2, down // 2, down - down // 2)
        square = F.pad(resized(part, like.shape[0], like.shape[1]), margins, value=PADDING[0])
        embeddings, patches = encoders.of_square(square, stretch)
        return [torch.cat([embeddings, task.own_views(box[None])], 1), patches]

    def name_one(box: Value) -> list[Value]:
        start, end, size = graph.call(place, frame, box)
        part, like = framing.part(graph, frame, start, end), framing.blank(graph, size)
        embeddings, patches = graph.call(embed, part, like, box, *levels)
        return list(name(graph, heads, fit, embeddings, patches))

    *found, is_kept = graph.call(find, frame, framing.blank(graph, grid))
    rows = graph.apply("Reshape", graph.apply("NonZero", is_kept.name), torch.tensor([-1]))
    boxes, scores = (
        Value(graph.apply("Gather", each.name, rows), each.example[:3], free=(0,)) for each in found
    )
    return Answers(Named(*graph.for_each(boxes, name_one)), {"boxes": boxes, "score": scores})
