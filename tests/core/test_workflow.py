"""The library's way from unlabelled images to a measured classifier, on the real model."""

from pathlib import Path

import pytest

import fewsight
from fewsight import Classifier
from fewsight.errors import FewsightError
from tests.drawing import draw, encode, halfway, png
from tests.rounding import close, same

SHAPES = ("circle", "cross", "stripes")
SUPPORT = {shape: [png(shape, seed) for seed in range(4)] for shape in SHAPES}


@pytest.fixture(scope="module")
def classifier():
    holdout = {shape: [png(shape, seed) for seed in range(10, 17)] for shape in SHAPES}
    holdout["circle"] += [png("circle", 0), encode(draw("circle", 1), "JPEG", quality=85), png("cross", 30)]
    pool = [png("circle", seed) for seed in range(40, 46)] + [png("grid", seed) for seed in range(3)]
    rejects = [png("ring", seed) for seed in range(3)]
    return Classifier.from_images(SUPPORT, holdout=holdout, pool=pool, rejects=rejects, device="cpu")


def test_the_first_suggestions_cover_every_kind_however_uneven(tmp_path):
    for shape, count in (("circle", 10), ("stripes", 3), ("grid", 3)):
        for seed in range(count):
            (tmp_path / f"{shape} {seed}.png").write_bytes(png(shape, seed))
    order = fewsight.suggest(tmp_path, device="cpu")
    assert len({image.name for image in order}) == 16
    assert {Path(image.name).name.split()[0] for image in order[:3]} == {"circle", "stripes", "grid"}


def test_what_is_unlike_every_class_is_suggested_first(classifier):
    order = classifier.suggest()
    assert [image.label for image in order].count("circle") >= 6
    assert order[0].label != "circle" or order[0].confidence < 0.9


def test_the_evaluation_names_leaks_and_mistakes(classifier):
    scores = classifier.evaluate()
    assert (scores.images, len(scores.leaks)) == (22, 2)
    assert [(each.label, each.predicted) for each in scores.mistakes] == [("circle", "cross")]
    assert scores.interval[0] < scores.accuracy == pytest.approx(21 / 22)
    assert [(each.precision, each.recall) for each in scores.classes] == [(1, 7 / 8), (7 / 8, 1), (1, 1)]


def test_the_pool_moves_answers_and_the_evaluation_only_when_it_is_asked_to():
    unsure = halfway("circle", "cross", 50)
    plain = Classifier.from_images(
        {shape: SUPPORT[shape] for shape in SHAPES[:2]}, device="cpu", unknown_below=0
    )
    pooled = plain.add([png("circle", seed) for seed in range(40, 46)], "pool")
    before, after = plain.classify(unsure, effort="full"), pooled.classify(unsure, use_pool=True)
    assert plain.classify(unsure, use_pool=True) == same(before)
    assert pooled.classify(unsure, effort="full") == same(before)
    assert abs(after.confidence - before.confidence) > 0.01

    measured = pooled.add({"circle" if after.label == "cross" else "cross": [unsure]}, "holdout")
    (mistake,) = measured.evaluate(use_pool=True).mistakes
    assert mistake.confidence == close(after.confidence)


def test_promises_are_kept_or_refused_with_the_reason(classifier):
    answer = classifier.classify(png("stripes", 99), max_error=0.01, coverage=0.95)
    assert (answer.accepted, answer.decision, "stripes" in answer.labels) == (False, None, True)
    assert classifier.promise_warnings(max_error=0.01)
    assert classifier.classify(png("stripes", 10), max_error=0.3).decision == "stripes"
    with pytest.raises(FewsightError, match="no holdout"):
        Classifier.from_images({"a": [png("dots")]}, device="cpu").classify(png("dots"), coverage=0.9)


def test_what_is_like_a_reject_is_unknown(classifier):
    answers = classifier.classify_many([png("ring", 50), png("ring", 51), png("circle", 50)])
    assert [answer.unknown for answer in answers] == [True, True, False]


def test_a_misfiled_image_is_the_most_doubtful():
    support = SUPPORT | {"circle": [*SUPPORT["circle"], png("cross", 20)]}
    images = Classifier.from_images(support, device="cpu").support
    assert max(images, key=lambda image: image.doubt) is images[4]
    assert images[4].more_like == "cross"


def test_labels_that_are_numbers_become_their_text():
    assert Classifier.from_images({0: SUPPORT["circle"], 1: SUPPORT["cross"]}, device="cpu").classes == (
        "0",
        "1",
    )
