"""The bfloat16 path, and when it is chosen. Without AMX, OpenVINO runs the same graphs in float32."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from fewsight.encoder import Encoder, make_encoder
from fewsight.encoder.cores import precisions
from fewsight.encoder.cpu import CpuEncoder
from fewsight.encoder.graph import StandardGraph
from fewsight.errors import FewsightError
from fewsight.images import square
from fewsight.model.checkpoint import load_checkpoint
from tests.core.runtimes import needs_openvino
from tests.cuda.seeded import TINY_DINOV2, TINY_SIGLIP, EncoderWeights, pictures, second_encoder
from tests.drawing import draw

CPU = torch.device("cpu")
pytestmark = needs_openvino


def least_cosine(ours, theirs):
    return float(F.cosine_similarity(ours.float(), theirs.float(), dim=-1).min())


@pytest.fixture
def processor(tmp_path, monkeypatch):
    def pretend(flags, *, openvino_agrees=True):
        (tmp_path / "cpuinfo").write_text(f"flags\t\t: fpu {flags} avx2\n")
        monkeypatch.setattr("fewsight.encoder.cores._PROCESSOR", tmp_path / "cpuinfo")
        monkeypatch.setattr("fewsight.encoder.amx.has_bfloat16", lambda: openvino_agrees)

    monkeypatch.delenv("FEWSIGHT_CPU_PRECISION", raising=False)
    return pretend


@pytest.mark.parametrize("shape", [TINY_DINOV2, TINY_SIGLIP])
def test_it_encodes_glances_and_scans_as_the_reference_does(shape):
    weights = EncoderWeights.of(shape._replace(image_size=224))
    ours, reference, pixels = CpuEncoder(weights, "bfloat16"), Encoder(weights, CPU), pictures(6, 224)
    with ThreadPoolExecutor(3) as pool:
        embeddings = torch.cat([each.embeddings for each in pool.map(ours.encode, zip(pixels))])
    assert least_cosine(embeddings, reference.encode(pixels).embeddings) > 0.999
    assert least_cosine(ours.glance(pixels), CpuEncoder(weights).glance(pixels)) > 0.995
    for rows, columns in ((3, 7), (1, 1), (9, 2)):
        (image,) = pictures(1, rows * shape.patch, columns * shape.patch)
        tokens, features = ours.scan(image, whole=True)
        expected_tokens, expected = reference.scan(image, whole=True)
        assert least_cosine(tokens, expected_tokens) > 0.995
        assert least_cosine(features.embeddings, expected.embeddings) > 0.999
        assert torch.equal(ours.scan(image, whole=False)[0], tokens)


def test_it_keeps_dinov2s_features():
    network, pixels = load_checkpoint("default"), [square(draw("ring"), 224)]
    ours, expected = CpuEncoder(network, "bfloat16"), Encoder(network, CPU).encode(pixels)
    assert ours.agreement > 0.995
    assert least_cosine(ours.encode(pixels).embeddings, expected.embeddings) > 0.995


def test_both_encoders_take_it_on_amx_and_say_so(processor):
    processor("amx_bf16 amx_tile")
    for encoder in (make_encoder(EncoderWeights.of(TINY_DINOV2), CPU), second_encoder(TINY_SIGLIP, CPU)):
        assert encoder.path == "tuned CPU (bfloat16, OpenVINO)"
        assert encoder.fingerprint.endswith("-bfloat16")


def test_int8_serves_if_bfloat16_disagrees(processor, monkeypatch):
    processor("amx_bf16")
    monkeypatch.setattr(StandardGraph, "gelu", lambda self, x, _: self.apply("Neg", x))
    assert make_encoder(EncoderWeights.of(TINY_SIGLIP), CPU).fingerprint == "seeded-int8"


def test_it_needs_amx_an_openvino_that_can_use_it_and_the_operators_leave(processor, monkeypatch, caplog):
    processor("avx512_bf16")
    assert precisions() == ("int8",)
    processor("amx_bf16", openvino_agrees=False)
    assert precisions() == ("int8",)
    processor("amx_bf16")
    assert precisions() == ("bfloat16", "int8")
    for chosen in ("int8", "float32"):
        monkeypatch.setenv("FEWSIGHT_CPU_PRECISION", chosen)
        assert precisions() == (chosen,)
    monkeypatch.setenv("FEWSIGHT_CPU_PRECISION", "half")
    with pytest.raises(FewsightError, match="must be auto, int8 or float32"):
        precisions()
    monkeypatch.delenv("FEWSIGHT_CPU_PRECISION")
    monkeypatch.setitem(sys.modules, "fewsight.encoder.amx", None)
    assert precisions() == ("int8",)
    assert "AMX goes unused" in caplog.text


WATCHED = """
import sys, threading
attempts = []

def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork", "subprocess.Popen"):
        attempts.append(event)
        raise OSError(event)

from fewsight.encoder.cpu import CpuEncoder
from tests.cuda.seeded import TINY_DINOV2, EncoderWeights
sys.addaudithook(refuse)
assert CpuEncoder(EncoderWeights.of(TINY_DINOV2), "bfloat16").agreement > 0.99
assert not attempts, attempts
assert not [thread for thread in threading.enumerate() if "telemetry" in thread.name]
"""


def test_openvino_reports_nothing_and_writes_nothing(tmp_path):
    """Its telemetry is off in CI anyway, so that is hidden from it."""
    hidden = ("CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    subprocess.run([sys.executable, "-c", WATCHED], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
