"""What a decision comes to for each image: all that is kept of a holdout's answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewsight.episode.decide import Decision
from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.results import Notice, Options

_FAMILIARITY_WEIGHT = 0.5
_TINY = 1e-38


@dataclass(frozen=True)
class Outcomes:
    """Some images' answers, as columns. Each is [image], on the CPU."""

    predicted: Tensor  # a class's number
    confidence: Tensor
    familiarity: Tensor
    sureness: Tensor  # ranks answers by how safe they are to act on
    truth: Tensor  # a class's number, or -1 for a label that the episode lacks
    true_odds: Tensor  # the log-odds of that class

    @classmethod
    @inference()
    def of(cls, state: FittedState, decision: Decision, labels: Sequence[str] | None = None) -> Self:
        confidence, predicted = decision.probabilities.max(1)
        familiarity, odds = decision.familiarity, log_odds(decision.probabilities)
        sureness = odds.amax(1) + _FAMILIARITY_WEIGHT * familiarity.clamp_min(_TINY).log()
        numbers = {label: number for number, label in enumerate(state.classes)} if labels else {}
        truth = predicted.new_tensor([numbers.get(label, -1) for label in labels]) if labels else predicted
        true_odds = odds.gather(1, truth.clamp_min(0)[:, None])[:, 0]
        return cls(*(each.cpu() for each in (predicted, confidence, familiarity, sureness, truth, true_odds)))

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, images: Tensor | slice) -> Self:
        return type(self)(*(column[images] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


class Promise(NamedTuple):
    """The thresholds that a holdout's outcomes support."""

    accept_from: float = math.inf  # the least sureness
    include_from: float = -math.inf  # the least log-odds of a class
    warnings: tuple[Notice, ...] = ()

    def share_accepted(self, answers: Outcomes, options: Options) -> float:
        accepted = (answers.sureness >= self.accept_from) & (answers.familiarity >= options.unknown_below)
        return int(accepted.sum()) / max(1, len(answers))


def log_odds(probabilities: Tensor) -> Tensor:  # [query, class]
    """Give each class's log-odds. The top one's are against the sum of the rest, as its confidence may round to 1."""
    top = probabilities.argmax(1, keepdim=True)
    rest = (1 - probabilities).scatter(1, top, probabilities.scatter(1, top, 0).sum(1, keepdim=True))
    return probabilities.clamp_min(_TINY).log() - rest.clamp_min(_TINY).log()
