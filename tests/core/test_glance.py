from dataclasses import replace

import pytest
import torch

from fewsight.encoder.features import Features
from fewsight.episode.early import exit_for
from fewsight.episode.state import FittedState
from fewsight.images import Decoder
from fewsight.results import Options
from tests.drawing import png
from tests.fixtures.pinned import at_a_glance

SHAPES = ("circle", "cross", "stripes", "triangle")
LABELS = [shape for shape in SHAPES for _ in range(7)]


def embed(model, files):
    return Features.join(list(model.embed((Decoder().pixels(data, 224) for data in files), to_keep=True)))


@pytest.fixture(scope="module")
def support(model):
    return embed(model, [png(shape, seed) for seed, shape in enumerate(LABELS)])


@pytest.fixture(scope="module")
def state(model, support):
    return FittedState.from_bytes(model.fit(support.embeddings, LABELS, glances=support.glances).to_bytes())


def test_a_glance_answers_plain_cases_alone_or_together_and_leaves_strangers(model, state):
    shapes = [*SHAPES * 3, "dots", "grid"]
    glances = embed(model, [png(shape, 100 + seed) for seed, shape in enumerate(shapes)]).glances
    answers = at_a_glance(model.heads, state, glances, Options())
    given = [
        (each.label, each.effort, each.unknown) == (shape, "glance", False)
        for each, shape in zip(answers, shapes, strict=True)
        if each
    ]
    assert (len(given) >= 4, all(given), answers[-2:]) == (True, True, [None, None])
    for answer, glance in zip(answers, glances, strict=True):
        (alone,) = at_a_glance(model.heads, state, glance[None], Options())
        assert (alone and alone.confidence) == (answer and pytest.approx(answer.confidence, abs=1e-4))
    assert at_a_glance(model.heads, state, glances, Options(tau0=1e9)) == [None] * len(shapes)


@pytest.mark.parametrize(
    "asked",
    [
        {"effort": "full"},
        {"max_error": 0.1},
        {"coverage": 0.9},
        {"regions": True},
        {"transductive": True},
        {"unknown_below": 0.3},
    ],
)
def test_some_options_always_take_the_full_look(state, asked):
    assert exit_for(state, "glance", Options()) is state.glance is not None
    assert exit_for(state, "glance", replace(Options(), **asked)) is None


def test_an_episode_that_cant_show_a_glance_to_be_safe_never_glances(model, support):
    blurred = support.glances[torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))]
    assert model.fit(support.embeddings, LABELS, glances=blurred).glance is None
    assert model.fit(support.embeddings[::2], LABELS[::2], glances=support.glances[::2]).glance is None
    assert (
        model.fit(support.embeddings, LABELS, rejects=support.embeddings[:1], glances=support.glances).glance
        is None
    )
