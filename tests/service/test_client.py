"""fewsight_client, against a real server."""

import inspect
import io
import json
import re
import subprocess
import sys
import threading
import time
import typing
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fewsight_client import (
    ApiError,
    Client,
    Example,
    FewsightError,
    ImageError,
    UnreachableError,
    results,
    uploads,
)
from fewsight_client.options import AnswerOptions, EpisodeOptions, QueryOptions
from tests import drawing
from tests.servers import free_port
from tests.service.helpers import png
from tests.zips import make_zip


@pytest.fixture
def api(service):
    warnings, sent = [], []
    with Client(service.url, on_warning=warnings.append) as client:
        client.warnings, client.sent = warnings, sent
        client._transport.http.event_hooks["request"] = [sent.append]
        yield client


@pytest.fixture
def folder(tmp_path):
    return drawing.write_classes(tmp_path / "photos", count=3, size=48)


@pytest.fixture(scope="module")
def schema(service):
    return service.client.get("/openapi.json").json()


def contents(episode):
    return {group.label: sorted(image.name for image in group.support) for group in episode.info().classes}


def test_it_imports_nothing_heavy():
    code = "import sys, fewsight_client; print({'torch', 'numpy', 'PIL', 'fewsight'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_its_types_and_keywords_are_the_schemas(schema):
    renamed = {"EpisodeInfo": "Episode", "Evaluation": "VersionEvaluation", "Prediction": "Answer"}
    raised = {"Prediction": {"error"}, "Embedding": {"error"}}
    added = {"EpisodeInfo": {"etag"}, "Embedding": {"model"}}
    models = [
        each for _, each in inspect.getmembers(results, inspect.isclass) if results.Result in each.__mro__[1:]
    ]
    assert len(models) > 25
    for model in models:
        name = model.__name__
        fields = schema["components"]["schemas"][renamed.get(name, name)]["properties"].keys()
        assert model.model_fields.keys() - added.get(name, set()) == fields - raised.get(name, set()), name

    def parameters(path, method):
        return {each["name"] for each in schema["paths"][path][method]["parameters"] if each["in"] == "query"}

    of_the_body = {"filename", "zip_encoding", "label", "empty"}
    for options, path, method in (
        (QueryOptions, "/episodes/{id}/classify", "post"),
        (AnswerOptions, "/episodes/{id}/evaluation", "get"),
        (EpisodeOptions, "/episodes/{id}", "put"),
    ):
        assert typing.get_type_hints(options).keys() == parameters(path, method) - of_the_body


def test_it_reaches_every_route(api, folder, schema, tmp_path):
    assert api.is_ready()
    episode = api.create(folder, name="Tour")
    assert episode.id in [each.id for each in api.episodes()]
    first = episode.support("circle")[0].id
    assert episode.picture(first) and episode.regions(first).heatmap  # noqa: PT018
    assert episode.set_metadata(first, {"sku": 7}).classes[0].support[0].metadata == {"sku": 7}
    assert episode.set_boxes(first, [(0, 0, 0.5, 0.5)]).classes[0].support[0].boxes == [(0, 0, 0.5, 0.5)]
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

    made = {f"{request.method.lower()} {request.url.path}" for request in api.sent}
    routes = {f"{method} {path}" for path, methods in schema["paths"].items() for method in methods}
    unused = {
        route
        for route in routes
        if not any(re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), each) for each in made)
    }
    assert unused == {
        "post /episodes",
        "get /healthz",
        "get /metrics",
    }  # PUT is the one that is safe to retry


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


def test_labels_and_metadata_arrive_exactly(api):
    labels = ["a\\b", "50%20off", "gear[]", 'Ø "hex" nut', 7]
    images = {label: [Example(png("dots", n), "x.png", {"n": n})] for n, label in enumerate(labels)}
    support = api.create(images).support()
    assert [(each.label, each.name, each.metadata) for each in support] == [
        (str(label), "x.png", {"n": n}) for n, label in enumerate(labels)
    ]


def test_an_interrupted_folder_resumes(api, folder, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 2)

    def interrupt(done, total):
        if done >= 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        api.create(folder, id="resumed", progress=interrupt)
    assert "resumed" in caught.value.__notes__[0]
    time.sleep(0.3)
    arrived = api.episode("resumed").info().image_count
    api.sent.clear()
    seen = []
    episode = api.create(folder, id="resumed", name="Whole", progress=lambda *counts: seen.append(counts))
    assert (episode.info().image_count, episode.info().name, seen[-1]) == (9, "Whole", (9, 9))
    assert sum(request.url.path.endswith("/support") for request in api.sent) == (9 - arrived + 1) // 2

    (folder / "cross" / "0.png").unlink()
    assert contents(api.create(folder, id="resumed"))["cross"] == ["1.png", "2.png"]
    episode.add({"cross": [png("cross", seed) for seed in range(20, 25)]}, replace=True)
    assert contents(episode)["cross"] == [f"cross[{n}]" for n in range(5)]


def test_an_unreadable_file_is_named_or_left_out(api, folder):
    (folder / "cross" / "bad.png").write_bytes(b"junk")
    with pytest.raises(ApiError) as caught:
        api.create(folder)
    assert (caught.value.status, caught.value.code, caught.value.errors[0].name) == (
        422,
        "unreadable_images",
        "bad.png",
    )
    assert api.create(folder, skip_unreadable=True).info().image_count == 9
    assert ("unreadable_image", str(folder / "cross/bad.png")) in [
        (each.code, each.name) for each in api.warnings
    ]


def test_data_sets_are_read_by_the_servers_rules(api, tmp_path):
    for split in ("train", "valid"):
        drawing.write_classes(tmp_path / "set" / split, count=1, size=40 + len(split) + (split == "valid"))
    drawing.write_classes(tmp_path / "set" / "@eaDir", count=1)
    info = api.create(tmp_path / "set").info()
    assert (info.class_count, info.image_count, info.holdout_count) == (3, 3, 3)

    (flat := tmp_path / "flat").mkdir()
    for name in "abc":
        (flat / f"{name}.png").write_bytes(png("dots", ord(name)))
    (tmp_path / "mine.csv").write_text("file;label\na.png;Mutter\nb.png;Größe\nz.png;x\n", "utf-8-sig")
    episode = api.create(flat, labels=tmp_path / "mine.csv")
    assert (contents(episode), episode.info().pool_count) == ({"Mutter": ["a.png"], "Größe": ["b.png"]}, 1)
    assert "unmatched_rows" in [each.code for each in api.warnings]
    assert episode.add(flat, "reject").reject_count == 3

    (zips := tmp_path / "zips").mkdir()
    for shape in ("ring", "dots"):
        (zips / f"{shape}.zip").write_bytes(make_zip({"1.png": png(shape, 1)}))
    assert contents(api.create(zips)) == {"dots": ["1.png"], "ring": ["1.png"]}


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


@contextmanager
def scripted(*statuses):
    """A server that gives these answers in turn. None drops the connection."""
    times = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            times.append(time.monotonic())
            if status := statuses[len(times) - 1]:
                self.send_response(status)
                if status == 429:
                    self.send_header("Retry-After", "1")
                self.end_headers()
                self.wfile.write(json.dumps({"days": [], "drift": False}).encode())

        do_GET = do_DELETE = respond  # noqa: N815

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        Client(f"http://127.0.0.1:{server.server_port}") as client,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield client.episode("x"), times
        finally:
            server.shutdown()


def test_only_what_is_safe_is_sent_again():
    with scripted(429, 200) as (episode, times):
        episode.delete()
        assert times[1] - times[0] >= 1
    with scripted(None, 502, 200) as (episode, times):
        assert not episode.activity().drift
    for status, error in ((503, ApiError), (None, UnreachableError)):
        with scripted(status, 200) as (episode, times), pytest.raises(error):
            episode.delete()
        assert len(times) == 1
    with Client(f"http://127.0.0.1:{free_port()}", retries=0) as client:
        assert not client.is_ready()


def test_the_commands_for_a_server(service, folder, tmp_path):
    def run(*arguments, status=0):
        command = [service.command[0], *map(str, arguments), "--url", service.url]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "3 classes, 9 images" in run("push", folder, "--episode", "pushed")
    assert re.search(r"pushed +1 +3 +9", run("list"))
    assert run("tag", "live", "--episode", "pushed") == "live is version 1.\n"
    run("export", "out.zip", "--episode", "pushed", "--version", "live")
    assert (tmp_path / "out.zip").read_bytes().startswith(b"PK")
    (folder / "bad.png").write_bytes(b"junk")
    lines = run(
        "classify", "photos", "--episode", "pushed", "--format", "csv", "--classes", "cross", status=1
    ).splitlines()
    assert lines[1].startswith("photos/bad.png,,")
    assert [line.split(",")[1] for line in lines[2:11]] == ["cross"] * 9
    assert "episode_not_found" in run("classify", "photos", "--episode", "other", status=2)
