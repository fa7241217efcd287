"""A classifier as one ONNX file. An export takes a while, so each is made once."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from fewsight import Classifier, FewsightError
from fewsight_client import ApiError, Client, ImageError, ModelError, Offline
from tests.drawing import draw, encode, grainy, png
from tests.portable.runtimes import RUNTIMES, in_onnx_runtime
from tests.servers import Service, Valkey, wait_until
from tests.service.helpers import ok, refused

SHAPES = ("triangle", "circle", "square")
MAX_ERROR = 0.2


QUERIES = [
    *(draw(shape, 50).resize((190, 301)) for shape in SHAPES),
    *(Image.blend(draw("circle", seed), draw("square", seed), 0.5) for seed in range(4)),
    grainy(60, 0),
]


def assert_alike(offline, served):
    """Under int8, these agree so closely only if every pixel and every product is the same."""
    assert (offline.label, offline.unknown, offline.metadata) == (
        served.label,
        served.unknown,
        served.metadata,
    )
    assert offline.familiarity == pytest.approx(served.familiarity, abs=2e-3)
    assert {each.label: each.probability for each in offline.scores} == pytest.approx(
        {each.label: each.probability for each in served.scores}, abs=2e-3
    )


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, valkey):
    with Service(tmp_path_factory.mktemp("service"), checkpoint="fast", redis_url=valkey.url) as server:
        yield server


@pytest.fixture(scope="module")
def episode(service):
    """Its tag is a version behind."""
    with Client(service.url) as client:
        support = {shape: [png(shape, seed) for seed in range(2 + more)] for more, shape in enumerate(SHAPES)}
        episode = client.create(support, id="shapes")
        episode.add({shape: [png(shape, seed) for seed in range(10, 16)] for shape in SHAPES}, "holdout")
        service.client.patch("/episodes/shapes/classes?label=circle", json={"metadata": {"sku": "Ø7"}})
        episode.tag("production")
        episode.add({"ring": [png("ring")]})
        yield episode


@pytest.fixture(scope="module")
def path(episode, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    episode.export(path, version="production", max_error=MAX_ERROR)
    return path


@pytest.fixture(scope="module")
def offline(path):
    return Offline(path, threads=1)


def test_it_says_what_it_is_and_has_only_standard_operators(path, episode, service, offline):
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} | {each.domain for each in model.opset_import} == {""}
    assert [each.name for each in model.graph.input] == ["image"]
    assert json.loads({each.key: each.value for each in model.metadata_props}["labels"]) == sorted(SHAPES)
    info = offline.info
    assert (info.episode, info.version) == ("shapes", episode.info().version - 1)
    assert info.fingerprint == service.client.get("/model").json()["fingerprint"]
    assert (info.max_error, info.metadata) == (MAX_ERROR, {"circle": {"sku": "Ø7"}})


def close_call(episode):
    """Find the blend at which a circle turns into something else."""
    low, high = 0, 1
    for _ in range(10):
        image = Image.blend(draw("circle"), draw("square"), middle := (low + high) / 2)
        if (answer := episode.classify(image, version="production", effort="full")).stage == "local":
            return image
        low, high = (middle, high) if answer.label == "circle" else (low, middle)
    raise AssertionError("No blend is a close call.")


def test_it_answers_as_the_service_does(episode, offline):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    photo = encode(draw("triangle", 60).resize((900, 1200)).rotate(90, expand=True), "JPEG", exif=sideways)
    queries = [*QUERIES, photo, encode(draw("circle", 61).convert("CMYK"), "TIFF"), close_call(episode)]
    served = list(episode.classify_many(queries, version="production", effort="full", max_error=MAX_ERROR))
    for ours, theirs in zip(offline.classify_many(queries), served, strict=True):
        assert_alike(ours, theirs)
        assert (ours.decision, ours.accepted) == (theirs.decision, theirs.accepted)
    assert {each.stage for each in served} == {"global", "local"}
    assert {(each.accepted, each.unknown) for each in served} == {
        (True, False),
        (False, False),
        (False, True),
    }


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_runtime_takes_an_image_of_any_size(runtime, path, offline):
    """Only ONNX Runtime on this processor rounds as the service does."""
    queries = [*QUERIES[:3], QUERIES[-1]]
    answers = runtime(path, [np.asarray(each.convert("RGB")) for each in queries])
    assert [int(each["decision"]) for each in answers] == [2, 0, 1, -1]
    for outputs, expected in zip(answers, offline.classify_many(queries), strict=True):
        assert outputs["probabilities"].max() == pytest.approx(expected.confidence, abs=0.1)
        assert outputs["familiarity"] == pytest.approx(expected.familiarity, abs=0.1)


def test_offline_needs_no_torch(path, tmp_path):
    (tmp_path / "query.png").write_bytes(png("circle", 50))
    code = """if True:
        import sys
        sys.modules.update(torch=None, onnx=None, scipy=None)
        from fewsight_client import Offline
        print(Offline(sys.argv[1]).classify("query.png").decision)"""
    assert subprocess.check_output([sys.executable, "-c", code, path], cwd=tmp_path, text=True) == "circle\n"


def test_an_unreadable_image_keeps_its_place(offline, tmp_path):
    first, second, third = offline.classify_many([b"text", png("circle", 50), tmp_path / "absent.png"])
    assert (first.code, second.label, third.code) == ("unsupported_format", "circle", "unreadable_file")
    with pytest.raises(ImageError, match="empty"):
        offline.classify(b"")


def newer(data):
    body = data[:-64].replace(b"fewsight_format\x12\x011", b"fewsight_format\x12\x012")
    return body + hashlib.sha256(body).hexdigest().encode()


@pytest.mark.parametrize(
    ("change", "code", "says"),
    [
        (lambda data: data[:-1000], "damaged_model", "cut short"),
        (lambda data: b"", "damaged_model", "cut short"),
        (
            lambda data: data[: 10**7] + bytes([data[10**7] ^ 1]) + data[10**7 + 1 :],
            "damaged_model",
            "checksum",
        ),
        (lambda data: b"PK\x03\x04", "unreadable_model", "is a zip"),
        (newer, "newer_model", "upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, tmp_path, change, code, says):
    (other := tmp_path / "other.onnx").write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelError, match=says) as caught:
        Offline(other)
    assert caught.value.code == code


@pytest.mark.usefixtures("path")
def test_what_cant_be_exported_is_refused_and_leaves_no_file(episode, service, tmp_path):
    get = service.client.get
    refused(get("/episodes/shapes/export?max_error=0.1"), 422, "invalid_parameter")
    refused(get("/episodes/shapes/export?format=onnx&version=99"), 404, "version_not_found")
    refused(
        get("/episodes/other/export?format=onnx", headers={"Prefer": "respond-async"}),
        404,
        "episode_not_found",
    )
    with Client(service.url) as client, pytest.raises(ApiError) as caught:
        client.create({"ring": [png("ring")]}).export(tmp_path / "model.onnx", max_error=0.1)
    assert caught.value.code == "no_holdout"
    assert list(tmp_path.iterdir()) == []


def test_a_float32_replica_exports_and_another_hands_the_file_over(episode, service, valkey, tmp_path):
    """AMX and a GPU get the same graph as float32 does: its products are not quantised."""
    with Service(tmp_path, checkpoint="fast", redis_url=valkey.url, cpu_precision="float32") as replica:
        with Client(replica.url) as client:
            served = list(client.episode("shapes").classify_many(QUERIES, effort="full"))
        asked = replica.client.get("/episodes/shapes/export?format=onnx", headers={"Prefer": "respond-async"})
        job = f"/jobs/{ok(asked, 202)['id']}"
        wait_until(lambda: ok(service.client.get(job))["state"] != "running")
    (path := tmp_path / "model.onnx").write_bytes(service.client.get(f"{job}/file").content)
    assert "MatMulInteger" not in {node.op_type for node in onnx.load(path).graph.node}
    for ours, theirs in zip(Offline(path, threads=1).classify_many(QUERIES), served, strict=True):
        assert ours.decision == theirs.decision
        assert (ours.confidence, ours.familiarity) == pytest.approx(
            (theirs.confidence, theirs.familiarity), abs=0.05
        )
    assert service.client.delete(f"{job}/file").status_code == 204
    refused(service.client.get(f"{job}/file"), 404, "file_not_found")


def test_a_plain_get_gives_a_model_that_crops_and_reads_deep_levels(service, tmp_path):
    def frame(level, seed):  # stretched, these differ only by their seeds
        return encode(Image.fromarray(np.asarray(draw("ring", seed).convert("L")).astype(np.uint16) + level))

    levels = {"cold": 2000, "warm": 9000}
    with Client(service.url) as client:
        episode = client.create(
            {key: [frame(level, seed) for seed in range(3)] for key, level in levels.items()},
            crop=(0.1, 0.2, 0.9, 0.7),
        )
        queries = [frame(2100, 7), frame(8800, 7), png("ring")]
        served = list(episode.classify_many(queries, effort="full"))
    reply = service.client.get(f"/episodes/{episode.id}/export?format=onnx", timeout=600)
    assert reply.headers["content-disposition"] == f'attachment; filename="{episode.id}.onnx"'
    (path := tmp_path / "deep.onnx").write_bytes(reply.content)
    for ours, theirs in zip(Offline(path, threads=1).classify_many(queries), served, strict=True):
        assert_alike(ours, theirs)
    assert [each.label for each in served[:2]] == list(levels)
    (whole,) = in_onnx_runtime(path, [np.asarray(draw("ring"))])
    assert whole["probabilities"].max() == pytest.approx(served[2].confidence, abs=2e-3)


def test_the_library_saves_ipn_with_rejects_words_and_the_second_encoder(tmp_path):
    classifier = Classifier.from_images(
        {shape: [png(shape, seed) for seed in range(2)] for shape in SHAPES},
        descriptions={"dots": "a pattern of many small dots"},
        rejects=[png("cross")],
        device="cpu",
    )
    classifier.method = "ipn"
    classifier.save(path := tmp_path / "model.onnx")
    queries = [*QUERIES[2:5], png("dots"), png("cross", 1)]
    served = list(classifier.classify_many(queries, effort="full"))
    for ours, theirs in zip(Offline(path, threads=1).classify_many(queries), served, strict=True):
        assert_alike(ours, theirs)
        assert (ours.decision, len(theirs.encoders)) == (theirs.decision, 2)
    with pytest.raises(FewsightError, match="no holdout"):
        classifier.save(path, max_error=0.1)
    with pytest.raises(FewsightError, match=r"\.onnx"):
        classifier.save(tmp_path / "episode.zip", max_error=0.1)
