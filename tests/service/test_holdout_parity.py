"""A file gets the same last look as a query and as a holdout image, even where a JPEG would change it."""

import pytest

from fewsight import Classifier
from tests.drawing import encode, grainy
from tests.service.helpers import classify, create, ok

GRAIN = {"good": 2, "rough": 4}


def images(seeds, size):
    return {label: [encode(grainy(GRAIN[label], seed, size), "BMP") for seed in seeds] for label in GRAIN}


def swapped(holdout):
    """Under each other's labels, so that the evaluation lists the answers as its mistakes."""
    return dict(zip(holdout, reversed(holdout.values()), strict=True))


def parts(by_label):
    return [(label, (f"{label}[{n}]", data)) for label in by_label for n, data in enumerate(by_label[label])]


@pytest.mark.parametrize(("normal", "size"), [(None, 224), ("good", 400)])
def test_in_the_library(normal, size):
    holdout = swapped(images([10], size))
    classifier = Classifier.from_images(
        images(range(3), size), holdout=holdout, normal=normal, normal_share=0.5, device="cpu"
    )
    answers = {name: classifier.classify(data, effort="full") for _, (name, data) in parts(holdout)}
    mistakes = classifier.evaluate().mistakes
    assert len(mistakes) == 2
    for each in mistakes:
        answer = answers[each.name]
        assert (each.predicted, each.confidence) == (answer.label, pytest.approx(answer.confidence, abs=1e-5))


def test_in_the_service_also_once_the_episode_has_become_an_inspection(real):
    client, holdout = real.client, parts(swapped(images([10], 224)))
    path = create(client, parts(images(range(3), 224)))
    ok(client.post(f"{path}/holdout", files=holdout))
    for normal in (None, "good"):
        ok(client.patch(path, json={"normal": normal, "normal_share": 0.5}))
        answers = {each["name"]: each for each in classify(client, path, holdout, effort="full")}
        mistakes = ok(client.get(f"{path}/evaluation"))["mistakes"]
        assert len(mistakes) == 2
        for each in mistakes:
            answer = answers[each["name"]]
            assert each["predicted"] == answer["label"]
            assert each["confidence"] == pytest.approx(answer["confidence"], abs=1e-5)
