"""Words in the library."""

import pytest

from fewsight import Classifier, FewsightError
from tests.drawing import png
from tests.service.helpers import write_checkpoint

SHAPES = {"circle": "a black circle", "stripes": "horizontal stripes", "triangle": "a black triangle"}


def answers(classifier):
    return list(classifier.classify_many(png(shape, 9) for shape in SHAPES))


@pytest.mark.parametrize("classes", [SHAPES, list(SHAPES)])
def test_a_classifier_is_made_from_words_alone(classes):
    holdout = {shape: [png(shape, 3)] for shape in SHAPES}
    classifier = Classifier.from_words(classes, holdout=holdout, pool=[png("circle", 4)])
    assert (classifier.classes, classifier.support) == (tuple(SHAPES), ())
    assert (classifier.words, classifier.descriptions) == (
        (False, SHAPES) if classes is SHAPES else (True, {})
    )
    assert [(each.label, list(each.evidence)) for each in answers(classifier)] == [
        (shape, []) for shape in SHAPES
    ]
    assert sum(classifier.views.values()) == pytest.approx(1, abs=0.01)
    assert classifier.evaluate().accuracy == 1
    assert classifier.suggest()[0].label == "circle"


def test_words_outlast_added_images_and_a_save(tmp_path):
    first = Classifier.from_words(SHAPES | {"ring": None}, metadata={"stripes": {"id": 2}})
    for classifier in (first, first.add({"circle": [png("circle")], "dots": [png("dots")]})):
        classifier.save(tmp_path / "saved.zip")
        loaded = Classifier.load(tmp_path / "saved.zip")
        assert (loaded.classes, loaded.words, loaded.descriptions) == (classifier.classes, True, SHAPES)
        assert loaded.metadata == {"stripes": {"id": 2}}
        assert [each.confidence for each in answers(loaded)] == pytest.approx(
            [each.confidence for each in answers(classifier)], abs=1e-3
        )
    plain = Classifier.load(tmp_path / "saved.zip", words=False, descriptions=dict.fromkeys(SHAPES))
    assert (plain.classes, plain.descriptions) == (("circle", "dots"), {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"descriptions": {"circle": "x" * 301}}, "the limit is 300"),
        ({"descriptions": {"ring": None}}, "needs a description, or the option `words`"),
        ({"words": True, "normal": "circle"}, "`normal` doesn't read words"),
        ({"words": True}, "Use the checkpoint `default`"),
        ({"descriptions": {"circle": "a disc"}}, "Use the checkpoint `default`"),
    ],
)
def test_words_that_cannot_be_used_are_refused(options, cause, tmp_path):
    with pytest.raises(FewsightError, match=cause):
        Classifier.from_images(
            {"circle": [png("circle")]}, checkpoint=write_checkpoint(tmp_path / "t"), **options
        )


def test_from_words_needs_several_labels():
    with pytest.raises(TypeError, match="several labels"):
        Classifier.from_words("circle")
    with pytest.raises(FewsightError, match="at least one class"):
        Classifier.from_words([])
