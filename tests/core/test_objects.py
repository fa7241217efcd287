"""Finding, naming and counting objects, with the real model."""

import io
import zipfile

import pytest
import torch
from PIL import Image

from fewsight import Classifier, FewsightError, Frame, ImageError
from fewsight.datasets.listing import LayoutError
from fewsight.measure.precision import matches
from fewsight.tasks.objects.boxes import as_tensor
from fewsight.tasks.objects.training import MarkedTokens, train_finder
from tests.drawing import encode
from tests.frames import counts, frame
from tests.rounding import close
from tests.service.helpers import write_checkpoint

FRAMES = [frame(seed, (0.2, 0.15, 0.2, 0.15)) for seed in range(6)]
EMPTY = frame("empty", ())
MISFILED = FRAMES[0].objects[0] | {"label": "nut" if FRAMES[0].objects[0]["label"] != "nut" else "gear"}


@pytest.fixture(scope="module")
def classifier():
    """One of its boxes has a wrong label, and one object has no box."""
    support = [
        FRAMES[0]._replace(objects=[MISFILED, *FRAMES[0].objects[1:]]),
        FRAMES[1]._replace(objects=FRAMES[1].objects[1:]),
        *FRAMES[2:],
        EMPTY,
    ]
    holdout = [frame("a"), frame("b"), FRAMES[2]]
    return Classifier.from_frames(support, holdout=holdout, metadata={"nut": {"bin": 4}}, device="cpu")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return {"checkpoint": write_checkpoint(tmp_path_factory.mktemp("tiny") / "tiny.safetensors")}


def test_it_finds_names_and_counts(classifier):
    data, marked = frame("a")
    answer = classifier.classify(data, unknown_below=0, regions=True)
    places = matches([each.box for each in answer.objects], [each["box"] for each in marked])
    assert sorted(places) == [0, 1, 2]
    assert [each.decision for each in answer.objects] == [marked[at]["label"] for at in places]
    assert (classifier.task, answer.counts) == ("objects", counts(marked))
    assert (answer.label, answer.confidence) == (answer.objects[0].label, answer.objects[0].confidence)
    assert [each.score for each in answer.objects] == sorted(
        (each.score for each in answer.regions), reverse=True
    )
    assert all((each.metadata == {"bin": 4}) == (each.label == "nut") for each in answer.objects)


def test_an_empty_frame_has_no_label_and_an_unreadable_one_its_error(classifier):
    empty, error = classifier.classify_many([frame("bare", ()).image, b"junk"])
    assert (empty.objects, empty.label, empty.decision, empty.counts) == ([], None, None, counts([]))
    assert isinstance(error, ImageError)


def test_a_frame_with_more_objects_than_the_limit_is_refused_and_not_cut_short(classifier):
    with pytest.raises(ImageError, match="has 3 objects; the limit is 2"):
        classifier.classify(frame("a").image, max_objects=2)


def test_the_support_has_each_object_and_the_misfiled_box_is_suspect(classifier):
    assert len(classifier.support) == sum(len(each.objects) for each in FRAMES) - 1
    assert [(each.name, list(each.box)) for each in classifier.support if each.suspect] == [
        ("frame[0]", MISFILED["box"])
    ]
    assert classifier.regions(3).regions[0].box == classifier.support[3].box
    assert {"size", "proportions"} <= classifier.views.keys()


def test_a_box_on_a_query_gives_boxes_in_the_whole_image(classifier):
    data, marked = frame("a")
    canvas = Image.new("RGB", (1280, 480))
    canvas.paste(Image.open(io.BytesIO(data)), (640, 0))
    rows = classifier.records([encode(canvas)], box=(0.5, 0, 1, 1))
    moved = [(0.5 + x0 / 2, y0, 0.5 + x1 / 2, y1) for x0, y0, x1, y1 in (each["box"] for each in marked)]
    assert sorted(matches([row["box"] for row in rows], moved)) == [0, 1, 2]


def test_a_holdout_of_frames_is_measured_without_its_leaks(classifier):
    scores = classifier.evaluate(unknown_below=0)
    assert (scores.images, scores.objects, [leak.repeats for leak in scores.leaks]) == (2, 6, ["frame[2]"])
    assert (scores.ap50, scores.mean_ap50, scores.counting_error, scores.mistakes) == (1, 1, 0, [])
    (warning,) = classifier.promise_warnings(max_error=0.05, unknown_below=0)
    assert "has 6 answers" in warning.message
    assert classifier.classify(frame("a").image, max_error=0.05).counts == counts([])


def test_the_finder_is_the_same_each_time_and_exports():
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(-127, 127, (2, 4, 5, 2, 8), generator=generator, dtype=torch.int8)
    cells = torch.randint(256, (3, 16, 20), generator=generator, dtype=torch.uint8)
    first, second = (
        train_finder([MarkedTokens(tokens, cells, as_tensor([(0.2, 0.2, 0.7, 0.8)]))]) for _ in range(2)
    )
    assert first.to_bytes() == second.to_bytes()
    exported = torch.export.export(first, (tokens[0], cells)).module()
    torch.testing.assert_close(exported(tokens[1], cells), first(tokens[1], cells))


def test_exports_keep_the_frames(tiny, tmp_path):
    made = Classifier.from_frames([FRAMES[0], EMPTY], holdout=[frame("a")], crop=(0, 0, 1, 0.9), **tiny)
    made.save(tmp_path / "own.zip")
    loaded = Classifier.load(tmp_path / "own.zip", **tiny)
    assert [(e.label, e.box) for e in loaded.support] == [(e.label, e.box) for e in made.support]
    query = frame("b").image
    assert loaded.classify(query, min_score=0) == close(made.classify(query, min_score=0))
    with pytest.raises(LayoutError, match="upload all of the episode's images again"):
        Classifier.load(tmp_path / "own.zip", crop=(0, 0, 0.5, 0.5), **tiny)

    made.save(tmp_path / "coco.zip", format="coco")
    assert "valid/_annotations.coco.json" in zipfile.ZipFile(tmp_path / "coco.zip").namelist()
    heights = [e.box[3] for e in Classifier.load(tmp_path / "coco.zip", **tiny).support]
    assert heights == close([min(1, e.box[3] / 0.9) for e in made.support])


def test_boxes_without_normal_are_objects_and_other_images_are_close_ups(tiny):
    images = {"nut": [FRAMES[0].image], "gear": [FRAMES[1].image]}
    made = Classifier.from_images(images, boxes={"nut[0]": [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]}, **tiny)
    assert [each.box for each in made.support] == [(0, 0, 0.5, 0.5), (0.5, 0.5, 1, 1), None]
    assert (made.task, made.warnings[-1].code) == ("objects", "images_without_boxes")


@pytest.mark.parametrize(
    ("objects", "options", "cause"),
    [
        ([{"label": "nut", "box": [0, 0, 40, 40]}], {}, r"frame\[0\]: The box"),
        ([{"label": "nut"}], {}, "each object must be"),
        ([{"label": "nut", "box": [0, 0, 1, 1]}] * 301, {}, "the limit for a frame is 300"),
        ([{"label": "nut", "box": [0, 0, 1, 1]}], {"normal": "nut"}, "don't go with `normal`"),
        ([{"label": "nut", "box": [0, 0, 0.1, 0.1]}], {"crop": (0.5, 0.5, 1, 1)}, "no object lies within"),
        ([], {}, "at least one class"),
    ],
)
def test_a_fault_is_named(objects, options, cause, tiny):
    with pytest.raises(FewsightError, match=cause):
        Classifier.from_frames([Frame(EMPTY.image, objects)], **options, **tiny)
