"""`unknown_below` and `normal_share`, as options of an episode."""

import json

import pytest

from fewsight import Classifier, FewsightError
from fewsight.results import NORMAL_SHARE
from fewsight_client import Client
from fewsight_service.records import Header
from tests.service.helpers import classify, create, files, metric, ok, png, refused

OWN = {"normal_share": 0.5, "unknown_below": 0}


def options(episode):
    return {name: episode[name] for name in OWN}


def test_an_episodes_unknown_below_is_the_default_of_its_queries_and_evaluations(client):
    path = create(client, unknown_below=1)
    ok(client.post(f"{path}/holdout", files=files(seeds=[99])))
    ok(client.put(f"{path}/tags/strict", json={"version": 1}))

    def unknown(**params):
        share = ok(client.get(f"{path}/evaluation", params=params))["unknown"]
        return {each["decision"] is None for each in classify(client, path, **params)}, share

    assert (unknown(), unknown(unknown_below=0)) == (({True}, 1), ({False}, 0))
    for params in ({}, {"max_error": 0.05}):
        warnings = ok(client.get(f"{path}/evaluation", params=params))["warnings"]
        assert [each["code"] for each in warnings] == ["holdout_unknown"]
    assert ok(client.patch(path, json={"unknown_below": 0}))["version"] == 2
    assert (unknown(), unknown(version="strict")) == (({False}, 0), ({True}, 1))
    assert ok(client.patch(path, json={"unknown_below": None}))["unknown_below"] == 0.05


def test_only_normal_share_refits(client):
    path = create(client, normal="circle")
    assert ok(client.get(path))["normal_share"] == NORMAL_SHARE

    def refits(**change):
        before = metric(client, "fewsight_step_duration_seconds_count", step="fit")
        ok(client.patch(path, json=change))
        return metric(client, "fewsight_step_duration_seconds_count", step="fit") > before

    assert [refits(unknown_below=0.2), refits(normal_share=0.5), refits(normal_share=None)] == [
        False,
        True,
        True,
    ]
    assert ok(client.patch(path, json={"normal": None}))["normal_share"] is None
    header = Header(name=None, method="icrl", created_at=0, expires_at=None, normal="good", normal_share=0.7)
    assert header.task().normal_share == 0.7


def test_they_go_with_staged_uploads_versions_and_exports(service, tiny, tmp_path):
    client, export = service.client, tmp_path / "export.zip"
    (tmp_path / "support/good").mkdir(parents=True)
    (tmp_path / "support/good/1.png").write_bytes(png("circle", 1))
    with Client(service.url) as python:
        episode = python.create(tmp_path / "support", normal="good", **OWN)
        cleared = episode.update(normal_share=None, unknown_below=None)
        assert (cleared.normal_share, cleared.unknown_below) == (NORMAL_SHARE, 0.05)
        episode.export(export, version=1)
        assert options(episode.restore(1).model_dump()) == OWN

    loaded = Classifier.load(export, checkpoint=tiny)
    assert (loaded.normal_share, loaded.unknown_below) == (0.5, 0)
    strict = Classifier.load(export, checkpoint=tiny, unknown_below=1)
    assert strict.classify(png("cross", 2)).unknown
    assert not strict.classify(png("cross", 2), unknown_below=0).unknown
    strict.save(export)
    copy = ok(client.post("/episodes", content=export.read_bytes(), params={"normal_share": 0.8}), 201)
    assert options(copy) == {"normal_share": 0.8, "unknown_below": 1}
    replaced = ok(client.put(f"/episodes/{copy['id']}", files=files()))
    assert options(replaced) == {"normal_share": None, "unknown_below": 0.05}


@pytest.mark.parametrize(
    "bad", [{"normal_share": 0}, {"normal_share": 1}, {"unknown_below": 1.5}, {"unknown_below": float("nan")}]
)
def test_a_value_out_of_range_is_refused_by_name(client, bad):
    (name,) = bad
    assert (
        name
        in refused(client.post("/episodes", params=bad, files=files()), 422, "invalid_parameter")["detail"]
    )
    patched = client.patch(
        create(client), content=json.dumps(bad), headers={"Content-Type": "application/json"}
    )
    assert (patched.status_code, name in patched.json()["detail"]) == (422, True)
    with pytest.raises(FewsightError, match=name):
        Classifier.from_images({"a": [png("circle", 1)]}, **bad)
