"""The default checkpoint, end to end."""

import random

import pytest

from fewsight import Classifier
from tests.rounding import same
from tests.service.helpers import (
    ALWAYS_LOCAL,
    assert_same_answers,
    classify,
    create,
    files,
    ids,
    metric,
    ok,
    png,
    refused,
)

SHAPES = ("circle", "cross", "stripes")


@pytest.fixture(scope="module")
def shapes(real):
    return create(real.client, files(SHAPES, range(3)))


def photos(folder, which):
    return [(folder.name, (path.name, path.read_bytes())) for path in sorted(folder.iterdir())[which]]


@pytest.mark.parametrize("method", ["icrl", "ipn"])
def test_each_query_gets_its_class_and_the_evidence(real, shapes, method):
    support = ids(ok(real.client.patch(shapes, json={"method": method})))
    answers = classify(real.client, shapes, files(SHAPES, [50]), unknown_below=0)
    assert [(answer["name"], answer["decision"]) for answer in answers] == [(f"{s}50.png", s) for s in SHAPES]
    for answer in answers:
        probabilities = [score["probability"] for score in answer["scores"]]
        assert answer["scores"][0] == {"label": answer["label"], "probability": answer["confidence"]}
        assert probabilities == sorted(probabilities, reverse=True)
        assert sum(probabilities) == pytest.approx(1, abs=1e-4)
        assert len(answer["evidence"]) == 3
        for item in answer["evidence"]:
            assert item["name"].startswith(answer["label"])
            assert item["id"] == support[item["name"]]


def test_the_options_reach_the_model(real, shapes):
    query = files(["cross"], [50])
    [off] = classify(real.client, shapes, query, tau0=1, top_k=1, unknown_below=0)
    [on] = classify(real.client, shapes, query, tau0=ALWAYS_LOCAL, unknown_below=1)
    assert (off["stage"], len(off["scores"]), off["unknown"]) == ("global", 1, False)
    assert (on["stage"], on["label"], on["unknown"]) == ("local", "cross", True)
    assert on["reliability"] == same(off["reliability"])


def test_only_icrl_is_transductive(client):
    assert len(classify(client, create(client), transductive=True)) == 2
    response = client.post(create(client, method="ipn") + "/classify?transductive=true", files=files())
    assert "icrl" in refused(response, 422, "invalid_parameter")["detail"]


@pytest.mark.parametrize(
    "query", ["tau0=nan", "tau0=inf", "tau0=0.5", "top_k=0", "label=x", "unknown_below=2"]
)
def test_a_bad_option_is_refused(client, query):
    refused(client.post(f"/episodes/any/classify?{query}", files=files()), 422, "invalid_parameter")


def test_an_answer_is_the_same_alone_and_among_many(client):
    path, queries = create(client), files(SHAPES, range(10, 35))
    among_many = classify(client, path, queries)
    assert [answer["name"] for answer in among_many] == [name for _, (name, _) in queries]
    assert_same_answers([classify(client, path, [query])[0] for query in queries[::10]], among_many[::10])


def test_an_unreadable_query_fails_alone_unless_all_do(client):
    path, bad = create(client), [("q", ("bad.png", b"not an image"))]
    failed, *answered = classify(client, path, bad + files(seeds=[99]))
    assert {field for field, value in failed.items() if value is not None} == {"name", "error"}
    assert failed["error"]["code"] == "unsupported_format"
    assert_same_answers(answered, classify(client, path))
    problem = refused(client.post(f"{path}/classify", files=bad), 422, "unreadable_images")
    assert problem["errors"][0]["name"] == "bad.png"


def test_one_class_of_one_image_answers_without_a_reliability(client):
    [answer, _] = classify(client, create(client, files(["ring"], [0])), tau0=ALWAYS_LOCAL, unknown_below=0)
    assert (answer["confidence"], answer["reliability"], answer["stage"]) == (1, None, "global")


def test_the_eight_orientations_give_one_answer(real, shared_data):
    parts = photos(shared_data / "formats" / "exif-orientation", slice(1, None))
    answers = classify(real.client, create(real.client, parts[:1] + files(seeds=[0])), parts)
    assert [answer["label"] for answer in answers] == ["exif-orientation"] * 8
    assert min(answer["evidence"][0]["similarity"] for answer in answers) > 0.85


def test_real_photos_are_classified_and_a_misfiled_one_weighs_least(real, shared_data):
    folders = random.Random(0).sample(sorted((shared_data / "grocery" / "test").iterdir()), 5)
    queries = [photo for folder in folders for photo in photos(folder, slice(5, 9))]
    path = create(real.client, [photo for folder in folders for photo in photos(folder, slice(5))])
    answers = classify(real.client, path, queries)
    assert sum(answer["label"] == label for answer, (label, _) in zip(answers, queries, strict=True)) >= 17

    misfiled = ("misfiled.jpg", queries[-1][1][1])
    episode = ok(real.client.post(f"{path}/support", files=[(folders[0].name, misfiled)]))
    assert min(episode["classes"][0]["support"], key=lambda image: image["weight"])["name"] == "misfiled.jpg"


def test_the_service_glances_as_the_library_does_and_counts_it(real, tmp_path, monkeypatch):
    monkeypatch.setattr("fewsight.model.cache.cache_dir", lambda: tmp_path)
    shapes = ("circle", "cross", "stripes")
    path, queries = create(real.client, files(shapes, range(9))), files([*shapes, "dots"], range(100, 103))
    before = metric(real.client, "fewsight_prediction_efforts_total", effort="glance")
    served = classify(real.client, path, queries)
    efforts = [each["effort"] for each in served]
    assert (set(efforts[:9]) >= {"glance"}, efforts[9:]) == (True, ["full"] * 3)
    assert metric(
        real.client, "fewsight_prediction_efforts_total", effort="glance"
    ) == before + efforts.count("glance")
    assert {each["effort"] for each in classify(real.client, path, queries[:3], effort="full")} == {"full"}

    classifier = Classifier.from_images(
        {shape: [png(shape, seed) for seed in range(9)] for shape in shapes}, device="cpu"
    )
    own = list(classifier.classify_many(data for _, (_, data) in queries))
    assert [each.effort for each in own] == efforts
    assert_same_answers(served, list(map(vars, own)))
