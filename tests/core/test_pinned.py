"""Answers from saved features. If they move, the method has changed: see tests/fixtures/pinned.py."""

import json
from dataclasses import replace
from itertools import combinations

import pytest
import torch

from tests.fixtures import pinned

TOLERANCE = 1e-4
RECORDED = json.loads(pinned.ANSWERS.read_bytes())


def within_tolerance(numbers):
    return {key: pytest.approx(values, abs=TOLERANCE) for key, values in numbers.items()}


def test_every_method_gives_its_pinned_answers(model):
    assert pinned.all_numbers(model) == within_tolerance(RECORDED)


def test_the_pins_tell_the_methods_apart():
    def of(case):
        return torch.tensor(RECORDED[f"{case}: probabilities"] + RECORDED[f"{case}: familiarity"])

    for cases in (
        ("icrl", "ipn", "icrl, local", "ipn, local", "transductive", "pool", "rejects", "misfiled"),
        ("icrl, inspection", "ipn, inspection", "inspection, high", "inspection, boxes"),
    ):
        for one, other in combinations(cases, 2):
            assert (of(one) - of(other)).abs().max() > 20 * TOLERANCE, (one, other)


def test_a_hosts_autocast_changes_nothing(model):
    with torch.autocast("cpu", torch.bfloat16):
        found = pinned.all_numbers(model, cases=4)
    assert found == within_tolerance({key: RECORDED[key] for key in found})


@pytest.mark.parametrize("seed", range(3))
def test_rounding_in_the_features_moves_no_sample(model, seed):
    """Which images and patches a fit samples, and which of two copies it fits, follow from its order."""
    generator = torch.Generator().manual_seed(seed)

    def with_and_without_noise(features):
        noise = 1 + 3e-4 * torch.randn(features.embeddings.shape, generator=generator)
        return features, replace(features, embeddings=(features.embeddings * noise).half())

    shapes, plates = (with_and_without_noise(pinned.features(name)) for name in ("shapes", "plates"))
    for fits, most in (
        ([pinned.classified(model, each, pinned.SHAPE_LABELS) for each in shapes], 2.5e-4),
        # A defect's familiarity is at most 20 times the whole image's, so it moves 20 times as far.
        ([pinned.inspected(model, each) for each in plates], 20 * 2.5e-4),
    ):
        (state, answers), (noisy_state, noisy_answers) = fits
        assert torch.equal(state.order, noisy_state.order)
        for answer, noisy in zip(answers, noisy_answers, strict=True):
            assert noisy.familiarity == pytest.approx(answer.familiarity, abs=most)
