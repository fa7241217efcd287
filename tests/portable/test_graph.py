"""The steps that an exported graph takes in its own way, or at sizes other than the traced ones."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewsight import images
from fewsight.backbones.vit import VisionTransformer
from fewsight.encoder.scanning import colours
from fewsight.encoder.sessions import onnx_runtime
from fewsight.images import parts, pictures
from fewsight.nn.dn4 import AddedLocalStage
from fewsight.portable import framing
from fewsight.portable.graph import PortableGraph, Value
from fewsight.portable.resampling import resized

SIDES = st.integers(1, 6000)


@given(*[st.integers(1, 300)] * 4)
def test_resizing_is_the_decoders(rows, columns, new_rows, new_columns):
    pixels = np.random.default_rng(0).integers(0, 256, (rows, columns, 3), np.uint8)
    expected = images.resized(Image.fromarray(pixels), (new_columns, new_rows))
    assert np.array_equal(resized(torch.from_numpy(pixels), new_rows, new_columns), expected)


@given(st.tuples(SIDES, SIDES), st.sampled_from([256, 784, 1024]))
def test_sizes_are_the_services(size, patches):
    tensor, box = torch.tensor(size, dtype=torch.float64), (0.125, 0.25, 0.5, 1.0)
    assert tuple(framing.reduced(tensor, 200 * patches).tolist()) == pictures.reduced(size, 200 * patches)
    frame = VisionTransformer.frame(SimpleNamespace(patch_size=1), size, patches)
    assert tuple(framing.grid(tensor, patches).tolist()) == frame
    cells = colours(Image.new("RGB", [1 + side // 20 for side in size])).cells
    assert framing.cells(1 + tensor // 20, 256).tolist() == [cells.shape[2], cells.shape[1]]
    corners = torch.cat(framing.in_pixels(torch.tensor(box), tensor))
    assert tuple(corners.tolist()) == parts.in_pixels(box, size)


def test_the_local_stage_takes_classes_of_any_size():
    stage, graph, one = AddedLocalStage(), PortableGraph(), torch.ones(())
    query, *sides = torch.randn(3, 10, 16, 8, generator=torch.Generator().manual_seed(0))
    inputs = [
        graph.input(Value(name, query[:count], free=(0,))) for name, count in (("first", 5), ("second", 2))
    ]
    (odds,) = graph.call(lambda *sides: [stage(query[0], *sides, one, one)], *inputs)
    run = onnx_runtime(graph.model({"odds": odds}).SerializeToString(), 1)
    for counts in itertools.product((1, 2, 3, 7, 10), repeat=2):
        first, second = (side[:count] for side, count in zip(sides, counts, strict=True))
        expected = float(stage(query[0], first, second, one, one))
        assert run({"first": first.numpy(), "second": second.numpy()})[0] == pytest.approx(expected, abs=1e-5)
