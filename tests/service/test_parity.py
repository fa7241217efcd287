"""The library and the service, given the same images."""

import json
from dataclasses import asdict

import pytest

from fewsight import Classifier
from tests.drawing import halfway
from tests.rounding import close
from tests.service.helpers import ALWAYS_LOCAL, classify, create, ok, png

SHAPES = ("circle", "ring", "square")
# Large enough to be stored reduced; with a misfiled image, and one that is sent twice.
SUPPORT = {shape: [png(shape, seed, 400) for seed in range(3)] for shape in SHAPES}
SUPPORT["ring"] += [png("square", 7, 400), SUPPORT["ring"][0]]
QUERIES = [png(shape, 9, 400) for shape in (*SHAPES, "dots")] + [halfway("circle", "ring", 9)]
# With a mistake, a leak, and a class that the support lacks.
HOLDOUT = {shape: [png(shape, 11), png(shape, 12)] for shape in SHAPES} | {"dots": [png("dots", 11)]}
HOLDOUT["circle"] += [png("square", 13), halfway("ring", "square", 14), SUPPORT["circle"][0]]
POOL = [png(shape, 20) for shape in SHAPES]


def named(name, images):
    """As the library names images that have no path."""
    return [(name, (f"{name}[{n}]", data)) for n, data in enumerate(images)]


def parts(by_label):
    return [part for label, images in by_label.items() for part in named(label, images)]


@pytest.fixture(scope="module")
def classifier():
    return Classifier.from_images(SUPPORT, holdout=HOLDOUT, pool=POOL, device="cpu")


@pytest.fixture(scope="module")
def path(real):
    path = create(real.client, parts(SUPPORT))
    ok(real.client.post(f"{path}/holdout", files=parts(HOLDOUT)))
    ok(real.client.post(f"{path}/pool", files=named("image", POOL)))
    return path


def test_they_weigh_and_report_the_support_alike(classifier, real, path):
    fields = ("name", "significance", "weight", "suspect")
    served = [image for group in ok(real.client.get(path))["classes"] for image in group["support"]]
    assert [[image[field] for field in fields] for image in served] == close(
        [[getattr(image, field) for field in fields] for image in classifier.support]
    )
    assert ok(real.client.get(f"{path}/report")) == close(asdict(classifier.report()))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("icrl", {}),
        ("icrl", {"transductive": True, "top_k": 2}),
        ("ipn", {"tau0": ALWAYS_LOCAL}),
        ("icrl", {"use_pool": True}),
    ],
)
def test_they_answer_alike(classifier, real, path, method, options):
    ok(real.client.patch(path, json={"method": method}))
    served = classify(real.client, path, [("q", ("q", data)) for data in QUERIES], **options)
    predictions = classifier.classify_many(QUERIES, method=method, **options)
    for answer, prediction in zip(served, map(asdict, predictions), strict=True):
        for item in prediction["evidence"]:
            item["name"] = classifier.support[item.pop("index")].name
        for item in answer["evidence"]:
            del item["id"], item["box"]
        assert {field: answer[field] for field in prediction} == close(prediction)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "icrl"},
        {"method": "icrl", "use_pool": True, "unknown_below": 0.2},
        {"method": "ipn", "tau0": ALWAYS_LOCAL},
    ],
)
def test_they_evaluate_alike(classifier, real, path, options):
    own = json.loads(json.dumps(asdict(classifier.evaluate(**options))))
    ok(real.client.patch(path, json={"method": options["method"]}))
    params = {name: value for name, value in options.items() if name != "method"}
    served = ok(real.client.get(f"{path}/evaluation", params=params))
    for image in served["mistakes"] + served["leaks"]:
        image["id"] = None
    assert (own["images"], len(own["leaks"]), bool(own["mistakes"])) == (9, 1, True)
    assert {field: served[field] for field in own} == close(own)
