"""Where a score lies among those of true members, of which only a few have been seen."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.fitted import Fitted

_PRIOR_IMAGES = 2
# A logistic curve this steep is close to the normal one, with the heavier tails that images have.
_LOGISTIC = 1.7
_MAD_TO_DEVIATION = 1.48


@dataclass(eq=False)
class Spread(Fitted):
    mean: Tensor  # [...]
    deviation: Tensor  # [...]: of a new member from `mean`, which is itself uncertain

    @classmethod
    def of(cls, scores: Tensor, usual_deviation: float | Tensor) -> Self:  # [member, ...]
        count = len(scores)
        squares = (scores - scores.mean(0)).square().sum(0) + _PRIOR_IMAGES * usual_deviation**2
        return cls(scores.mean(0), (squares / (count - 1 + _PRIOR_IMAGES) * (1 + 1 / count)).sqrt())

    @classmethod
    def robust(cls, scores: Tensor, least_deviation: float) -> Self:  # [member, ...]
        """Estimate by medians, which a few strangers don't move. A NaN is no member."""
        median = scores.nanquantile(0.5, dim=0)
        deviation = _MAD_TO_DEVIATION * (scores - median).abs().nanquantile(0.5, dim=0)
        return cls(median, deviation.clamp_min(least_deviation))

    def forward(self, scores: Tensor) -> Tensor:
        """Give z-scores."""
        return (scores - self.mean) / self.deviation

    def log_density(self, scores: Tensor) -> Tensor:
        """Give it up to a constant."""
        logits = _LOGISTIC * self(scores)
        return F.logsigmoid(logits) + F.logsigmoid(-logits) - self.deviation.log()


def share_below(deviations: Tensor) -> Tensor:
    return (_LOGISTIC * deviations).sigmoid()


def deviations_at(share: float) -> float:
    return float(torch.tensor(share).logit()) / _LOGISTIC


ALARM = deviations_at(0.95)
"""The deviations that 5% of new normal images pass."""
