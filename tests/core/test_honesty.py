"""Confidence that an episode hasn't earned: from copies, from its classes' sizes, and from chance."""

import io
import random
from statistics import fmean

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter

from fewsight.encoder.dct_hash import SHAPES as FREQUENCIES
from fewsight.encoder.dct_hash import dct_hash
from fewsight.encoder.features import Features
from fewsight.episode.notices import notices
from fewsight.images import Decoder, square
from fewsight.measure.report import report
from fewsight.nn.grouping import Grouping
from fewsight.results import Options
from fewsight.support.hash_distances import hash_distances
from fewsight.support.near_duplicates import find_repeats
from fewsight.support.order import SupportOrder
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


def test_a_hash_knows_all_eight_orientations():
    def shapes(image):
        return dct_hash(square(image, 224))[:FREQUENCIES, :FREQUENCIES].float()

    upright, other = shapes(clutter(0)), shapes(clutter(1))
    for turn in Image.Transpose:
        distances = hash_distances(upright, shapes(clutter(0).transpose(turn)))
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


def part(seed, shape="circle"):
    """In just the same place each time, and with a surface of its own."""
    grain = np.random.default_rng(seed).normal(0, 3, (224, 224, 1))
    return Image.fromarray((0.8 * np.asarray(draw(shape, 0, 224)) + 10 + grain).astype(np.uint8))


def groups(support, labels, **options):
    ordered = SupportOrder.of(support.embeddings, labels, support.dct_hashes, **options)
    return ordered.first_duplicate[ordered.order.argsort()].tolist()


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_parts_in_one_pose_are_told_from_copies_by_their_grain(embed, alike, fixed_camera):
    first = part(0)
    copies = [
        first.resize((150, 150)),
        Image.open(io.BytesIO(encode(first, "JPEG", quality=85))),
        ImageEnhance.Brightness(first).enhance(1.15),
        first.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        first.transpose(Image.Transpose.ROTATE_90),
        first.crop((6, 2, 223, 221)),
    ]
    images = embed([*map(part, range(6)), *copies])
    for others in (0, 12):
        labels = "a" * 12 + "bc" * (others // 2)
        found = groups(Features.join([images, alike[:others]]), labels, fixed_camera=fixed_camera)
        assert (len(set(found[:6])), set(found[6:12])) == (6, {found[0]})

    support = Features.join([images[:4], alike[:12]])
    grouping = Grouping(torch.tensor([4, 6, 6]))
    holdout, known = ((each.embeddings, each.dct_hashes) for each in (images[4:], support))
    assert find_repeats(holdout, known, grouping, fixed_camera=fixed_camera).tolist() == [-1] * 2 + [0] * 6


def test_an_inspection_keeps_the_parts_of_several_products_apart(embed):
    images = embed(part(seed, SHAPES[seed % 2]) for seed in range(6))
    assert len(set(groups(images, "a" * 6, fixed_camera=True))) == 6


def test_drawings_of_one_shape_are_not_crops_of_each_other():
    hashes = torch.stack([dct_hash(square(draw("triangle", seed), 224)) for seed in range(12)])
    assert len(SupportOrder.of(torch.eye(12), "a" * 12, hashes).first_duplicate.unique()) == 12


def test_frames_from_a_moving_camera_count_as_one(embed, alike):
    frames = embed(clutter(50).crop((30 + step, 30, 130 + step, 130)) for step in range(2))
    found = groups(Features.join([frames, alike[:5]]), "a" * 7)
    assert (found[0] == found[1], len(set(found))) == (True, 6)


@pytest.mark.parametrize("folder", ["data/inspection/pills/val/good", "inputs/assembly/support/good"])
def test_real_parts_under_one_camera_are_not_duplicates(shared_data, embed, alike, folder):
    paths = sorted((shared_data.parent / folder).iterdir())[:8]
    parts = embed(Decoder().as_stored(path.read_bytes()) for path in paths)
    assert len(set(groups(Features.join([parts, alike[:12]]), "a" * 8 + "bc" * 6))) == 20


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
