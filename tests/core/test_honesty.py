"""Confidence that an episode hasn't earned: from copies, from its classes' sizes, and from chance."""

import io
import random
from statistics import fmean

import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter

from fewsight.encoder.dct_hash import dct_hash
from fewsight.encoder.features import Features
from fewsight.episode.notices import notices
from fewsight.images import square
from fewsight.measure.report import report
from fewsight.results import Options
from fewsight.support.near_duplicates import hash_distances
from fewsight_service.example.plates import plate
from tests.drawing import SHAPES, draw, encode


@pytest.fixture(scope="module")
def embed(model):
    return lambda images: Features.join(list(model.embed(square(image, 224) for image in images)))


def clutter(seed):
    """No two are alike, and none is symmetric."""
    rng, picture = random.Random(seed), Image.new("RGB", (160, 160), "white")
    for _ in range(4):
        picture.paste(draw(rng.choice(SHAPES), rng.random(), 64), (rng.randrange(96), rng.randrange(96)))
    return picture


@pytest.fixture(scope="module")
def alike(embed):
    """Forty images of one kind."""
    return embed(map(clutter, range(40)))


def fit(model, support, labels):
    return model.fit(support.embeddings, labels, support.dct_hashes)


def ask(model, state, support, queries, **options):
    """With no strangers to allow for, a low confidence can only come from the classes' own probabilities."""
    return model.predict(state, queries, support.patches.__getitem__, Options(unknown_below=0, **options))


def codes(state):
    return [notice.code for notice in notices(state, str)]


def test_a_sketch_knows_all_eight_orientations():
    upright, other = (dct_hash(square(clutter(seed), 224)).float() for seed in (0, 1))
    for turn in Image.Transpose:
        distances = hash_distances(upright, dct_hash(square(clutter(0).transpose(turn), 224)).float())
        assert (float(distances.min()) < 2e-3, float(distances[0]) > 0.5) == (True, True)
    assert hash_distances(upright, other).min() > 0.5


@pytest.mark.parametrize("method", ["icrl", "ipn"])
def test_labels_that_mean_nothing_give_answers_near_chance_a_warning_and_no_suspects(model, alike, method):
    state = fit(model, alike[:25], "abcde" * 5)
    assert fmean(answer.confidence for answer in ask(model, state, alike, alike[25:], method=method)) < 0.3
    assert (codes(state), bool(state.suspect.any())) == (["weak_episode"], False)
    assert report(state).accuracy < 0.4


def test_a_few_images_that_share_only_their_light_do_not_make_the_rest_misfiled(model, embed):
    looks = [
        lambda image: ImageEnhance.Brightness(image).enhance(0.4),
        lambda image: image.filter(ImageFilter.GaussianBlur(2)),
        lambda image: ImageEnhance.Sharpness(image).enhance(8),
        lambda image: ImageEnhance.Contrast(image).enhance(2.5),
    ]

    def shot(look, seed):
        return looks[look % 4](plate("good", seed)[0].crop((130, 40 + seed, 400, 300)))

    # All show the same thing, but three of each class's five were taken alike.
    support = embed(shot(seed // 5 + max(0, seed % 5 - 2), seed) for seed in range(20))
    state = fit(model, support, sorted("abcd" * 5))
    answers = ask(model, state, support, embed(shot(n, 30 + n) for n in range(8)))
    assert fmean(answer.confidence for answer in answers) < report(state).accuracy + 0.1 < 0.8


def test_one_image_a_class_is_sure_only_where_the_classes_differ_in_kind(model, embed, alike):
    def confidence(support, queries):
        answers = ask(model, fit(model, support, "abcd"), support, queries)
        return fmean(answer.confidence for answer in answers)

    by_chance = fmean(confidence(alike[start : start + 4], alike[20:]) for start in range(0, 20, 4))
    shapes = embed(draw(shape, seed) for seed in range(3) for shape in SHAPES[:4])
    assert by_chance < 0.63
    assert confidence(shapes[:4], shapes[4:]) > 0.8


def test_copies_flips_and_retakes_are_named_and_left_out_together(model, embed, alike):
    def copies(picture):
        smaller = Image.open(io.BytesIO(encode(picture.reduce(2), "JPEG", quality=70)))
        return (
            picture,
            ImageEnhance.Brightness(smaller).enhance(0.9),
            picture.transpose(Image.Transpose.ROTATE_90),
        )

    tripled = embed(copy for seed in range(9) for copy in copies(clutter(seed)))
    state = fit(model, tripled, [label for label in "abc" * 3 for _ in range(3)])
    named = [
        notice.message.rpartition(": ")[2]
        for notice in notices(state, str)
        if notice.code == "near_duplicates"
    ]
    assert named == [f"{n}, {n + 1}, {n + 2}." for n in range(0, 27, 3)]
    assert report(state).accuracy < 0.6
    assert state.weight.sum() == pytest.approx(3)
    assert "near_duplicates" not in codes(fit(model, alike[:9], "abc" * 3))


def test_different_parts_under_a_fixed_camera_are_not_duplicates(model, embed):
    kinds = ["good"] * 4 + ["pit"] * 4
    state = fit(model, embed(plate(kind, seed)[0] for seed, kind in enumerate(kinds)), kinds)
    assert len(state.near_duplicates.unique()) == 8


def test_plain_images_of_different_colours_are_not_copies(model, embed):
    colours = ("navy", "teal", "darkgreen", "orange", "orange", "crimson")
    state = fit(model, embed(Image.new("RGB", (64, 64), colour) for colour in colours), "aaabbb")
    assert len(state.near_duplicates.unique()) == 5


@pytest.mark.parametrize("grain", [0, 3])
def test_class_size_alone_creates_no_confidence(model, embed, grain):
    def white(seed):
        noise = torch.randint(grain + 1, (64 + seed, 64), generator=torch.Generator().manual_seed(seed))
        return Image.fromarray((255 - noise).byte().numpy()).convert("RGB")

    whites = embed(map(white, range(8)))
    [answer] = ask(model, fit(model, whites[:7], "aaaaaab"), whites, whites[7:])
    assert answer.confidence < 0.65
