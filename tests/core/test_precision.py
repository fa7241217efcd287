"""Average precision and the counts of a holdout of frames."""

import random
from types import SimpleNamespace

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fewsight.datasets.formats.coco import Frame, coco_bbox, coco_document
from fewsight.episode.outcomes import Outcomes
from fewsight.measure.counting import evaluation_of, labels_found, scored_frames
from fewsight.measure.evaluation import ScoredFrame
from fewsight.results import Annotation, Options

CLASSES = ("a", "b", "c")
SIZE = (640, 480)


def evaluate(frames):
    """Each frame is its marked objects, and those found as (box, score, label, confidence)."""
    scored = []
    for marked, found in frames:
        boxes, scores, labels, chances = (
            list(zip(*sorted(found, key=lambda e: -e[1]), strict=True)) or [()] * 4
        )
        truth = [CLASSES.index(label) if label else -1 for label in labels_found(boxes, marked)]
        numbers = (torch.tensor(each, dtype=torch.long) for each in (list(map(CLASSES.index, labels)), truth))
        ones = torch.ones(len(boxes))
        outcomes = Outcomes(next(numbers), torch.tensor(chances), ones, ones, next(numbers), ones)
        scored.append(ScoredFrame(None, "frame", marked, boxes, scores, outcomes))
    state = SimpleNamespace(classes=CLASSES, task=SimpleNamespace(normal_class=None))
    return evaluation_of(state, scored_frames([], {}, scored, 0.5), Options(unknown_below=0))


def random_frame(rng):
    def box():
        x, y = rng.uniform(0.1, 0.6), rng.uniform(0.1, 0.6)
        return x, y, x + rng.uniform(0.15, 0.3), y + rng.uniform(0.15, 0.3)

    marked = [Annotation(rng.choice(CLASSES), box()) for _ in range(rng.randrange(6))]
    near = [(tuple(side + rng.uniform(-0.05, 0.05) for side in each.box), each.label) for each in marked * 2]
    found = [*rng.sample(near, len(marked)), (box(), rng.choice(CLASSES))]
    return marked, [
        (box, rng.random(), rng.choice([label, label, "a"]), rng.random()) for box, label in found
    ]


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_that_of_pycocotools(seed):
    rng = random.Random(seed)
    frames = [random_frame(rng) for _ in range(20)]
    truth = COCO()
    truth.dataset = coco_document([Frame("", SIZE, marked) for marked, _ in frames], CLASSES)
    truth.createIndex()

    def by_pycocotools(*, by_class):
        results = [
            {
                "image_id": number,
                "category_id": CLASSES.index(label) + 1,
                "bbox": coco_bbox(box, SIZE),
                "score": score * confidence if by_class else score,
            }
            for number, (_, found) in enumerate(frames, 1)
            for box, score, label, confidence in found
        ]
        measure = COCOeval(truth, truth.loadRes(results), "bbox")
        measure.params.useCats = by_class
        measure.evaluate()
        measure.accumulate()
        return measure.eval["precision"][0, :, :, 0, -1].mean()

    scores = evaluate(frames)
    assert 0.05 < scores.mean_ap50 < scores.ap50 < 0.95
    assert (scores.ap50, scores.mean_ap50) == pytest.approx(
        (by_pycocotools(by_class=False), by_pycocotools(by_class=True))
    )


def test_a_miss_a_false_find_and_a_wrong_label_are_mistakes():
    right, wrong, missed, phantom = ((x, 0, x + 0.2, 0.2) for x in (0, 0.25, 0.5, 0.75))
    marked = [Annotation("a", box) for box in (right, wrong, missed)]
    found = [
        (right, 0.9, "a", 1.0),
        (wrong, 0.8, "b", 1.0),
        (phantom, 0.7, "c", 1.0),
        (missed, 0.2, "a", 1.0),
    ]
    scores = evaluate([(marked, found), ([], [])])
    mistakes = [(each.label, each.decision, each.box) for each in scores.mistakes]
    assert mistakes == [("a", "b", wrong), (None, "c", phantom), ("a", None, missed)]
    assert (scores.accuracy, scores.missed, scores.false_alarms) == pytest.approx((1 / 4, 1 / 3, 1 / 3))
    assert [each.counting_error for each in scores.classes] == [1, 0.5, 0.5]
    assert (scores.images, scores.objects, scores.counting_error) == (2, 3, 2)
