"""An inspection and an episode of objects as ONNX files.

Their patches' positions are interpolated inside the graph, so their numbers are the service's only as closely as
those of another processor are.
"""

import io

import numpy as np
import pytest
from PIL import Image

from fewsight import Classifier
from fewsight_client import Client, Example, Offline
from fewsight_service.batch.rows import rows
from fewsight_service.example.plates import plate
from tests.drawing import encode
from tests.frames import counts, frame
from tests.portable.runtimes import RUNTIMES
from tests.servers import Service

CROP = (0.5, 0, 1, 1)


def pixels(image):
    return np.asarray(image.convert("RGB"))


def plates(kind, seeds):
    return [plate(kind, seed)[0] for seed in seeds]


@pytest.fixture(scope="module")
def inspection(tmp_path_factory):
    support = {
        "good": plates("good", range(5)),
        "scratch": plates("scratch", range(2)),
        "pit": plates("pit", range(2)),
    }
    classifier = Classifier.from_images(
        support, normal="good", detail="high", checkpoint="fast", device="cpu"
    )
    classifier.method = "ipn"
    classifier.save(path := tmp_path_factory.mktemp("inspection") / "model.onnx")
    good, pit, stain = (plate(kind, 10)[0] for kind in ("good", "pit", "stain"))
    queries = [
        good,
        pit.resize((2 * pit.width, 2 * pit.height)),
        stain.crop((0, 0, stain.height // 2, stain.height)),
    ]
    return path, queries, list(classifier.classify_many(queries, regions=True))


def assert_inspected_alike(anomaly, heatmap, served):
    assert anomaly == pytest.approx(served.anomaly, rel=0.05)
    assert np.shape(heatmap) == np.shape(served.heatmap)
    assert np.abs(np.subtract(heatmap, served.heatmap)).mean() < 0.02


def test_an_inspection_answers_as_the_library_does(inspection):
    path, queries, served = inspection
    for ours, theirs in zip(Offline(path, threads=1).classify_many(queries), served, strict=True):
        assert (ours.decision, ours.confidence) == (
            theirs.decision,
            pytest.approx(theirs.confidence, abs=0.1),
        )
        assert_inspected_alike(ours.anomaly, ours.heatmap, theirs)
    assert [each.decision for each in served] == ["good", "pit", None]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_runtime_inspects(runtime, inspection):
    path, queries, served = inspection
    (outputs,) = runtime(path, [pixels(queries[1])])
    assert int(outputs["decision"]) == 1
    assert_inspected_alike(outputs["anomaly"], outputs["heatmap"], served[1])


def beside_another(seed, sizes=(0.2, 0.15, 0.2, 0.15)):
    """Give a frame as the right half of an image, with its objects."""
    data, objects = frame(seed, sizes)
    canvas = Image.new("RGB", (1280, 480))
    for left, half in ((0, frame("other").image), (640, data)):
        canvas.paste(Image.open(io.BytesIO(half)), (left, 0))
    moved = [(each["label"], *each["box"]) for each in objects]
    return canvas, [
        {"label": label, "box": [0.5 + x0 / 2, y0, 0.5 + x1 / 2, y1]} for label, x0, y0, x1, y1 in moved
    ]


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """It has a crop, and a promise that its holdout's eight objects support."""
    folder = tmp_path_factory.mktemp("objects")
    with Service(folder, checkpoint="fast") as service, Client(service.url) as client:
        episode = client.create(
            [Example(image, objects=marks) for image, marks in map(beside_another, range(4))],
            crop=CROP,
            unknown_below=0,
        )
        episode.add([Example(image, objects=marks) for image, marks in map(beside_another, "ab")], "holdout")
        episode.export(path := folder / "model.onnx", max_error=0.4)
        queries = [beside_another("a")[0], beside_another("bare", ())[0]]
        return path, queries, list(episode.classify_many(map(encode, queries), effort="full"))


def test_objects_are_found_and_named_as_by_the_service(objects):
    path, queries, served = objects
    ours, empty = Offline(path, threads=1).classify_many(queries)
    assert ours.counts == served[0].counts == counts(beside_another("a")[1])
    assert (ours.label, ours.accepted) == (ours.objects[0].label, True)
    for mine, theirs in zip(
        *(sorted(each.objects, key=lambda one: one.box) for each in (ours, served[0])), strict=True
    ):
        assert mine.label == theirs.label
        assert mine.box == pytest.approx(theirs.box, abs=0.01)
        assert (mine.score, mine.confidence) == pytest.approx((theirs.score, theirs.confidence), abs=0.1)
    assert (empty.objects, empty.label, empty.decision, empty.counts) == ([], None, None, counts([]))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_runtime_finds_objects_or_none(runtime, objects):
    path, queries, served = objects
    full, empty = runtime(path, map(pixels, queries))
    assert np.array(sorted(full["boxes"].tolist())) == pytest.approx(
        np.array(sorted(each.box for each in served[0].objects)), abs=0.01
    )
    assert full["probabilities"].shape == (len(full["boxes"]), 4)
    assert {len(column) for column in empty.values()} == {0}


def test_a_batchs_row_has_the_anomaly_or_the_objects(inspection, objects, tmp_path):
    def row_of(path, queries, served):
        queries[0].save(file := tmp_path / "query.png")
        return rows(Offline(path, threads=1), [str(file)]).to_pylist()[0], served[0]

    row, served = row_of(*inspection)
    assert (row["anomaly"], row["objects"]) == (pytest.approx(served.anomaly, rel=0.05), None)
    row, served = row_of(*objects)
    assert sorted((each["label"], each["box"]) for each in row["objects"]) == [
        (each.label, pytest.approx(each.box, abs=0.01))
        for each in sorted(served.objects, key=lambda each: (each.label, each.box))
    ]
