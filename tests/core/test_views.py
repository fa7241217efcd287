"""What an episode can see, and how it weighs that: layout, colour, a second encoder and words."""

import random

import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from torch.testing import assert_close

from fewsight import Classifier
from fewsight.config import View
from fewsight.encoder.views import colour, layout_and_centre
from fewsight.nn import shares
from fewsight.nn.cosine import Prototypes
from fewsight.nn.evidence import Evidence
from fewsight.nn.grouping import Grouping
from fewsight.nn.views import ViewMixer
from fewsight.nn.words import Words
from tests.drawing import SHAPES, draw


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def clusters(way, shots, channels, noise):
    """Unit vectors around their classes' centres, class by class."""
    centres = torch.randn(way, channels).repeat_interleave(shots, 0)
    return F.normalize(centres + noise * torch.randn_like(centres))


def test_the_gradient_is_that_of_refitting_without_each_image():
    truth, logs = torch.arange(3).repeat(4), torch.randn(4, dtype=torch.float64, requires_grad=True)
    views, labels = F.normalize(torch.randn(2, 12, 5).double(), dim=2), F.one_hot(truth).double()
    cosines, targets, loss = views @ views.mT, labels - labels.mean(0), 0
    kernel = torch.tensordot(logs[:2].softmax(0), cosines, 1) + logs[2].exp() * torch.eye(12)
    for row in range(12):
        rest = torch.arange(12) != row
        said = kernel[row, rest] @ torch.linalg.solve(kernel[rest][:, rest], targets[rest])
        loss -= (0.9 * (logs[3].exp() * said).softmax(0)[truth[row]] + 0.1 / 3).log()
    assert_close(shares.loss_gradient(cosines, labels, logs.detach()), torch.autograd.grad(loss, logs)[0])


def test_a_view_that_tells_the_classes_apart_gains_on_its_prior():
    mixer = ViewMixer([View("object", 32, 9.0), View("colour", 32, 1.0)], may_reduce=True)
    embeddings = torch.cat([F.normalize(torch.randn(40, 32)), clusters(4, 10, 32, 1.0)], 1)
    assert mixer(embeddings, Grouping(torch.full((4,), 10))).by_kind()["colour"] > 3 * 0.1


def test_a_large_episode_keeps_fewer_channels_and_nearly_the_same_cosines():
    mixer = ViewMixer([View("object", 900, 1.0), View("layout", 900, 1.0)], may_reduce=True)
    embeddings = torch.cat([clusters(100, 6, 900, 0.3) for _ in range(2)], 1)
    mix = mixer(embeddings, Grouping(torch.full((100,), 6)))
    reduced, whole = mix(embeddings), torch.cat(mix.unit_views(embeddings), 1) / 2**0.5
    assert reduced.shape[1] < 1100
    assert_close(reduced @ reduced.T, whole @ whole.T, atol=0.06, rtol=0)


def test_the_evidence_tells_wrong_labels_from_overlap_and_from_chance():
    def weigh(embeddings):
        alike = Prototypes(embeddings, torch.ones(60), Grouping(torch.full((3,), 20)))
        return Evidence.weigh(alike, alike, torch.tensor(10.0).log())

    apart, order = clusters(3, 20, 64, 0.5), torch.arange(60)
    order[::5] = order[::5].roll(4)  # a fifth of each class belongs to the next
    misfiled, overlapping = weigh(apart[order]), weigh(clusters(3, 20, 64, 5.0))
    assert (weigh(apart).misfiled < 0.05, 0.2 < misfiled.misfiled < 0.45) == (True, True)
    assert (overlapping.misfiled < 0.15, overlapping.meaningful > 0.99) == (True, True)
    assert weigh(apart[torch.randperm(60)]).meaningful < 0.5


def test_words_count_as_far_as_the_labels_bear_them_out():
    texts, truth = torch.eye(64)[:4], torch.arange(4).repeat(5)
    images = F.normalize(0.3 * texts[truth] + torch.randn(20, 64))
    images[:, :4] = 0.05 + 0.04 * texts[truth, :4] + 0.01 * torch.randn(20, 4)
    logits = F.one_hot(truth) + torch.randn(20, 4)
    right, wrong = (
        Words.fit(0, each, images, truth, logits, torch.tensor(0.02)) for each in (texts, texts.roll(1, 0))
    )
    assert (right.share > 0.4, wrong.share < 0.1) == (True, True)


def test_the_layout_knows_left_from_right_and_the_histogram_light_from_dark():
    patches = torch.zeros(16, 16, 64)
    patches[:, :4, 0] = 1
    layouts, _ = layout_and_centre(torch.stack([patches, patches.flip(1)]).flatten(1, 2))
    assert layouts[0] @ layouts[1] < 0
    dark, darker, light = (colour(torch.full((224, 224, 3), level).byte()) for level in (90, 80, 190))
    assert float(dark @ dark) == pytest.approx(1, abs=1e-5)
    assert (dark @ darker > 0.8, dark @ light < 0.1) == (True, True)


def bracket(is_mirrored, rng):
    image = Image.new("RGB", (224, 224), tuple(rng.randint(200, 250) for _ in range(3)))
    x, y, r = rng.uniform(100, 124), rng.uniform(100, 124), rng.uniform(55, 75)
    corners = [(-0.7, -1), (-0.2, -1), (-0.2, 0.5), (0.7, 0.5), (0.7, 1), (-0.7, 1)]
    ink = tuple(rng.randint(0, 120) for _ in range(3))
    ImageDraw.Draw(image).polygon([(x + r * across, y + r * down) for across, down in corners], ink)
    image = image.rotate(rng.uniform(-10, 10), Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0)))
    return ImageOps.mirror(image) if is_mirrored else image


def labelled_box(has_failed, rng):
    image = Image.new("RGB", (224, 224), tuple(rng.randint(60, 200) for _ in range(3)))
    pen, x, y = ImageDraw.Draw(image), rng.uniform(85, 139), rng.uniform(60, 164)
    pen.rectangle((x - 65, y - 35, x + 65, y + 35), "white", "black", 2)
    font = ImageFont.load_default(rng.randint(26, 38))
    pen.text((x, y), "FAIL" if has_failed else "PASS", "black", font, anchor="mm")
    return image.rotate(rng.uniform(-8, 8), Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0)))


def any_shape(is_dark, rng):
    light = rng.uniform(0.25, 0.45) if is_dark else rng.uniform(0.85, 1)
    return ImageEnhance.Brightness(draw(rng.choice(SHAPES), rng.random())).enhance(light)


@pytest.mark.parametrize("kind", [bracket, labelled_box, any_shape])
def test_five_examples_teach_what_a_person_sees_at_once(kind):
    rng = random.Random(0)
    classifier = Classifier.from_images(
        {label: [kind(label == "b", rng) for _ in range(5)] for label in "ab"}
    )
    answers = [classifier.classify(kind(label == "b", rng)).label == label for label in "ab" * 10]
    assert sum(answers) >= 19
    assert sum(classifier.views.values()) == pytest.approx(1, abs=1e-3)


def test_left_arrows_are_told_from_right_ones(shared_data):
    arrows = shared_data.parent / "inputs" / "arrows"
    classifier = Classifier.from_folder(arrows / "support")
    queries = sorted(arrows.glob("query/*/*"))
    assert [classifier.classify(path).label for path in queries] == [path.parent.name for path in queries]
