"""The library on a pretended card: no step may mix its tensors with the CPU's."""

import pytest
import torch

from fewsight import Classifier
from fewsight.encoder import Encoder, find_device
from fewsight.episode.state import FittedState
from fewsight.model import Model
from fewsight.model.network import Network
from fewsight.results import PATCHES
from tests.cuda.pretend import CARD, pretend_card
from tests.cuda.seeded import TINY_DINOV2, config_of, pictures, transformer


@pytest.mark.parametrize(
    "slip",
    [
        lambda card, host: card + host,
        lambda card, host: card.sum() * host,
        lambda card, host: torch.stack([card[0], host[0]]),
        lambda card, host: host[card.argsort()],
        lambda card, host: card.index_add(0, torch.arange(3), card),
        lambda card, host: card.__setitem__(card > 0, host),
        lambda card, host: card.sort().values.numpy(),
        lambda card, host: torch.nn.Linear(3, 3)(card),
        lambda card, host: torch.nn.Linear(3, 3).to(CARD)(host),
        lambda card, host: torch.rand(3, device=card.device, generator=torch.Generator()),
    ],
)
def test_the_pretended_card_refuses_what_cuda_does(slip):
    with pretend_card(), pytest.raises((RuntimeError, TypeError), match="cuda"):
        slip(torch.ones(3, device=CARD), torch.ones(3))


def work(device, monkeypatch, normal):
    """Fits with every kind of image, and gives the confidences of every kind of answer."""
    monkeypatch.setitem(PATCHES, "standard", 36)
    torch.manual_seed(0)
    network = Network(config_of(TINY_DINOV2), transformer(TINY_DINOV2)).eval()
    (model := Model(network, Encoder(network, device))).warm_up()
    monkeypatch.setattr("fewsight.library.classifier.shared_model", lambda *_: model)
    images = pictures(32, 56, classes=3)
    classifier = Classifier.from_images(
        {"a": [*images[0:12:3], images[0][:, ::-1]], "b": images[1:12:3], "c": images[2:6:3]},
        normal=normal,
        holdout={label: images[12 + at : 21 : 3] for at, label in enumerate("abc")},
        pool=images[21:27],
        rejects=[255 - image for image in images[27:30]],
    )
    asked = [
        {"tau0": 1e9, "regions": True, "max_error": 0.5, "coverage": 0.5},
        {"tau0": 1e9, "method": "ipn", "classes": ["a", "b"]},
        {"transductive": not normal},
        {"use_pool": not normal},
    ]
    answers = [answer for options in asked for answer in classifier.classify_many(images[30:], **options)]
    assert len(classifier.report().classes) == 3
    assert all(classifier.regions(index).heatmap for index in (0, 5))
    assert torch.tensor(model.vector(model.encoder.encode(images[:1]))).norm() == pytest.approx(1, abs=1e-3)
    stored = FittedState.from_bytes(classifier._state.to_bytes(), device)
    assert stored.significance.device == classifier._state.significance.device == device
    return [each.confidence for each in (*answers, *classifier.suggest())] + [classifier.evaluate().accuracy]


@pytest.mark.parametrize("normal", [None, "a"])
def test_the_library_keeps_each_step_on_one_device(monkeypatch, normal):
    with pretend_card() as card:  # first, so that no features come from the cache
        on_card = work(card, monkeypatch, normal)
    assert on_card == pytest.approx(work(torch.device("cpu"), monkeypatch, normal), abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("normal", [None, "a"])
def test_the_library_answers_on_a_real_card_as_on_the_cpu(monkeypatch, tmp_path, normal):
    answers = []
    for name in ("cuda", "cpu"):
        monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / name))
        answers.append(work(find_device(name), monkeypatch, normal))
    assert answers[0] == pytest.approx(answers[1], abs=0.01)
