"""Where a score lies among those of true members, of which only a few have been seen."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewsight.nn.fitted import Fitted

_PRIOR_IMAGES = 2
_LOGISTIC = (
    1.7  # a logistic curve this steep is close to the normal one, with the heavier tails that images have
)


@dataclass(eq=False)
class Spread(Fitted):
    mean: Tensor  # []
    deviation: Tensor  # []: of a new member from `mean`, which is itself uncertain

    @classmethod
    def of(cls, scores: Tensor, usual_deviation: float) -> Self:
        count = len(scores)
        squares = (scores - scores.mean()).square().sum() + _PRIOR_IMAGES * usual_deviation**2
        return cls(scores.mean(), (squares / (count - 1 + _PRIOR_IMAGES) * (1 + 1 / count)).sqrt())

    def forward(self, scores: Tensor) -> Tensor:
        """Give z-scores."""
        return (scores - self.mean) / self.deviation


def share_below(deviations: Tensor) -> Tensor:
    return (_LOGISTIC * deviations).sigmoid()


def deviations_at(share: float) -> float:
    return float(torch.tensor(share).logit()) / _LOGISTIC
