"""The losses and measures on worked numbers, and `evaluate` as a user runs it."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from fewsight.errors import FewsightError
from fewsight.nn.calibration import LEVELS
from fewsight.nn.grouping import Grouping
from fewsight_training.evaluation.baselines import logistic_regression, mean_prototypes
from fewsight_training.evaluation.measures import auroc, calibration_error, over_episodes
from fewsight_training.recipe import Stage
from fewsight_training.runner.loop import rate_factor
from fewsight_training.stages.losses import inter_class, pair_loss, quantile_loss
from tests.drawing import SHAPES, write_classes
from tests.training.tiny import run


def test_the_inter_class_loss_counts_each_pair_both_ways():
    assert float(inter_class(tensor([[1, 0], [0.6, 0.8], [0, 1]]))) == pytest.approx(2 * (0.6 + 0 + 0.8))


def test_the_pair_loss_skips_padding():
    pairs, present = tensor([[[0.8, 0.5], [0.1, 0.99]]]).logit(), tensor([[True, True], [True, False]])
    assert float(pair_loss(pairs, tensor([0]), present)) == pytest.approx(-math.log(0.8 * 0.5 * 0.9) / 3)


def test_the_quantile_loss_is_least_just_under_the_true_quantiles():
    values, true = torch.linspace(0, 1, 1001), tensor(LEVELS) ** 1.05
    assert all(quantile_loss(true, values) < quantile_loss(true + step, values) for step in (-0.005, 0.005))


def test_rates_step_down_or_follow_a_cosine():
    stepped, smooth = Stage(steps=100, rate=1, decay_every=40, decay=0.5), Stage(steps=100, rate=1)
    assert [rate_factor(stepped, step) for step in (39, 40, 80)] == [1, 0.5, 0.25]
    assert [rate_factor(smooth, step) for step in (0, 50)] == pytest.approx([1, 0.5])


def test_the_measures():
    measure = over_episodes([0.6, 0.8])
    assert (measure.value, measure.interval) == pytest.approx((70, 19.6))
    assert auroc(tensor([1.0, 2, 2, 3]), tensor([False, False, True, True])).value == 87.5
    confidence, correct = tensor([1, 1, 0.5, 0.5]), tensor([True, False, True, False])
    assert calibration_error(confidence, correct).value == 25


def test_mean_prototypes_compare_directions():
    support = tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    assert mean_prototypes(support, Grouping(tensor([3, 1])), tensor([[0.6, 0.8]])).tolist() == [1]


def test_logistic_regression_reaches_the_optimum_of_its_objective():
    torch.manual_seed(0)
    support, queries = (F.normalize(torch.randn(count, 30) + 1, dim=1) for count in (12, 500))
    grouping, linear = Grouping(tensor([2, 4, 6])), torch.nn.Linear(30, 3).double()
    optimiser = torch.optim.LBFGS(linear.parameters(), max_iter=500, line_search_fn="strong_wolfe")

    def objective():
        optimiser.zero_grad()
        loss = 100 * F.cross_entropy(linear(support.double()), grouping.index, reduction="sum")
        (loss := loss + linear.weight.square().sum() / 2).backward()
        return loss.detach()

    optimiser.step(objective)
    agreement = logistic_regression(support, grouping, queries) == linear(queries.double()).argmax(1)
    assert agreement.float().mean() > 0.98


def test_evaluate_prints_a_table_and_writes_the_same_as_json(tmp_path):
    folder = write_classes(tmp_path / "shapes" / "test", SHAPES[:4], count=8)
    options = ["--way", 3, "--shot", 5, "--wrong", 1, "--strangers", 3, "--episodes", 5]
    table = run("evaluate", "fast", folder, *options, "--json", tmp_path / "scores.json").stdout
    scores = json.loads((tmp_path / "scores.json").read_text())["results"]["3-way 5-shot"]["shapes/test"]
    assert scores.keys() >= {
        "mean prototypes",
        "logistic regression",
        "unknown: strangers",
        "ipn: calibration error",
    }
    assert min(scores[name]["value"] for name in ("icrl", "ipn", "significance AUROC")) > 90
    assert all(f"| {name} " in table for name in scores)
    assert table == run("evaluate", "fast", folder, *options).stdout

    with pytest.raises(FewsightError, match="it has 4 classes, and these episodes need 5"):
        run("evaluate", "fast", folder)


def test_a_set_sits_out_the_parts_of_the_suite_that_it_is_too_small_for(tmp_path):
    folder = write_classes(tmp_path / "shapes", SHAPES[:5], count=2)
    table = run("evaluate", "fast", folder, "--suite", "--episodes", 2).stdout
    assert "| 1-shot " in table
    assert "20-way" not in table
