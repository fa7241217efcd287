"""The statistics that `evaluate` reports, all in per cent."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

import torch
from pydantic import BaseModel
from torch import Tensor

from fewsight.measure import evaluation


class Measure(BaseModel):
    value: float
    interval: float | None = None
    """Half the width of the 95% interval, over episodes."""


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
