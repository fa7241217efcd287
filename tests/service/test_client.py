"""fewsight_client, against a real server."""

import hashlib
import inspect
import io
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
import typing
from collections import Counter
from contextlib import contextmanager

import httpx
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
    sources,
    transport,
    uploads,
)
from fewsight_client.options import AnswerOptions, EpisodeOptions, QueryOptions
from tests import drawing
from tests.servers import PATIENCE, Service, free_port
from tests.service.helpers import png
from tests.service.proxy import http_proxy, pass_on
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
    with pytest.raises(ApiError, match="episode_not_found"):
        episode.add(folder)

    made = {f"{request.method.lower()} {request.url.path}" for request in api.sent}
    routes = {f"{method} {path}" for path, methods in schema["paths"].items() for method in methods}
    unused = {
        route
        for route in routes
        if not any(re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), each) for each in made)
    }
    assert unused == {"post /episodes", "post /layouts", "get /healthz", "get /metrics"}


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


def write_split(folder, count=3):
    """A train/val data set: `count` images of each of three classes, and one more held out."""
    for shape in ("circle", "cross", "ring"):
        for split, seeds in (("train", range(count)), ("val", [count])):
            (folder / split / shape).mkdir(parents=True)
            for seed in seeds:
                (folder / split / shape / f"{seed}.png").write_bytes(png(shape, seed, 48))
    return folder


def everything(episode):
    sets = episode.support(), episode.images("holdout"), episode.images("pool")
    return [sorted((image.label, image.name, image.digest) for image in images) for images in sets]


def parts_in(requests):
    return [each for each in requests if each.method == "POST" and each.url.path.startswith("/uploads/")]


def interrupt_at(count):
    def progress(done, total):
        if done >= count:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_folder_resumes_and_is_one_version(api, service, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 4)
    folder, episode = write_split(tmp_path / "set"), api.create({"dots": [png("dots", 1)]})
    with Client(service.url) as other, pytest.raises(KeyboardInterrupt) as caught:
        other.create(folder, id=episode.id, progress=interrupt_at(4))  # once 8 of the 12 have arrived
    assert episode.id in caught.value.__notes__[0]
    assert contents(episode) == {"dots": ["dots[0]"]}
    seen = []
    info = api.create(
        folder, id=episode.id, name="Whole", progress=lambda *counts: seen.append(counts)
    ).info()
    assert (info.version, info.image_count, info.holdout_count, info.name) == (2, 9, 3, "Whole")
    assert (len(parts_in(api.sent)), seen[0], seen[-1]) == (1, (4, 12), (12, 12))
    assert seen == sorted(seen)

    api.sent.clear()
    added = episode.add({"cross": [png("cross", seed) for seed in range(20, 29)]}, replace=True)
    assert (added.version, len(added.added), len(parts_in(api.sent))) == (3, 9, 3)
    assert contents(episode)["cross"] == [f"cross[{n}]" for n in range(9)]


def test_a_file_that_has_changed_is_not_taken_from_an_earlier_try(api, folder, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 4)
    first = folder / "circle/0.png"
    first.write_bytes(png("circle", 5).ljust(100_000))
    with pytest.raises(KeyboardInterrupt):
        api.create(folder, id="rewritten", progress=interrupt_at(2))
    status = first.stat()
    first.write_bytes(png("circle", 6).ljust(100_000))
    os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` leaves it
    stored = api.create(folder, id="rewritten").support("circle")[0]
    assert stored.digest == hashlib.sha256(first.read_bytes()).hexdigest()


def test_what_would_be_refused_is_refused_before_the_images_travel(api, folder, monkeypatch):
    episode = api.create(folder)
    careful = episode.unless_changed(episode.info())
    episode.update(name="Changed")
    monkeypatch.setattr(uploads, "PART", 4)
    api.sent.clear()
    for code, call in (
        ("episode_exists", lambda: api.create(folder, id=episode.id, overwrite=False)),
        ("episode_exists", lambda: api.create(id=episode.id, overwrite=False)),
        ("episode_not_found", lambda: api.episode("nowhere").add(folder)),
        ("stale_version", lambda: careful.add(folder)),
        ("invalid_parameter", lambda: api.create(folder, method="best")),
    ):
        with pytest.raises(ApiError, match=code):
            call()
    (folder / "stray.png").write_bytes(png("dots", 1))
    with pytest.raises(ApiError, match="image_outside_class"):
        api.create(folder)
    assert not parts_in(api.sent)
    assert api.sent[-1].method == "DELETE"
    info = api.create(folder, strays_to_pool=True, overwrite=False).info()
    assert (info.image_count, info.pool_count) == (9, 1)


def test_a_folder_its_zip_and_an_unpacked_export_are_one_episode(api, tmp_path):
    folder = write_split(tmp_path / "set")
    episode = api.create(folder)
    expected = everything(episode)
    assert list(map(len, expected)) == [9, 3, 0]
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder)
    episode.export(tmp_path / "export.zip")
    shutil.unpack_archive(tmp_path / "export.zip", tmp_path / "export")
    for source in (archive, tmp_path / "export"):
        assert everything(api.create(source)) == expected
    for source in (folder, archive):
        (other := api.create()).add(source)
        assert everything(other) == expected
        other.empty("holdout")
        assert other.add(source, "holdout").holdout_count == 3

    (folder / "val/ring/3.png").rename(folder / "val/cross/ring.png")
    held_out = api.create(folder, id=episode.id).images("holdout")
    assert sorted(image.label for image in held_out) == ["circle", "cross", "cross"]


def test_images_in_hand_wait_on_disk(api, monkeypatch):
    """A camera's frames, in one array that it reuses."""

    def frames():
        frame = np.zeros((128, 128, 3), np.uint8)
        for shade in range(100):
            frame[:] = shade
            yield frame

    episode = api.create()
    api._transport.http.event_hooks["request"] = []  # which would keep every part
    monkeypatch.setattr(uploads, "PART", 5)
    monkeypatch.setattr(uploads, "PART_BYTES", 1000)
    tracemalloc.start()
    try:
        assert episode.add(frames(), "pool").pool_count == 100
        assert tracemalloc.get_traced_memory()[1] < 100 * 128 * 128 * 3 / 2
    finally:
        tracemalloc.stop()


def test_an_unreadable_file_is_named_or_left_out(api, folder):
    (folder / "cross/bad.png").write_bytes(b"junk")
    with pytest.raises(ApiError) as caught:
        api.create(folder)
    assert (caught.value.code, [bad.name for bad in caught.value.errors]) == (
        "unreadable_images",
        ["cross/bad.png"],
    )
    (folder / "cross/gone.png").symlink_to("nowhere")
    with pytest.raises(ImageError, match=r"gone\.png: .*No such file"):
        api.create(folder)
    for images, count in ((folder, 9), ({"cross": sorted((folder / "cross").iterdir())}, 3)):
        api.warnings.clear()
        assert api.create(images, skip_unreadable=True).info().image_count == count
        bad, gone = (each for each in api.warnings if each.code == "unreadable_image")
        assert (bad.name.endswith("bad.png"), "No such file" in gone.message) == (True, True)
    with pytest.raises(ImageError, match="No such file"):  # a label file is never left out
        api.create(folder, labels=folder / "gone.csv", skip_unreadable=True)


def test_data_sets_are_read_by_the_servers_rules(api, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PART_BYTES", 100)  # so that the zips are streamed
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


@contextmanager
def behind(answer, **options):
    with http_proxy(answer) as url, Client(url, **options) as client:
        yield client


@pytest.fixture
def hurried(monkeypatch):
    for module in (transport, uploads):
        monkeypatch.setattr(module, "backoff", lambda failures: 0.01)


def is_change(request):
    return "idempotency-key" in request.headers


def dots(count):
    return {
        label: [png("dots", seed, 48) for seed in range(first, count, 2)] for first, label in enumerate("ab")
    }


@pytest.mark.usefixtures("hurried")
def test_a_change_whose_answer_is_lost_lands_once(service, folder):
    tries, jobs = Counter(), set()

    def lose_the_first(request):
        reply = pass_on(request, service)
        if not is_change(request):
            return reply
        if reply.status_code == 202:
            jobs.add(reply.json()["id"])
        tries[key := request.headers["idempotency-key"]] += 1
        return reply if tries[key] > 1 else None

    with behind(lose_the_first) as client:
        episode = client.create(dots(270), overwrite=False)
        assert (episode.info().image_count, episode.info().version, len(jobs)) == (270, 1, len(tries))
        assert episode.unless_changed(episode.info()).add(folder).version == 2
        assert episode.rename_classes({"a": "b", "b": "a"}).version == 3
        assert episode.remove_class("a").version == 4
        assert contents(episode)["b"][0] == "a[0]"
        assert [each.image_count for each in episode.versions()] == [144, 279, 279, 270]
        episode.delete()
    assert set(tries.values()) == {2}


@pytest.mark.usefixtures("hurried")
def test_a_commit_may_outlast_timeouts_where_prefer_is_dropped(service, folder):
    keys, given_up = [], threading.Event()

    def slow(request):
        request.headers.pop("prefer", None)
        reply = pass_on(request, service)
        if is_change(request):
            keys.append(request.headers["idempotency-key"])
            if len(keys) == 1:
                given_up.wait(PATIENCE)  # until the client's own timeout
            given_up.set()
            if len(keys) < 4:
                return httpx.Response(504)
        return reply

    with behind(slow, timeout=1, retries=1) as client:
        info = client.create(folder).info()
    assert (info.version, info.image_count, len(keys), len(set(keys))) == (1, 9, 4, 1)


@pytest.mark.usefixtures("hurried")
def test_an_upload_that_expires_is_staged_again(service, folder):
    expired = []

    def expire_once(request):
        if is_change(request) and not expired:
            expired.append(service.client.delete(f"/uploads/{request.url.params['upload']}"))
        return pass_on(request, service)

    with behind(expire_once) as client:
        assert client.create(folder).info().image_count == 9
    assert expired


def test_an_interrupted_commit_is_cancelled_and_can_be_made_again(api):
    def interrupt_the_job(done, total):
        if is_change(api.sent[-1]):
            raise KeyboardInterrupt

    episode = api.create()
    with pytest.raises(KeyboardInterrupt):
        episode.add(dots(270), progress=interrupt_the_job)
    assert api.job(api.sent[-1].url.path.rpartition("/")[2]).state == "cancelled"
    api.sent.clear()
    info = episode.add(dots(270))
    assert (info.version, info.image_count, parts_in(api.sent)) == (2, 270, [])


def test_a_second_process_joins_the_commit_of_one_that_died(service, folder):
    held = []

    def hold_the_commit(request):
        """The first commit reaches the server only just before the second."""
        if is_change(request):
            held.append(request)
            if len(held) == 1:
                return None
            pass_on(held[0], service)
        return pass_on(request, service)

    with behind(hold_the_commit, retries=0) as client, pytest.raises(UnreachableError):
        client.create(folder, id="joined")
    with behind(hold_the_commit, retries=0) as client:
        assert client.create(folder, id="joined").info().version == 1
        assert len({request.headers["idempotency-key"] for request in held}) == 1
        client.episode("joined").update(name="Renamed")
        assert client.create(folder, id="joined").info().name is None  # a later push is a change of its own


@pytest.mark.usefixtures("hurried")
def test_an_upload_outlives_its_replica(service, tiny, valkey, tmp_path):
    problems = []

    def kill_at_the_commit(request):
        reply = pass_on(request, service if doomed.process.poll() else doomed)
        if reply.status_code == 202:
            doomed.kill()
        if request.url.path.startswith("/jobs/") and reply.json()["problem"]:
            problems.append(reply.json()["problem"]["code"])
        return reply

    with (
        Service(tmp_path, checkpoint=tiny, redis_url=valkey.url, lease_seconds=1) as doomed,
        behind(kill_at_the_commit) as client,
    ):
        info = client.create(dots(270)).info()
    assert (problems, info.version, info.image_count) == (["job_lost"], 1, 270)


@pytest.mark.usefixtures("hurried")
def test_only_what_may_pass_is_sent_again():
    def delete(*statuses, **options):
        replies = [
            status and httpx.Response(status, headers=options.pop("headers", {})) for status in statuses
        ]
        with behind(lambda request: replies.pop(0), **options) as client:
            client.episode("x").delete()
        assert not replies

    start = time.monotonic()
    delete(429, 204, headers={"Retry-After": "1"})
    assert time.monotonic() - start >= 1
    delete(None, 408, 502, 503, 204)
    for statuses, error in (
        ((500, 204), ApiError),
        ((503, 503, 204), ApiError),
        ((None, None, 204), UnreachableError),
        ((504, 503, 504, 503, 204), ApiError),  # a timeout counts if the server is not ready
    ):
        with pytest.raises(error):
            delete(*statuses, retries=1)
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        assert not client.is_ready()


def test_the_commands_for_a_server(service, folder, tmp_path):
    def run(*arguments, status=0):
        command = [service.command[0], *map(str, arguments), "--url", service.url]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "3 classes, 9 images" in run("push", folder, "--episode", "pushed")
    assert "episode_exists" in run("push", folder, "--episode", "pushed", "--no-overwrite", status=2)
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
