"""The graph of an inspection, which looks at an image in its own proportions, as `encoder/scanning.py` does."""

import math

import torch
from torch import Tensor

from fewsight.encoder.features import quantise
from fewsight.nn import Heads
from fewsight.portable import framing
from fewsight.portable.contents import Fit
from fewsight.portable.deciding import Answers, name
from fewsight.portable.embedding import Encoders
from fewsight.portable.graph import PortableGraph, Value
from fewsight.portable.resampling import box_filter, resized
from fewsight.results import PATCHES
from fewsight.tasks.inspect.inspector import Inspector


def build(
    graph: PortableGraph, heads: Heads, fit: Fit, encoders: Encoders, image: Value, *levels: Value
) -> Answers:
    task = fit.state.task
    assert isinstance(task, Inspector)
    image, scales = (
        framing.no_sharper(graph, image, task.pixels),
        sorted({PATCHES["standard"], PATCHES[task.detail]}),
    )

    def sizes(image: Tensor) -> list[Tensor]:
        size = framing.size_of(image)
        return [
            framing.cells(size, PATCHES["standard"]),
            *(framing.grid(size, patches) for patches in scales),
        ]

    def look(image: Tensor, like_cells: Tensor, like_grid: Tensor, *rest: Tensor) -> list[Tensor]:
        stretch = rest[-1] if levels else None
        pixels = framing.framed(image, like_grid, encoders.first, encoders.size)
        coarse, activations = encoders.first.tokens(pixels[None], whole=True)
        assert activations
        fine = [
            encoders.first.tokens(
                framing.framed(image, like, encoders.first, encoders.size)[None], whole=False
            )[0]
            for like in rest[: len(scales) - 1]
        ]
        cells = resized(image, like_cells.shape[0], like_cells.shape[1], box_filter).permute(2, 0, 1)
        black_and_white = torch.full([2], math.nan) if stretch is None else stretch[:2]
        scores = task.score(cells, black_and_white, *map(quantise, [coarse, *fine]))
        return [
            *encoders.features(pixels, activations, stretch),
            task.anomaly(scores),
            task.heat(scores),
            *scores,
        ]

    likes = [framing.blank(graph, size) for size in graph.call(sizes, image)]
    embeddings, patches, anomaly, heatmap, *scores = graph.call(look, image, *likes, *levels)
    return Answers(
        name(graph, heads, fit, embeddings, patches, scores), {"anomaly": anomaly, "heatmap": heatmap}
    )
