"""`decision`, a confidence that allows for strangers, and the evaluation of both. The features are saved ones."""

import pytest
import torch

from fewsight.episode.outcomes import Outcomes, membership
from fewsight.measure.evaluation import Labelled, Scored, evaluation
from fewsight.measure.promise import promise
from fewsight.results import Options
from tests.fixtures import pinned

FAMILIAR, STRANGE = 0.9, 0.001


@pytest.fixture(scope="module")
def inspection(model):
    return pinned.inspected(model, pinned.features("plates"))[0]


def scored(state, rows):
    """From each image's label, its nearest class and its familiarity."""
    labels, nearest, familiarity = zip(*rows, strict=True)
    predicted, truth = (
        torch.tensor([state.classes.index(label) if label in state.classes else -1 for label in column])
        for column in (nearest, labels)
    )
    ones = torch.ones(len(rows))
    images = [Labelled(None, str(place), label) for place, label in enumerate(labels)]
    return Scored(images, Outcomes(predicted, ones, torch.tensor(familiarity), ones, truth, ones), [])


def test_membership_is_at_most_even_under_the_threshold_and_certain_only_without_one():
    familiarity = torch.tensor([0, 0.05 / 16, 0.05 - 1e-8, 0.05, 1])
    assert membership(familiarity, 0.05).tolist() == pytest.approx([0, 1 / 5, 1 / 2, 20 / 21, 400 / 401])
    assert membership(familiarity, 0).tolist() == [1] * 5
    assert membership(familiarity, 5e-324).tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("unknown_below", [1e-4, 0.05, 0.5, 1])
def test_in_every_task_an_unknown_answer_has_no_decision_and_at_most_half(model, unknown_below):
    shapes, plates = pinned.features("shapes"), pinned.features("plates")
    answers = [
        answer
        for _, some in (
            pinned.classified(model, shapes, pinned.SHAPE_LABELS, unknown_below=unknown_below, tau0=1e9),
            pinned.classified(model, shapes[:6], ["circle"] * 6, unknown_below=unknown_below),
            pinned.by_both_encoders(model, slice(0), [], pinned.SHAPES, unknown_below=unknown_below),
            pinned.inspected(model, plates, unknown_below=unknown_below),
            pinned.inspected(model, plates[:12], unknown_below=unknown_below),
        )
        for answer in some
    ]
    assert 0 < max(each.confidence for each in answers if each.unknown) <= 0.5
    for each in answers:
        assert each.confidence < 1
        assert each.decision == (None if each.unknown else each.label)
        assert (each.scores[0].label, each.scores[0].probability) == (each.label, each.confidence)


def test_members_keep_their_confidence_and_strangers_lose_theirs(model):
    closed, allowing = (
        pinned.classified(model, pinned.features("shapes"), pinned.SHAPE_LABELS, **options)[1]
        for options in ({"unknown_below": 0}, {})
    )
    assert [each.confidence for each in allowing[:2]] == pytest.approx(
        [each.confidence for each in closed[:2]], abs=0.01
    )
    assert (
        max(each.confidence for each in allowing[2:4]) < 0.01 < min(each.confidence for each in closed[2:4])
    )


def test_an_unknown_good_part_is_a_mistake_and_an_unknown_defect_is_caught(inspection):
    rows = [
        ("good", "good", FAMILIAR),
        ("good", "good", STRANGE),
        ("pit", "pit", STRANGE),
        ("pit", "good", STRANGE),
        ("pit", "good", FAMILIAR),
        ("stain", "good", STRANGE),
        ("good", "good", FAMILIAR),
    ]
    scores = evaluation(inspection, scored(inspection, rows), 0.05)
    assert (scores.accuracy, scores.unknown) == (4 / 7, 3 / 6)
    assert (scores.missed, scores.false_alarms) == (1 / 4, 1 / 3)
    assert [(each.name, each.predicted, each.decision) for each in scores.mistakes] == [
        ("4", "good", "good"),
        ("1", "good", None),
        ("3", "good", None),
    ]
    assert [(each.label, each.predicted, each.count) for each in scores.confusions] == [("pit", "good", 2)]
    assert {each.label: (each.precision, each.recall, each.unknown) for each in scores.classes} == {
        "good": (2 / 4, 2 / 3, 1),
        "pit": (1, 1 / 3, 2),
        "scratch": (None, None, 0),
        "stain": (None, 1, 1),
    }
    assert scores.warnings == []


def test_a_new_camera_is_named_in_place_of_advice_to_label_more(inspection):
    holdout = scored(inspection, [("good", "good", STRANGE)] * 49)
    scores = evaluation(inspection, holdout, 0.05)
    assert (scores.accuracy, scores.unknown, scores.false_alarms, len(scores.mistakes)) == (0, 1, 1, 49)
    (warning,), (refusal,) = scores.warnings, promise(holdout.outcomes, Options(max_error=0.05)).warnings
    assert (warning.code, "another camera" in warning.message) == ("holdout_unknown", True)
    assert (refusal.code, refusal.message.endswith(warning.message)) == ("holdout_unknown", True)
    assert evaluation(inspection, holdout, 0).accuracy == 1


def test_a_holdout_of_strangers_is_no_new_camera(inspection):
    rows = [("stain", "good", STRANGE)] * 9 + [("good", "good", FAMILIAR)]
    scores = evaluation(inspection, scored(inspection, rows), 0.05)
    assert (scores.accuracy, scores.unknown, scores.warnings) == (1, 0, [])
