"""The client's types, queries and edits, against a real server."""

import inspect
import io
import re
import subprocess
import sys
import typing

import numpy as np
import pytest

from fewsight_client import (
    ApiError,
    Example,
    FewsightError,
    ImageError,
    results,
    uploads,
)
from fewsight_client.options import AnswerOptions, EpisodeOptions, QueryOptions
from tests import drawing
from tests.service.helpers import png
from tests.videos import write_video
from tests.zips import make_zip


@pytest.fixture(scope="module")
def schema(service):
    return service.client.get("/openapi.json").json()


def test_it_imports_nothing_heavy():
    code = "import sys, fewsight_client; print({'torch', 'numpy', 'PIL', 'fewsight'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_its_types_and_keywords_are_the_schemas(schema):
    renamed = {"EpisodeInfo": "Episode", "Evaluation": "VersionEvaluation", "Prediction": "Answer"}
    raised = {"Prediction": {"error"}, "Embedding": {"error"}}
    added = {
        "EpisodeInfo": {"etag"},
        "Embedding": {"model"},
        "Prediction": {"time", "version", "fingerprint"},
    }
    models = [
        each for _, each in inspect.getmembers(results, inspect.isclass) if results.Result in each.__mro__[1:]
    ]
    assert len(models) > 25
    for model in models:
        if (name := model.__name__).startswith(("_", "Offline")):  # an exported model's, which no route gives
            continue
        fields = schema["components"]["schemas"][renamed.get(name, name)]["properties"].keys()
        assert model.model_fields.keys() - added.get(name, set()) == fields - raised.get(name, set()), name

    def parameters(path, method):
        return {each["name"] for each in schema["paths"][path][method]["parameters"] if each["in"] == "query"}

    of_the_body = {
        "filename",
        "zip_encoding",
        "label",
        "empty",
        "upload",
        "skip_unreadable",
        "strays_to_pool",
    }
    for options, path, method in (
        (QueryOptions, "/episodes/{id}/classify", "post"),
        (AnswerOptions, "/episodes/{id}/evaluation", "get"),
        (EpisodeOptions, "/episodes/{id}", "put"),
    ):
        keywords = typing.get_type_hints(options).keys() - {"descriptions"}  # which go in the JSON
        assert keywords == parameters(path, method) - of_the_body


def test_it_reaches_every_route(api, folder, schema, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 5)
    assert api.is_ready()
    episode = api.create(folder, name="Tour")
    assert episode.info().name == "Tour"
    assert episode.id in [each.id for each in api.episodes()]
    first = episode.support("circle")[0].id
    assert episode.picture(first) and episode.regions(first).heatmap  # noqa: PT018
    assert episode.set_metadata(first, {"sku": 7}).classes[0].support[0].metadata == {"sku": 7}
    assert episode.set_boxes(first, [(0, 0, 0.5, 0.5)]).classes[0].support[0].boxes == [(0, 0, 0.5, 0.5)]
    assert episode.set_boxes(first, []).task == "classify"
    episode.set_class_metadata("cross", {"bin": "B2"})
    assert episode.classify(png("cross", 9), classes=["cross"]).metadata == {"bin": "B2"}
    assert episode.report().accuracy is not None
    for role, images in (
        ("holdout", {"cross": [png("cross", 7), png("cross", 8)]}),
        ("pool", [png("ring", 1), png("ring", 2)]),
        ("reject", [png("grid", 1), png("grid", 2)]),
    ):
        one, other = episode.add(images, role).added
        assert {image.id for image in episode.images(role)} == {one, other}
        assert episode.picture(one, role)
        assert getattr(episode.remove(one, role), f"{role}_count") == 1
        assert episode.evaluate().images == 1
    assert episode.move({episode.images("pool")[0].id: "ring"}).class_count == 4
    assert [getattr(episode.empty(role), f"{role}_count") for role in ("holdout", "pool", "reject")] == [
        0,
        0,
        0,
    ]
    tagged = episode.tag("production").version
    episode.add({"dots": [png("dots", 1)]})
    episode.rename_classes({"dots": "spots"})
    episode.remove_class("spots")
    assert episode.remove(first).image_count == episode.restore("production").image_count - 1
    assert [each.version for each in episode.forget_versions()][-1] == tagged
    episode.untag("production")
    assert episode.undoable("slip").add([png("ring", 3)], "pool").undo_name == "slip"
    assert episode.undo("slip").pool_count == 0
    assert episode.update(name=None).name is None
    assert isinstance(episode.activity().drift, bool)
    episode.export(tmp_path / "export.zip")
    copy = api.create(tmp_path / "export.zip")
    assert copy.classify(png("cross", 9), classes="cross").metadata == {"bin": "B2"}
    assert copy.support("circle")[0].metadata == {"sku": 7}
    (embedding,) = api.embed([png("dots", 1)])
    assert (np.linalg.norm(embedding.vector), embedding.model) == (
        pytest.approx(1, abs=1e-4),
        api.model().fingerprint,
    )
    job = next(request.url.path for request in api.sent if "/jobs/" in request.url.path).rpartition("/")[2]
    assert api.job(job).state == "succeeded"
    with pytest.raises(ApiError, match="job_committed"):
        api.cancel_job(job)
    episode.delete()
    with pytest.raises(ApiError, match="episode_not_found"):
        episode.add(folder)

    made = {f"{request.method.lower()} {request.url.path}" for request in api.sent}
    routes = {f"{method} {path}" for path, methods in schema["paths"].items() for method in methods}
    unused = {
        route
        for route in routes
        if not any(re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), each) for each in made)
    }
    of_a_model = {"get /jobs/{job_id}/file", "delete /jobs/{job_id}/file"}  # slow, and in tests/portable
    assert unused - of_a_model == {"post /episodes", "post /layouts", "get /healthz", "get /metrics"}


def test_every_form_of_an_image_gets_the_same_answer(api, folder, tmp_path):
    episode, image = api.create(folder), drawing.draw("cross", 9, 48)
    image.save(path := tmp_path / "q.png")
    with path.open("rb") as file:
        forms = [
            path,
            str(path),
            path.read_bytes(),
            file,
            io.BytesIO(path.read_bytes()),
            image,
            np.asarray(image),
        ]
        answers = list(episode.classify_many(forms))
    assert [each.confidence for each in answers] == pytest.approx(
        [answers[0].confidence] * len(forms), abs=1e-4
    )
    assert [each.name for each in answers[:4]] == [str(path), str(path), "image[2]", str(path)]
    for one in (path, np.asarray(image)):
        with pytest.raises(TypeError, match="several"):
            episode.classify_many(one)


def test_unreadable_queries_keep_their_places(api, folder):
    episode = api.create(folder)
    queries = [b"junk"] * 40 + [
        png("cross", 9),
        folder / "gone.png",
        b"",
        make_zip({"a.png": png("dots", 1)}),
    ]
    codes = [getattr(answer, "code", None) for answer in episode.classify_many(iter(queries))]
    assert codes == ["unsupported_format"] * 40 + [
        None,
        "unreadable_file",
        "empty_file",
        "unsupported_format",
    ]
    with pytest.raises(ImageError, match=r"gone\.png"):
        episode.classify(folder / "gone.png")
    with pytest.raises(FewsightError, match="at least one"):
        episode.classify(png("cross", 9), classes=[])


def test_labels_and_metadata_arrive_exactly(api, monkeypatch):
    labels = ["a\\b", "50%20off", "gear[]", 'Ø "hex" nut', 7]
    images = {label: [Example(png("dots", n), "x.png", {"n": n})] for n, label in enumerate(labels)}
    support = api.create(images).support()
    assert [request.method for request in api.sent if request.method != "GET"] == ["PUT"]
    monkeypatch.setattr(uploads, "PART", 2)
    support += api.create(images).support()
    assert [(each.label, each.name, each.metadata) for each in support] == [
        (str(label), "x.png", {"n": n}) for n, label in enumerate(labels)
    ] * 2


def test_a_stale_change_is_refused_and_a_failed_export_keeps_the_file(api, folder, tmp_path):
    episode = api.create(folder)
    careful = episode.unless_changed(episode.info())
    episode.remove_class("cross")
    with pytest.raises(ApiError, match="stale_version"):
        careful.remove_class("circle")
    (kept := tmp_path / "kept.zip").write_text("mine")
    with pytest.raises(ApiError, match="tag_not_found"):
        episode.export(kept, version="nowhere")
    assert kept.read_text() == "mine"
    with pytest.raises(FewsightError, match="is no id"):
        episode.remove("", "pool")  # which must not empty the pool


def test_many_marks_are_one_version(api, folder):
    episode = api.create(folder)
    one, two, three = (image.id for image in episode.support("cross"))
    box = np.array([0, 0, 0.5, 0.5], np.float32)
    changes = {one: {"boxes": [box]}, two: {"label": 7, "metadata": {"a": 1}}, three: {"role": "holdout"}}
    assert episode.update_images(changes).version == 2
    assert [each.boxes for each in episode.support("cross")] == [[(0, 0, 0.5, 0.5)]]
    assert [(each.id, each.metadata) for each in episode.support("7")] == [(two, {"a": 1})]
    assert [each.id for each in episode.images("holdout")] == [three]


@pytest.mark.parametrize(("options", "requests"), [({}, 1), ({"top_k": 10}, 2), ({"top_k": 10**6}, 3)])
def test_queries_go_in_parts_that_the_limit_on_scores_allows(api, folder, options, requests):
    episode = api.create(folder)
    api._transport.limits.update(max_scores=40, max_classes=20)
    assert len(list(episode.classify_many([png("dots", 1)] * 6, **options))) == 6
    assert sum(request.url.path.endswith("/classify") for request in api.sent) == requests


def test_a_video_is_answered_with_its_times_and_its_damage_in_place(api, folder, tmp_path):
    episode = api.create(folder)
    stills = [drawing.draw(shape, 9, 48) for shape in ("circle", "cross")]
    clip = write_video(tmp_path / "a.mkv", [stills[0], *[stills[1]] * 9], rate=1, g="1", crf="10")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    first, second, *_, last = episode.classify_video(clip, fps=0.5, top_k=1)
    assert [(each.name, each.time, each.label, len(each.scores)) for each in (first, second)] == [
        (str(clip), 0, "circle", 1),
        (str(clip), 2, "cross", 1),
    ]
    assert (first.version, first.fingerprint) == (1, api.model().fingerprint)
    assert (last.code, 2 < last.time < 9) == ("damaged_video", True)
