"""The statistics that `evaluate` reports, all in per cent."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

import torch
from pydantic import BaseModel
from torch import Tensor

from fewsight.measure import evaluation


class Measure(BaseModel):
    value: float
    interval: float | None = None
    """Half the width of the 95% interval, over episodes."""


Scores = dict[str, Measure]


def over_episodes(values: Sequence[float]) -> Measure:
    interval = 196 * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return Measure(value=100 * fmean(values), interval=interval)


def calibration_error(confidence: Tensor, correct: Tensor) -> Measure:
    return Measure(value=100 * evaluation.calibration_error(confidence, correct))


def auroc(scores: Tensor, positive: Tensor) -> Measure:
    """The chance that a positive outscores a negative; a tie counts half."""
    negatives = scores[~positive].sort().values
    below, up_to = (torch.searchsorted(negatives, scores[positive], right=right) for right in (False, True))
    return Measure(value=50 * float((below + up_to).double().mean()) / len(negatives))


@dataclass
class Tally:
    rates: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """One value an episode."""
    pairs: dict[str, list[tuple[Tensor, Tensor]]] = field(default_factory=lambda: defaultdict(list))
    """Scores and outcomes, pooled over the episodes."""

    def rate(self, name: str, outcomes: Tensor) -> None:
        if len(outcomes):
            self.rates[name].append(float(outcomes.float().mean()))

    def scores(self) -> Scores:
        scores = {name: over_episodes(values) for name, values in self.rates.items()}
        for name, pairs in self.pairs.items():
            values, outcomes = map(torch.cat, zip(*pairs, strict=True))
            scores[name] = (auroc if name.endswith("AUROC") else calibration_error)(values, outcomes)
        return scores
