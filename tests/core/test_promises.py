"""The promises, by simulation: answers whose true chance of being wrong is known."""

import math

import pytest
import torch

from fewsight.episode.outcomes import Outcomes
from fewsight.measure.binomial import at_most, interval
from fewsight.measure.drift import BASELINE, RECENT, is_drifting, surprises
from fewsight.measure.promise import RISK, accept_from, include_from, promise
from fewsight.results import Options

GRID = torch.linspace(0, 1, 2001)
CHANCE_OF_ERROR = {
    "falling": lambda sureness: 0.4 * (1 - sureness) ** 3,
    "just too high everywhere": lambda sureness: torch.full_like(sureness, 0.055),
    "worst among the surest": lambda sureness: 0.2 * sureness**4,
}


@pytest.fixture
def rand():
    generator = torch.Generator().manual_seed(0)
    return lambda size: torch.rand(size, generator=generator)


def outcomes(wrong):
    ones, odds = torch.ones(len(wrong)), torch.linspace(9, 1, len(wrong))
    return Outcomes(
        torch.zeros(len(wrong)).long(), odds.sigmoid(), ones, odds, torch.tensor(wrong).long(), odds
    )


def test_the_binomial_matches_its_closed_forms():
    assert at_most(0, 45, 0.05) == pytest.approx(0.95**45)
    assert at_most(2, 4, 0.5) == pytest.approx(11 / 16)
    assert interval(10, 10) == pytest.approx((0.025**0.1, 1), abs=1e-6)
    assert interval(5, 10) == pytest.approx((0.187086, 0.812914), abs=1e-6)


@pytest.mark.parametrize("shape", CHANCE_OF_ERROR)
def test_the_error_promise_is_rarely_broken_however_wrong_the_confidences_are(shape, rand):
    chance, broken, accepted = CHANCE_OF_ERROR[shape], 0, 0
    for _ in range(200):
        sureness = rand(200)
        threshold = accept_from(sureness, 1 - 0.4 * (1 - sureness) ** 3, rand(200) < chance(sureness), 0.05)
        broken += bool(chance(GRID[threshold <= GRID]).mean() > 0.05)
        accepted += max(0, 1 - threshold)
    assert broken / 200 <= RISK
    assert shape != "falling" or accepted / 200 > 0.5


@pytest.mark.parametrize("size", [19, 50, 200])
def test_sets_cover_as_often_as_asked_and_hardly_more(size, rand):
    covered = sum(1 - include_from(rand(size), 0.95) for _ in range(2000)) / 2000
    assert 0.947 <= covered <= 0.953 + 1 / (size + 1)


def test_45_images_without_a_mistake_are_the_fewest_that_promise_5_percent():
    assert promise(outcomes([0] * 45), Options(max_error=0.05)).accept_from == 1
    too_few = promise(outcomes([0] * 44), Options(max_error=0.05))
    assert too_few.accept_from == math.inf
    assert [(each.code, "about 45." in each.message) for each in too_few.warnings] == [
        ("holdout_too_small", True)
    ]


def test_a_promise_that_no_holdout_could_support_says_so():
    made = promise(outcomes([0, 1] * 100), Options(max_error=0.05))
    assert (made.accept_from, [each.code for each in made.warnings]) == (math.inf, ["error_too_high"])


@pytest.mark.parametrize(("error", "least", "most"), [(0.02, 0, 0.02), (0.05, 0, RISK), (0.3, 0.95, 1)])
def test_more_images_are_ruled_out_only_for_a_classifier_that_is_too_often_wrong(error, least, most):
    """The exact share of 40-image holdouts, from each number of errors among the surer 20."""
    share = 0
    for errors in range(21):
        (warning,) = promise(outcomes([1] * errors + [0] * (40 - errors)), Options(max_error=0.05)).warnings
        if warning.code == "error_too_high":
            share += math.comb(20, errors) * error**errors * (1 - error) ** (20 - errors)
    assert least <= share <= most


def test_one_unlucky_error_asks_for_more_images():
    (warning,) = promise(outcomes([1] + [0] * 39), Options(max_error=0.05)).warnings
    assert (warning.code, "154 or more" in warning.message) == ("holdout_too_small", True)


def test_too_few_images_for_a_coverage_give_every_label():
    made = promise(outcomes([0] * 18), Options(coverage=0.95))
    assert made.include_from == -math.inf
    assert "at least 19" in made.warnings[0].message


@pytest.mark.parametrize("share", [1e-12, 0.5, 1 - 1e-12])
def test_a_holdout_with_nothing_to_score_promises_nothing(share):
    made = promise(outcomes([]), Options(max_error=share, coverage=share))
    assert (made.accept_from, made.include_from, len(made.warnings)) == (math.inf, -math.inf, 2)


def test_drift_is_raised_by_strangers_and_not_by_a_steady_stream(rand):
    def drifts(familiarities):
        stream = surprises(familiarities.tolist())
        return is_drifting(stream[:BASELINE], stream[-RECENT:], len(stream))

    for _ in range(20):
        steady, changed = rand(1000), rand(600)
        changed[400::3] *= 0.05
        assert not any(drifts(steady[:seen]) for seen in range(100, 1001, 100))
        assert drifts(changed)
