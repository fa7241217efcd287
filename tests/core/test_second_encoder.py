"""The second encoder and the text tower: a tiny SigLIP against `transformers`, and then the published one."""

import json
import shutil
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, processors
from torch.testing import assert_close

from fewsight.backbones import fetch_towers, load_backbone
from fewsight.backbones.architectures import ARCHITECTURES
from fewsight.backbones.text import Vocabulary
from fewsight.config import BackboneConfig, ModelConfig
from fewsight.encoder import make_encoder
from fewsight.encoder.cores import PATHS
from fewsight.encoder.second import SecondEncoder, second_widths
from fewsight.encoder.sessions import Session
from fewsight.encoder.text import TextEncoder, has_text
from fewsight.errors import BackboneError
from fewsight.images import square
from fewsight.model.network import Network
from tests.core.runtimes import CPU_PRECISIONS
from tests.drawing import SHAPES, draw

CPU = torch.device("cpu")
SIGLIP2 = BackboneConfig(
    "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", 224, "siglip"
)
TOKENS = ["<pad>", "<eos>", "<unk>", *string.ascii_letters, *" .-{}<>"]
WIDTH = 48


def drawn(size, count=3):
    return [square(draw(SHAPES[seed], seed), size) for seed in range(count)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its tokenizer reads one character a token. No weight is left at a default that hides a slip."""
    torch.manual_seed(0)
    shape = {"hidden_size": WIDTH, "intermediate_size": 80, "num_attention_heads": 3}
    vision = shape | {"num_hidden_layers": 4, "image_size": 64}
    text = shape | {"num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": len(TOKENS)}
    config = transformers.SiglipConfig(vision_config=vision, text_config=text)
    theirs = transformers.SiglipModel(config).eval().requires_grad_(False)
    for weight in theirs.parameters():
        weight += 0.1 * torch.randn_like(weight)
    theirs.save_pretrained(folder := tmp_path_factory.mktemp("siglip"))
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(TOKENS)}, [], unk_token="<unk>"))
    tokenizer.add_special_tokens(TOKENS[:3])
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>", "pad_token": "<pad>"}))
    return theirs, BackboneConfig(str(folder), None, 64, "siglip")


@pytest.fixture
def config(tiny):
    return tiny[1]


def copied(config, folder, *names):
    for name in names:
        shutil.copy(Path(config.name, name), folder)
    return replace(config, name=str(folder))


def their_text(theirs, *sentences):
    """The unit mean of the sentences' unit vectors."""
    tokens = [([*map(TOKENS.index, sentence), 1] + [0] * 64)[:64] for sentence in sentences]
    return F.normalize(F.normalize(theirs.text_model(torch.tensor(tokens)).pooler_output).mean(0), dim=0)


@pytest.mark.parametrize("precision", ["float32", "float16", *CPU_PRECISIONS])
def test_every_path_gives_the_views_that_transformers_does(tiny, precision):
    (theirs, config), pixels = tiny, drawn(64)
    tower, batch = theirs.vision_model, torch.stack(list(map(torch.tensor, pixels)))
    output = tower(batch.permute(0, 3, 1, 2) / 127.5 - 1, output_hidden_states=True)
    means = [tower.post_layernorm(output.hidden_states[block]).mean(1) for block in (2, 3)]
    expected = torch.cat([F.normalize(view) for view in (output.pooler_output, *means)], dim=1)

    encoder = SecondEncoder(config, CPU, precision)
    embeddings = torch.cat(list(encoder.stream(encoder.embed, pixels)))
    assert_close(embeddings, expected.half(), atol=0.02 if precision in PATHS else 2e-3, rtol=0)
    assert_close(encoder.embed(pixels), embeddings, atol=1e-3, rtol=0)
    assert encoder.activate(pixels).summaries.shape == (3, 4 * WIDTH)
    assert encoder.embed([]).shape == (0, 3 * WIDTH)
    assert encoder.fingerprint.endswith(f"-{precision}")
    assert precision in encoder.path


def test_squares_of_other_sizes_are_resized(config):
    encoder, pixels = SecondEncoder(config, CPU), [drawn(size, 1)[0] for size in (40, 64, 150)]
    fitted = [square(Image.fromarray(image), 64) for image in pixels]
    assert torch.equal(encoder.embed(pixels), encoder.embed(fitted))


def test_the_widths_need_only_the_models_settings(config, tmp_path):
    assert second_widths(copied(config, tmp_path, "config.json")) == (WIDTH,) * 3
    with pytest.raises(BackboneError, match="is not a dinov2 model"):
        second_widths(replace(config, architecture=None))


def test_the_weights_load_once_on_first_use_and_change_no_attribute(config, monkeypatch):
    loaded = []
    monkeypatch.setattr(
        "fewsight.encoder.second.load_backbone", lambda each: loaded.append(load_backbone(each)) or loaded[-1]
    )
    encoder = SecondEncoder(config, CPU)
    before = (encoder.fingerprint, encoder.path, encoder.size, encoder.streams, encoder.max_batch)
    with encoder.on_one_core():
        assert not loaded
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(encoder.embed, [drawn(64, 1)] * 4)
    assert_close(others, [first] * 3, atol=1e-3, rtol=0)
    assert [len(backbone.blocks) for backbone in loaded] == [0]
    assert before == (encoder.fingerprint, encoder.path, encoder.size, encoder.streams, encoder.max_batch)


def test_a_precision_that_disagrees_gives_nothing_under_its_fingerprint(config, monkeypatch):
    monkeypatch.setattr("fewsight.encoder.second.LEAST_AGREEMENT", 1.1)
    with pytest.raises(BackboneError, match="int8 would change its features too much"):
        SecondEncoder(config, CPU, "int8").embed(drawn(64, 1))


def test_a_model_without_a_revision_is_known_by_its_weights(config, tmp_path):
    copy = copied(config, tmp_path, "config.json", "model.safetensors")
    before, weights = SecondEncoder(copy, CPU).fingerprint, tmp_path / "model.safetensors"
    assert SecondEncoder(copy, CPU).fingerprint == before
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert SecondEncoder(copy, CPU).fingerprint != before


def test_the_two_encoders_share_the_cores(config, monkeypatch):
    encoders = make_encoder(Network(ModelConfig(config)).eval(), CPU), SecondEncoder(config, CPU)
    encoders[1].load()
    spread, run = [], Session.run
    monkeypatch.setattr(
        Session, "run", lambda self, **inputs: spread.append(inputs["is_alone"]) or run(self, **inputs)
    )
    for busy, other in (encoders, encoders[::-1]):
        spread.clear()
        with busy.on_one_core():
            other.activate(drawn(64, 1))
        other.activate(drawn(64, 1))
        assert spread == [False, False, True, True]


@pytest.mark.parametrize("precision", ["float32", *CPU_PRECISIONS])
def test_every_path_reads_text_as_transformers_does(tiny, precision):
    theirs, config = tiny
    texts = {"Red Fox": "red fox", " a\n {b}  {} ": "a {b} {}", "x<eos><pad>": "x<eos><pad>", "": ""}
    expected = [their_text(theirs, text) for text in texts.values()]
    encoder = TextEncoder(config, CPU, precision)
    assert_close(
        encoder(list(texts)), torch.stack(expected), atol=0.02 if precision in PATHS else 1e-5, rtol=0
    )
    assert encoder.load() == precision
    assert encoder([]).shape == (0, WIDTH)
    assert (encoder.scale, encoder.bias) == (float(theirs.logit_scale.exp()), float(theirs.logit_bias))


@pytest.mark.parametrize("parts", [["a" * 63], ["a" * 32, "b" * 32], [letter * 60 for letter in "abcde"]])
def test_a_long_description_is_read_whole(tiny, parts):
    theirs, config = tiny
    assert_close(TextEncoder(config, CPU, "float32")(["".join(parts)])[0], their_text(theirs, *parts))


def test_a_descriptions_vector_depends_on_neither_its_batch_nor_the_cache(config, monkeypatch):
    monkeypatch.setattr("fewsight.encoder.text._VECTORS_KEPT", 2)
    encoder, texts = TextEncoder(config, CPU), ["cat", "dog", "long " * 50, "cat", "owl"]
    alone = torch.cat([TextEncoder(config, CPU)([text]) for text in texts])
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(vectors, alone) for vectors in pool.map(encoder, [texts] * 3))

    read, vectors = [], Vocabulary.vectors
    monkeypatch.setattr(Vocabulary, "vectors", lambda *given: read.append(1) or vectors(*given))
    for text, reads in (("a", 1), ("b", 2), ("A", 2), ("c", 3), ("a", 3), ("b", 4)):
        assert encoder([text]).mul_(2).norm() == pytest.approx(2)
        assert len(read) == reads


def test_text_falls_back_on_float32_if_no_precision_agrees(config, monkeypatch):
    monkeypatch.setattr("fewsight.encoder.text._LEAST_AGREEMENT", 1.1)
    encoder = TextEncoder(config, CPU)
    assert encoder.load() == "float32"
    assert torch.equal(encoder(["cat"]), TextEncoder(config, CPU, "float32")(["cat"]))


def test_a_model_without_a_text_tower_or_its_tokenizer_is_refused(config, tmp_path):
    assert [has_text(replace(config, architecture=name)) for name in ("siglip", "dinov2", None)] == [1, 0, 0]
    transformers.Dinov2Config(architectures=["Dinov2Model"]).save_pretrained(tmp_path)
    with pytest.raises(BackboneError, match="has no text tower"):
        TextEncoder(BackboneConfig(str(tmp_path)), CPU)
    with pytest.raises(BackboneError, match="don't load as a text tower"):
        TextEncoder(copied(config, tmp_path, "config.json", "model.safetensors"), CPU)(["cat"])


def test_siglip2s_tokens_are_those_of_transformers():
    folder = fetch_towers(SIGLIP2)
    ours = Vocabulary(folder, ARCHITECTURES["siglip"].text, 64)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in ("A Photo of {Éclairs}.", "猫 🐱 قطة", "speed_limit 30", ""):
        assert ours.windows(text) == [theirs(text.lower(), padding="max_length", max_length=64).input_ids]
    ((*text, end),) = (filter(None, window) for window in ours.windows("<eos><pad><bos> \ud83d"))
    assert (theirs.decode(text), end) == ("<eos><pad><bos> ?", theirs.eos_token_id)
    assert not set(text) & set(theirs.all_special_ids)


def test_siglip2_names_colours_on_the_tuned_path_and_leaves_its_file_unmapped():
    colours = ["red", "green", "blue"]
    pixels = [square(Image.new("RGB", (8, 8), colour), 224) for colour in colours]
    images, words = SecondEncoder(SIGLIP2, CPU), TextEncoder(SIGLIP2, CPU)
    views, vectors = images.embed(pixels).float().unflatten(1, (3, 768)), words(colours)
    assert (views[:, 0] @ vectors.T).argmax(1).tolist() == [0, 1, 2]
    assert words.load() == images.precision
    if sys.platform == "linux":
        weights = (fetch_towers(SIGLIP2) / "model.safetensors").resolve()
        assert str(weights) not in Path("/proc/self/maps").read_text()

    expected = SecondEncoder(SIGLIP2, CPU, "float32").embed(pixels[:1]).float().view(3, 768)
    assert F.cosine_similarity(views[0], expected).min() > 0.98
    assert TextEncoder(SIGLIP2, CPU, "float32")(colours[:1])[0] @ vectors[0] > 0.99


@pytest.mark.gpu
def test_siglip2_sees_in_half_precision_on_cuda_as_in_float32():
    pixels = [*drawn(224, 6), *(square(Image.new("RGB", (8, 8), grey), 224) for grey in ("black", "white"))]
    ours, expected = (
        encoder.embed(pixels).cpu().float().unflatten(1, (3, 768))
        for encoder in (
            SecondEncoder(SIGLIP2, torch.device("cuda:0")),
            SecondEncoder(SIGLIP2, CPU, "float32"),
        )
    )
    assert F.cosine_similarity(ours, expected, dim=-1).min() > 0.999
