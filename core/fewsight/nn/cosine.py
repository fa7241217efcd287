"""The cosine classifier, and what it would say of each support image had that image been left out.

The `paper` variant compares embeddings as they are. The `general` one first whitens them by the episode's
weighted within-class scatter, shrunk towards the identity.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.linalg import vector_norm

from fewsight.config import Variant
from fewsight.nn.grouping import Grouping
from fewsight.nn.layers import weighted_mean
from fewsight.nn.whitening import Whitening


@dataclass(frozen=True)
class Prototypes:
    support: Tensor  # [image, channel]
    significance: Tensor  # [image]
    grouping: Grouping

    @cached_property
    def means(self) -> Tensor:  # [class, channel]
        return self.grouping.mean(self.support, self.significance)

    @cached_property
    def directions(self) -> Tensor:  # [class, channel]
        return F.normalize(self.means, dim=1)

    @cached_property
    def _pull(self) -> Tensor:  # [image]
        """Without an image, its class's mean moves by this multiple of its residual, away from it."""
        total = self.grouping.sum(self.significance)[self.grouping.index]
        return self.grouping.paired * self.significance / (total - self.significance).clamp_min(1e-6)

    def left_out(self, rows: Tensor) -> Tensor:  # [row, class]
        """Cosines to the prototypes, with its own class's made without that row."""
        x, classes = self.support[rows], self.grouping.index[rows]
        without = self.means[classes].lerp(x, -self._pull[rows, None])
        x = F.normalize(x, dim=1)
        own = (x * F.normalize(without, dim=1)).sum(1, keepdim=True)
        return (x @ self.directions.T).scatter(1, classes[:, None], own)


@dataclass(frozen=True)
class WhitenedPrototypes(Prototypes):
    influence: Tensor  # [image]
    """How much of the scatter that whitened `support` each image's residual made."""

    @cached_property
    def _mean_energy(self) -> Tensor:  # [class]
        return self.means.square().sum(1)

    def left_out(self, rows: Tensor) -> Tensor:
        """With the whitening made without that row too, in closed form.

        Here the whitened metric is I. Take a row x, its residual r = x − p from its class's mean p, and its pull u.
        Leaving x out moves that mean to p − u·r, and takes k·r·rᵀ from the scatter, where k = influence·(1 + u).
        By Sherman-Morrison the metric becomes I + g·r·rᵀ, with g = k / (1 − k·⟨r, r⟩). So each product ⟨a, b⟩
        becomes ⟨a, b⟩ + g·⟨a, r⟩·⟨r, b⟩, and the cosine needs only products of x, r and p, named `xp`, `rr` and so on.

        Exact if `influence` is in proportion to `significance`, and close while a class's images count alike.
        """
        classes, inverse = self.grouping.index[rows].unique(return_inverse=True)
        x = self.support[rows]
        r = x - self.means[classes][inverse]
        xx, xr, rr = ((a * b).sum(1, keepdim=True) for a, b in ((x, x), (x, r), (r, r)))
        xp = x @ self.means.T
        rp = xp - (self.means[classes] @ self.means.T)[inverse]

        removed = (self.influence * (1 + self._pull))[rows, None]
        gain = removed / (1 - removed * rr).clamp_min(1e-4)
        shift = self._pull[rows, None] * self.grouping.own(rows)
        pp = self._mean_energy - 2 * shift * rp + shift.square() * rr
        xp, rp = xp - shift * xr, rp - shift * rr
        norms = (xx + gain * xr.square()) * (pp + gain * rp.square())
        return ((xp + gain * xr * rp) * norms.clamp_min(1e-12).rsqrt()).clamp(-1, 1)


class Cosine(nn.Module):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.whitens = variant == "general"
        self.log_shrinkage = nn.Parameter(torch.tensor(-1.0))
        # A wrong label's residual points from one class to another: the last direction that should be shrunk.
        self.caution = nn.Parameter(torch.tensor([0.5, 0.5]))

    def forward(self, plain: Prototypes) -> tuple[Whitening, Prototypes]:
        support, significance, grouping = plain.support, plain.significance, plain.grouping
        if not self.whitens or not len(grouping.left_out_rows):
            return Whitening.fit(support[:0]), plain
        residuals = support - plain.means[grouping.index]
        energy = weighted_mean(vector_norm(residuals, dim=1).square(), significance * grouping.paired)
        image_caution, episode_caution = 10 * self.caution.abs()
        shrinkage = (self.log_shrinkage + episode_caution * (1 - significance.mean())).exp()
        influence = significance**image_caution / (shrinkage * energy + 0.01)
        whitening = Whitening.fit((influence[:, None] + 1e-12).sqrt() * residuals)
        return whitening, WhitenedPrototypes(whitening(support), significance, grouping, influence)
