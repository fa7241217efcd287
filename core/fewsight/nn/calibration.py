"""From cosines to probabilities, and to how familiar a query is.

The right threshold for "unknown" differs severalfold between domains, so it is set per episode: a learned prior
reads the episode's statistics, and the left-out support images outweigh it as they grow in number. The scale is the
one that the episode's evidence bears out. The `paper` variant has one learned scale.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from fewsight.config import Variant
from fewsight.nn.cosine import Prototypes
from fewsight.nn.fitted import Fitted
from fewsight.nn.layers import GAP, SPREAD, columns, mlp, signed, weighted_mean

LEVELS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.95)
_STATISTICS = 12
_COSINE = 3  # the scale of a mean cosine, as `GAP` and `SPREAD` are of theirs
_CLASSES_AT_ONCE = 512
_PRIOR_IMAGES = 100
"""Left-out images that weigh as much as the prior, in the quantiles."""


@dataclass(eq=False)
class Calibration(Fitted):
    scale: Tensor  # []
    noise: Tensor  # [class]: one over the prototype's effective number of images
    correction: Tensor  # [2]: the log gain and the offset for a unit of noise
    quantiles: Tensor  # [level]: of a true member's highest score

    def scores(self, cosines: Tensor) -> Tensor:  # [query, class]
        return _evened(cosines, self.noise, self.correction)

    def logits(self, cosines: Tensor) -> Tensor:  # [query, class]
        return self.scale * self.scores(cosines)

    def familiarity(self, best: Tensor) -> Tensor:  # [query]
        """The share of true members whose highest score is lower: linear in log-odds between the quantiles."""
        odds = best.new_tensor(LEVELS).logit()
        upper = torch.searchsorted(self.quantiles, best).clamp(1, len(LEVELS) - 1)
        low, high = self.quantiles[upper - 1], self.quantiles[upper]
        return odds[upper - 1].lerp(odds[upper], (best - low) / (high - low).clamp_min(1e-6)).sigmoid()

    def widened(self, factor: float) -> Self:
        """Move the quantiles away from their median."""
        return replace(self, quantiles=self.quantiles[LEVELS.index(0.5)].lerp(self.quantiles, factor))


class Calibrator(nn.Module):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(math.log(10.0)))
        self.confidence = mlp(_STATISTICS, 16, 2) if variant == "general" else None
        self.familiarity = mlp(_STATISTICS, 16, 2)
        normal = torch.special.ndtri(torch.tensor(LEVELS))
        self.log_gaps = nn.Parameter(normal.diff().log())

    def forward(self, prototypes: Prototypes, spread: Tensor, scale: Tensor) -> Calibration:
        grouping = prototypes.grouping
        with torch.no_grad():
            cosines, own = prototypes.left_out(grouping.left_out_rows), grouping.own(grouping.left_out_rows)
            significance = prototypes.significance[grouping.left_out_rows]
            statistics = _statistics(prototypes, cosines, own, significance, spread)
            noise = grouping.sum(grouping.shares(prototypes.significance).square())  # 1 / effective shots

        if self.confidence is None:
            scale, correction = self.log_scale.exp(), noise.new_zeros(2)
        else:
            correction = self.confidence(statistics)
            cosines = _evened(cosines, noise, correction.detach())
        return Calibration(
            scale, noise, correction, self._quantiles(statistics, cosines.amax(1), significance)
        )

    def _quantiles(self, statistics: Tensor, best: Tensor, significance: Tensor) -> Tensor:
        shift, log_spread = self.familiarity(statistics)
        centre = (significance @ best + 0.5) / (significance.sum() + 1)
        variance = (significance @ (best - centre).square() + 0.1) / (significance.sum() + 10)
        shape = torch.cat([best.new_zeros(1), self.log_gaps.exp().cumsum(0)])
        prior: Tensor = (
            centre + 0.2 * shift + variance.sqrt() * log_spread.exp() * (shape - shape[LEVELS.index(0.5)])
        )
        seen = best[significance > 0.2]
        if not len(seen):
            return prior
        return prior.lerp(seen.quantile(best.new_tensor(LEVELS)), len(seen) / (len(seen) + _PRIOR_IMAGES))


def _evened(cosines: Tensor, noise: Tensor, correction: Tensor) -> Tensor:
    """A prototype of few images is noisy, so its cosines run low. This keeps small classes from starving."""
    excess = noise - noise.mean()
    return cosines * (correction[0] * excess).exp() + 0.2 * correction[1] * excess


def _statistics(
    prototypes: Prototypes, cosines: Tensor, own: Tensor, significance: Tensor, class_spread: Tensor
) -> Tensor:
    """What the priors read of an episode. `cosines` are the left-out images', and `own` marks their classes."""
    grouping = prototypes.grouping
    others = max(1, grouping.way - 1)
    to_others = cosines.masked_fill(own, 0).sum(1) / others
    among_others = (cosines - to_others[:, None]).masked_fill(own, 0).square().sum(1) / others
    to_rival = cosines.masked_fill(own, -1).amax(1) * (grouping.way > 1)
    between_mean, between_spread = _between_classes(prototypes)

    def mean(values: Tensor) -> Tensor:
        return weighted_mean(values, significance)

    def spread(values: Tensor) -> Tensor:
        return mean((values - mean(values)).square()).sqrt()

    return columns(
        to_own_class=_COSINE * mean(cosines[own]),
        to_rival_class=_COSINE * mean(to_rival),
        to_other_classes=_COSINE * mean(to_others),
        spread_among_other_classes=SPREAD * mean(among_others).sqrt(),
        spread_to_own_class=SPREAD * spread(cosines[own]),
        spread_to_rival_class=SPREAD * spread(to_rival),
        between_prototypes=SPREAD * between_mean,
        spread_between_prototypes=SPREAD * between_spread,
        enough_left_out=signed(cosines.new_tensor(len(cosines) / (len(cosines) + 5))),
        few_classes=signed(cosines.new_tensor(1 / grouping.way)),
        few_shots=signed(grouping.sizes.reciprocal().mean()),
        class_spread=GAP * class_spread,
    )


def _between_classes(prototypes: Prototypes) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of the cosines between two prototypes, over all pairs."""
    directions = prototypes.directions
    total, squares = directions.new_zeros(2)
    for start in range(0, len(directions), _CLASSES_AT_ONCE):
        cosines = directions[start : start + _CLASSES_AT_ONCE] @ directions.T
        cosines.diagonal(start).zero_()
        total, squares = total + cosines.sum(), squares + cosines.square().sum()
    pairs = max(1, len(directions) * (len(directions) - 1))
    return total / pairs, (squares / pairs - (total / pairs).square()).clamp_min(0).sqrt()
