"""Faults that anyone can see, on drawn assemblies and the real model."""

import functools
import random

import numpy as np
import pytest
import torch
from PIL import Image

from fewsight import Classifier
from fewsight.tasks.inspect import vetting
from tests.assemblies import FAULTS, NO_PART, PRODUCTS, photo
from tests.drawing import encode

photo = functools.cache(photo)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def images(product, fault, seeds, **how):
    return [photo(product, fault, seed, **how).image for seed in seeds]


def learn(support, **options):
    return Classifier.from_images(support, normal="good", **options)


def decisions(classifier, queries):
    return [answer.decision for answer in classifier.classify_many(queries)]


def suspects(classifier):
    return [each.name for each in classifier.support if each.suspect]


def is_flagged_in_place(classifier, faulty):
    answer = classifier.classify(faulty.image, regions=True)
    heat, (left, top, right, bottom) = torch.tensor(answer.heatmap), faulty.place
    y, x = ((at + 0.5) / 16 for at in divmod(int(heat.argmax()), 16))
    is_near = left - 1 / 16 <= x <= right + 1 / 16 and top - 1 / 16 <= y <= bottom + 1 / 16
    return answer.decision != "good" and heat.max() > 0.5 and is_near


def missed(classifier, product, faults, **how):
    return [each for each in faults if not is_flagged_in_place(classifier, photo(product, each, 201, **how))]


@pytest.mark.parametrize("product", PRODUCTS)
def test_good_images_alone_show_up_each_fault_and_pass_good_parts_in_other_light(product):
    detector = learn({"good": images(product, None, range(8))})
    assert missed(detector, product, FAULTS + NO_PART) == []
    good = [photo(product, None, 101, light=light).image for light in (0.8, 1, 1.2)]
    upside_down = photo(product, None, 101, turn=180).image
    assert decisions(detector, [*good, upside_down]) == ["good"] * 3 + [None]


def test_a_fault_that_was_not_shown_neither_passes_nor_takes_the_name_of_one_that_was():
    inspector = learn(
        {"good": images("board", None, range(8)), "scratch": images("board", "scratch", range(3))}
    )
    faults = [photo("board", fault, 201).image for fault in FAULTS + NO_PART]
    assert decisions(inspector, faults) == [
        fault if fault == "scratch" else None for fault in FAULTS + NO_PART
    ]


def test_faults_of_colour_and_place_that_were_shown_are_named():
    kinds = ("part colour", "swapped", "reversed")
    inspector = learn(
        {kind or "good": images("board", kind, range(3 if kind else 8)) for kind in (None, *kinds)}
    )
    assert decisions(inspector, [photo("board", kind, 201).image for kind in kinds]) == list(kinds)


def test_parts_that_lie_at_any_angle_pass_and_their_faults_do_not():
    angles = [random.Random(seed).uniform(0, 360) for seed in range(12)]
    good = [photo("blister", None, seed, turn=angle).image for seed, angle in enumerate(angles)]
    detector = learn({"good": good[:9]})
    assert (suspects(detector), decisions(detector, good[9:])) == ([], ["good"] * 3)
    assert missed(detector, "blister", FAULTS, turn=130) == []


def test_several_products_in_one_class_pass_and_their_faults_do_not():
    good = [photo("bottle", None, seed, variant=seed % 3).image for seed in range(12)]
    detector = learn({"good": good[:9]})
    assert (suspects(detector), decisions(detector, good[9:])) == ([], ["good"] * 3)
    assert missed(detector, "bottle", FAULTS, variant=2) == []


@pytest.mark.parametrize("fault", ["missing", "scratch"])
def test_two_like_faults_filed_as_good_do_not_vouch_for_each_other(fault):
    detector = learn({"good": images("bottle", None, range(8)) + images("bottle", fault, range(2))})
    assert suspects(detector) == ["good[8]", "good[9]"]
    assert missed(detector, "bottle", [fault]) == []


def test_a_box_on_an_odd_good_image_vouches_for_it():
    support = {"good": images("bottle", None, range(8)) + images("bottle", "missing", [0])}
    detector = learn(support, boxes={"good[8]": [[0.4, 0.1, 0.6, 0.3]]})
    assert (suspects(detector), decisions(detector, images("bottle", "missing", [1]))) == ([], ["good"])


def test_images_beyond_the_sample_are_judged_and_a_rare_product_among_them_is_learned(monkeypatch):
    monkeypatch.setattr(vetting, "SAMPLED_NORMAL", 5)
    rare = images("bottle", None, range(20, 24), variant=2)
    good = images("bottle", None, range(8)) + rare[:3] + images("bottle", "missing", [0])
    detector = learn({"good": good})
    assert (suspects(detector), decisions(detector, rare[3:])) == (["good[11]"], ["good"])


def test_every_image_of_a_large_defect_class_is_judged():
    scratched = images("board", "scratch", range(13)) + images("board", None, range(20, 23))
    inspector = learn({"good": images("board", None, range(8)), "scratch": scratched})
    assert suspects(inspector) == [f"scratch[{place}]" for place in (13, 14, 15)]


def test_the_level_of_a_deep_frame_counts():
    def thermal(seed, level):
        grey = np.asarray(photo("board", None, seed).image.convert("L"), np.uint16)
        return encode(Image.fromarray(level + 8 * grey))

    detector = learn({"good": [thermal(seed, 5000) for seed in range(6)]})
    assert decisions(detector, [thermal(101, level) for level in (5000, 5050, 50000)]) == [
        "good",
        "good",
        None,
    ]
