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
_MEMBER_ODDS = 20  # of being of some class, for an image that is only just familiar enough
_TINY = 1e-38


@dataclass(frozen=True)
class Outcomes:
    """Some images' answers, as columns. Each is [image], on the CPU."""

    predicted: Tensor  # a class's number
    probability: Tensor  # of that class, given that the image is of one
    familiarity: Tensor
    sureness: Tensor  # ranks answers by how safe they are to act on
    truth: Tensor  # a class's number, or -1 for a label that the episode lacks
    true_odds: Tensor  # the log-odds of that class

    @classmethod
    @inference()
    def of(cls, state: FittedState, decision: Decision, labels: Sequence[str] | None = None) -> Self:
        return cls.of_answers(state.classes, decision.probabilities, decision.familiarity, labels)

    @classmethod
    def of_answers(
        cls,
        classes: Sequence[str],
        probabilities: Tensor,
        familiarity: Tensor,
        labels: Sequence[str] | None = None,
    ) -> Self:
        (probability, predicted), odds = probabilities.max(1), log_odds(probabilities)
        sureness = odds.amax(1) + _FAMILIARITY_WEIGHT * familiarity.clamp_min(_TINY).log()
        numbers = {label: number for number, label in enumerate(classes)} if labels else {}
        truth = predicted.new_tensor([numbers.get(label, -1) for label in labels]) if labels else predicted
        true_odds = odds.gather(1, truth.clamp_min(0)[:, None])[:, 0]
        return cls(
            *(each.cpu() for each in (predicted, probability, familiarity, sureness, truth, true_odds))
        )

    @classmethod
    def none(cls) -> Self:
        numbers, values = torch.zeros(0, dtype=torch.long), torch.zeros(0)
        return cls(numbers, values, values, values, numbers, values)

    def confidence(self, unknown_below: float) -> Tensor:
        return self.probability * membership(self.familiarity, unknown_below)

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


def membership(familiarity: Tensor, unknown_below: float) -> Tensor:  # [query], float64
    """Give the chance that each image is of any class.

    `unknown_below` stands for how common strangers are, so at 0 there are none. Over it, the odds grow as the
    familiarity does. Under it they are at most even, and fall slowly, since members are still common there.
    """
    familiarity = familiarity.double()
    if not unknown_below:
        return torch.ones_like(familiarity)
    ratio = familiarity / unknown_below
    odds = torch.where(familiarity < unknown_below, ratio.sqrt(), _MEMBER_ODDS * ratio)
    return 1 / (1 + 1 / odds)


def log_odds(probabilities: Tensor) -> Tensor:  # [query, class]
    """Give each class's log-odds. The top one's are against the sum of the rest, as its probability may round to 1."""
    top = probabilities.argmax(1, keepdim=True)
    rest = (1 - probabilities).scatter(1, top, probabilities.scatter(1, top, 0).sum(1, keepdim=True))
    return probabilities.clamp_min(_TINY).log() - rest.clamp_min(_TINY).log()
