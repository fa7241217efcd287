"""The backbones, and each tuned path against the reference. `pytest -m gpu` runs the ones that need CUDA."""

import copy
import json
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch.testing import assert_close

from fewsight.backbones import load_backbone
from fewsight.backbones.hub import fetch
from fewsight.config import BackboneConfig, ModelConfig
from fewsight.encoder import Encoder, make_encoder
from fewsight.encoder.cpu import CpuEncoder
from fewsight.encoder.cuda import CudaEncoder
from fewsight.encoder.features import Features
from fewsight.encoder.lanes import Lane
from fewsight.encoder.scanning import scan
from fewsight.encoder.sessions import RUNTIMES, Session
from fewsight.encoder.views import COLOUR_WIDTH, LAYOUT_WIDTH, LEVELS_WIDTH
from fewsight.episode.state import FittedState
from fewsight.errors import BackboneError, DeviceError
from fewsight.images import resized, square
from fewsight.model import Model
from fewsight.model.checkpoint import load_checkpoint
from fewsight.model.network import Network
from fewsight.results import Options
from tests.core.runtimes import CPU_PRECISIONS
from tests.cuda_errors import OUT_OF_MEMORY, illegal_address
from tests.drawing import SHAPES, draw

CPU = torch.device("cpu")
gpu = pytest.mark.gpu
each_way_to_run_out = pytest.mark.parametrize("out_of_memory", OUT_OF_MEMORY.values(), ids=OUT_OF_MEMORY)


def drawn(size, count=8):
    return [square(draw(SHAPES[seed % 8], seed), size) for seed in range(count)]


def least_cosine(first, second):
    pairs = ((first.embeddings, second.embeddings), (first.patches.flatten(1), second.patches.flatten(1)))
    return min(float(F.cosine_similarity(a.cpu().float(), b.cpu().float()).min()) for a, b in pairs)


def tiny_network():
    torch.manual_seed(0)
    return Network(ModelConfig(backbone=BackboneConfig(name="conv4", image_size=16))).eval()


def saved(model, folder, size=32, architecture=None):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    backbone = BackboneConfig(name=str(folder), image_size=size, architecture=architecture)
    return Network(ModelConfig(backbone=backbone)).eval()


@pytest.fixture(scope="module")
def reference():
    return Encoder(load_checkpoint("default"), CPU).encode(drawn(224))


@torch.no_grad()
def test_our_dinov2_computes_what_transformers_does():
    config = load_checkpoint("fast").config.backbone
    ours, theirs = (
        load_backbone(config),
        transformers.AutoModel.from_pretrained(fetch(config.name, config.revision)),
    )
    pixels = torch.tensor(drawn(112, 1)[0])[None]
    output = theirs(ours.normalise(pixels), output_hidden_states=True)
    earlier = [theirs.layernorm(output.hidden_states[block])[:, 1:].mean(1) for block in (3, 6, 9)]
    expected = (output.last_hidden_state[:, 1:], torch.cat([output.pooler_output, *earlier], dim=1))
    assert_close(tuple(ours(pixels)), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "parameters", "shape"),
    [("conv4", 0.1, (16, 64)), ("resnet12", 12.4, (4, 640)), ("wrn28", 36.5, (64, 640))],
)
def test_the_papers_backbones_have_their_published_sizes(name, parameters, shape):
    backbone = load_backbone(BackboneConfig(name=name)).eval()
    assert round(sum(parameter.numel() for parameter in backbone.parameters()) / 1e6, 1) == parameters
    assert backbone(torch.zeros(1, 32, 32, 3)).patches.shape[1:] == shape


def test_other_hugging_face_models_run_on_the_reference_path_and_say_why(tmp_path):
    resnet = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8, 12, 16], depths=[1] * 4)
    vit = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, image_size=32, patch_size=8
    )
    more = LAYOUT_WIDTH + COLOUR_WIDTH + LEVELS_WIDTH
    for config, shapes in ((resnet, [(2, 72 + more), (2, 1, 16)]), (vit, [(2, 48 + more), (2, 16, 8)])):
        encoder = make_encoder(
            saved(transformers.AutoModel.from_config(config), tmp_path / config.model_type), CPU
        )
        features = encoder.encode(drawn(32, 2))
        assert [features.embeddings.shape, features.patches.shape] == shapes
        assert "only for DINOv2, or a named" in encoder.path


def test_a_users_own_dinov2_gets_the_tuned_path(tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=2, image_size=56
    )
    network = saved(transformers.Dinov2Model(config), tmp_path, size=45)
    encoder = make_encoder(network, CPU)
    assert encoder.path.startswith("tuned")
    assert least_cosine(encoder.encode(drawn(45)), Encoder(network, CPU).encode(drawn(45))) > 0.999


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    """Unlike DINOv2 in every way that an architecture allows, with no weight left at a default that hides a slip."""
    torch.manual_seed(0)
    vision = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 5, "num_attention_heads": 3}
    text = {"hidden_size": 12, "intermediate_size": 4, "num_hidden_layers": 1}
    theirs = transformers.SiglipModel(
        transformers.SiglipConfig(vision_config=vision | {"image_size": 64}, text_config=text)
    ).requires_grad_(False)
    for weight in theirs.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return theirs.vision_model.eval(), saved(theirs, tmp_path_factory.mktemp("siglip"), 224, "siglip")


@pytest.mark.parametrize("size", [(64, 64), (112, 48)])
def test_a_second_architecture_computes_what_transformers_does(siglip, size):
    (theirs, network), pixels = siglip, torch.tensor(resized(draw("ring"), size))[None]
    output = theirs(
        pixels.permute(0, 3, 1, 2) / 127.5 - 1, interpolate_pos_encoding=True, output_hidden_states=True
    )
    earlier = [theirs.post_layernorm(output.hidden_states[block]).mean(1) for block in (1, 2, 3)]
    expected = (output.last_hidden_state, torch.cat([output.pooler_output, *earlier], dim=1))
    assert_close(tuple(network.backbone(pixels)), expected, atol=5e-5, rtol=0)


def test_a_second_architecture_gets_both_tuned_paths(siglip, monkeypatch):
    monkeypatch.setattr("fewsight.encoder.cuda.BATCH_SIZES", (2,))
    _, network = siglip
    pixels, wide = drawn(224, 2), resized(draw("ring"), (112, 48))
    plain, int8, half = Encoder(network, CPU), CpuEncoder(network), CudaEncoder(network, CPU, Lane)
    assert (int8.precision, int8.glance_size) == ("int8", 144)
    expected, (tokens, _) = plain.encode(pixels), plain.scan(wide, whole=False)
    assert tokens.shape == (3, 7, 2, 48)
    for encoder in (int8, half):
        assert least_cosine(encoder.encode(pixels), expected) > 0.999
        scanned, _ = encoder.scan(wide, whole=False)
        assert F.cosine_similarity(scanned.float(), tokens.float(), dim=-1).min() > 0.995


@pytest.mark.parametrize("precision", CPU_PRECISIONS)
def test_the_graph_computes_the_second_architectures_gelu(siglip, precision):
    """The two kinds of GELU differ by less than rounding does, so this compares a block in float32."""
    block, x = copy.deepcopy(siglip[1].backbone.blocks[0]).bfloat16().float(), torch.randn(1, 9, 48)
    graph = RUNTIMES[precision].graph()
    output = graph.block("x", block, torch.tensor([3, 5]), exact=True)
    (y,) = Session(graph.serialise({"x": 48}, [output]), RUNTIMES["int8"]).run(x=x)
    assert_close(y, block(x), atol=2e-5, rtol=0)


def test_a_checkpoint_that_names_no_architecture_keeps_its_features(siglip):
    """Its heads were trained on the first token, where the architecture gives the attention pool's output."""
    theirs, network = siglip
    backbone = load_backbone(replace(network.config.backbone, architecture=None, image_size=64))
    pixels = torch.tensor(drawn(64, 1)[0])[None]
    assert_close(
        backbone(pixels).summaries[:, :48], theirs(backbone.normalise(pixels)).last_hidden_state[:, 0]
    )


@pytest.mark.parametrize(
    ("architecture", "message"), [("dinov2", "is not a dinov2 model"), ("clip", "only dinov2, siglip")]
)
def test_a_wrong_architecture_is_refused(siglip, architecture, message):
    with pytest.raises(BackboneError, match=message):
        load_backbone(replace(siglip[1].config.backbone, architecture=architecture))


@torch.no_grad()
def test_outlier_neurons_stay_out_of_int8_or_else_the_reference_path_says_why(tmp_path, monkeypatch):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=2, image_size=56
    )
    network = saved(transformers.Dinov2Model(config), tmp_path, size=56)
    block = network.backbone.blocks[2]
    block.mlp.fc1.bias[7] = 1000
    block.mlp.fc2.weight.mul_(30)[:, 7] = 0
    encoder = make_encoder(network, CPU)
    assert encoder.path.startswith("tuned")
    assert least_cosine(encoder.encode(drawn(56)), Encoder(network, CPU).encode(drawn(56))) > 0.999

    monkeypatch.setattr("fewsight.encoder.outliers._OUTLIER_RATIO", float("inf"))
    assert "reference (float32): int8 would change" in make_encoder(network, CPU).path


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(BackboneError, match="don't load as an image backbone"):
        load_backbone(BackboneConfig(name=str(tmp_path)))


def test_the_tuned_cpu_path_is_the_default_and_matches_the_reference(model, reference):
    assert model.encoder.path.startswith("tuned CPU")
    assert least_cosine(model.encoder.encode(drawn(224)), reference) > 0.98


def test_cpu_features_depend_on_neither_the_batch_nor_the_other_streams(model):
    together, streamed = model.encoder.encode(drawn(224)), Features.join(list(model.embed(drawn(224))))
    assert least_cosine(together, streamed) > 0.99999


def test_reference_features_do_not_depend_on_the_batch_even_in_their_last_bit():
    encoder, pixels = Encoder(tiny_network(), CPU), drawn(16, 64)
    alone = Features.join([encoder.encode([image]) for image in pixels])
    assert torch.equal(encoder.encode(pixels).embeddings, alone.embeddings)


@each_way_to_run_out
def test_a_batch_that_does_not_fit_is_split_and_keeps_its_order(out_of_memory):
    class Cramped(Encoder):
        room = 2

        def _encode(self, pixels):
            if len(pixels) > self.room:
                raise out_of_memory()
            return super()._encode(pixels)

    cramped = Cramped(tiny_network(), CPU)
    assert_close(
        cramped.encode(drawn(16, 7)).embeddings, Encoder(tiny_network(), CPU).encode(drawn(16, 7)).embeddings
    )
    cramped.room = 0
    with pytest.raises(DeviceError, match="too little free memory"):
        cramped.encode(drawn(16, 2))


class CrampedLane(Lane):
    """Like a graph, it overwrites its last output; like a small card, it has no room for 8 images."""

    def _prepare(self, forward, pixels):
        if len(pixels) >= 8:
            raise torch.OutOfMemoryError
        output = forward(pixels)

        def replay():
            fresh = forward(pixels)
            return Features(output.embeddings.copy_(fresh.embeddings), output.patches.copy_(fresh.patches))

        return replay


def test_lanes_pad_split_and_keep_concurrent_batches_apart():
    encoder, pixels = CudaEncoder(tiny_network(), CPU, CrampedLane), drawn(16, 11)
    expected = Encoder(tiny_network(), CPU).encode(pixels)
    assert encoder.max_batch == 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda start: encoder.encode(pixels[start:]), range(11)))
    for start, result in enumerate(results):
        assert_close(result.embeddings, expected.embeddings[start:], atol=1e-3, rtol=0)


def test_a_fatal_error_is_not_taken_for_a_lack_of_memory():
    class Failing(Lane):
        def _prepare(self, forward, pixels):
            raise illegal_address()

    with pytest.raises(torch.AcceleratorError, match="illegal"):
        CudaEncoder(tiny_network(), CPU, Failing)


@each_way_to_run_out
def test_no_graph_survives_a_capture_that_ran_out_of_memory(out_of_memory):
    """Destroying the failed graph frees the workspace of the others on its stream."""
    lanes = weakref.WeakSet()

    class SecondIsCramped(Lane):
        def _prepare(self, forward, pixels):
            lanes.add(self)
            assert not any(hasattr(lane, "spoiled") for lane in lanes)
            if len(lanes) == 2 and len(pixels) > 2:
                self.spoiled = self  # a cycle, as a traceback makes
                raise out_of_memory()
            return super()._prepare(forward, pixels)

    encoder = CudaEncoder(tiny_network(), CPU, SecondIsCramped)
    assert [lane.max_batch for lane in lanes] == [encoder.max_batch] * 2 == [2, 2]


def test_each_precision_has_its_own_cache_keys(model):
    network = tiny_network()
    single, half = (Model(network, each) for each in (Encoder(network, CPU), CudaEncoder(network, CPU, Lane)))
    assert single.fingerprint == half.fingerprint
    assert single.encoder.fingerprint != half.encoder.fingerprint
    assert single.state_key != half.state_key
    assert model.encoder.fingerprint != Encoder(load_checkpoint("default"), CPU).fingerprint


def test_half_precision_keeps_dinov2s_features(monkeypatch, reference):
    monkeypatch.setattr("fewsight.encoder.cuda.BATCH_SIZES", (1,))
    monkeypatch.setattr(CudaEncoder, "streams", 1)
    encoder = CudaEncoder(load_checkpoint("default"), CPU, Lane)
    assert least_cosine(encoder.encode(drawn(224, 1)), reference[:1]) > 0.999


@gpu
def test_cuda_matches_the_reference_in_every_batch_size_from_several_threads(reference):
    encoder, pixels = Model.load(device="cuda").encoder, drawn(224) * 5
    assert "CUDA graphs" in encoder.path
    with ThreadPoolExecutor(4) as pool:
        for features in pool.map(lambda count: encoder.encode(pixels[:count]), range(1, 41)):
            assert least_cosine(features, reference[[row % 8 for row in range(len(features))]]) > 0.999


@gpu
@pytest.mark.parametrize("options", [Options(tau0=1e9, transductive=True), Options(method="ipn", tau0=1e9)])
def test_the_heads_answer_on_cuda_as_on_the_cpu(model, reference, options):
    answers = []
    for each in (model, Model.load(device="cuda")):
        state = FittedState.from_bytes(each.fit(reference.embeddings[:6], "aaabbc").to_bytes(), each.device)
        predictions = each.predict(state, reference, lambda rows: reference.patches[rows], options)
        answers.append([prediction.confidence for prediction in predictions])
    assert answers[1] == pytest.approx(answers[0], abs=0.01)


def test_every_path_scans_an_image_in_its_own_proportions_alike(model, monkeypatch):
    monkeypatch.setattr("fewsight.encoder.cuda.BATCH_SIZES", (1,))
    monkeypatch.setattr(CudaEncoder, "streams", 1)
    assert_scans_match(model.encoder, CudaEncoder(load_checkpoint("fast"), CPU, Lane))


@gpu
def test_cuda_scans_as_the_reference_does():
    assert_scans_match(Model.load(device="cuda").encoder)


def assert_scans_match(*encoders):
    pixels = resized(draw("ring"), (196, 56))
    expected, _ = Encoder(load_checkpoint("default"), CPU).scan(pixels, whole=False)
    assert expected.shape == (4, 14, 2, 384)
    for encoder in encoders:
        tokens, features = encoder.scan(pixels, whole=True)
        cosines = F.cosine_similarity(tokens.cpu().float(), expected.float(), dim=-1)
        assert cosines.mean() > 0.98
        assert cosines.min() > 0.9  # int8 rounds a few tokens coarsely
        assert torch.equal(encoder.scan(pixels, whole=False)[0], tokens)
        assert features.patches.shape == (1, 64, 384)


def test_a_turned_scan_is_turned_back(model):
    (picture := Image.new("RGB", (448, 224), "white")).paste("red", (20, 20, 60, 60))
    views = torch.cat([scan(model.encoder, picture, kind) for kind in ("upright", "turned")]).float()
    oddness = (views - views.mean((1, 2), keepdim=True)).flatten(3).norm(dim=-1)
    assert [
        divmod(int(view.argmax()), 23) <= (3, 3) and int(view.argmax()) % 23 <= 3 for view in oddness
    ] == [True] * 4
