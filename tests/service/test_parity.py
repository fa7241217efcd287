"""The library and the service, given the same images."""

from dataclasses import asdict

import pytest

from fewsight import Classifier
from tests.service.helpers import ALWAYS_LOCAL, classify, create, ok, png

SHAPES = ("circle", "ring", "square")
# Large enough to be stored reduced; with a misfiled image, and one that is sent twice.
SUPPORT = {shape: [png(shape, seed, 400) for seed in range(3)] for shape in SHAPES}
SUPPORT["ring"] += [png("square", 7, 400), SUPPORT["ring"][0]]
QUERIES = [png(shape, 9, 400) for shape in (*SHAPES, "dots")]


def close(value):
    """Equal but for rounding, at any depth."""
    if isinstance(value, dict):
        return {key: close(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(close, value))
    return pytest.approx(value, rel=1e-3, abs=1e-4) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        return Classifier.from_images(SUPPORT, device="cpu")


@pytest.fixture(scope="module")
def path(real):
    parts = [(label, (f"{label}[{n}]", data)) for label in SUPPORT for n, data in enumerate(SUPPORT[label])]
    return create(real.client, parts)


def test_they_weigh_and_report_the_support_alike(classifier, real, path):
    fields = ("name", "significance", "weight", "suspect")
    served = [image for group in ok(real.client.get(path))["classes"] for image in group["support"]]
    assert [[image[field] for field in fields] for image in served] == close(
        [[getattr(image, field) for field in fields] for image in classifier.support]
    )
    assert ok(real.client.get(f"{path}/report")) == close(asdict(classifier.report()))


@pytest.mark.parametrize(
    ("method", "options"),
    [("icrl", {}), ("icrl", {"transductive": True, "top_k": 2}), ("ipn", {"tau0": ALWAYS_LOCAL})],
)
def test_they_answer_alike(classifier, real, path, method, options):
    ok(real.client.patch(path, json={"method": method}))
    served = classify(real.client, path, [("q", ("q", data)) for data in QUERIES], **options)
    predictions = classifier.classify_many(QUERIES, method=method, **options)
    for answer, prediction in zip(served, map(asdict, predictions), strict=True):
        for item in prediction["evidence"]:
            item["name"] = classifier.support[item.pop("index")].name
        for item in answer["evidence"]:
            del item["id"]
        assert {field: answer[field] for field in prediction} == close(prediction)
