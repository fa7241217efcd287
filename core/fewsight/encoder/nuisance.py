"""A prior metric: it discounts the directions in which the training classes' own images differ, such as pose.

Unlike a trained projection it does no harm on other domains, as it only ever shrinks a few directions. It also
works with one shot, where the episode has no scatter of its own to whiten by.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_RANK = 64
_SHRINKAGE = 4.0
"""Added to the scatter's eigenvalues, in units of their mean."""


class Nuisance(nn.Module):
    directions: Tensor  # [rank, channel]

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(min(_RANK, channels), channels))

    def forward(self, view: Tensor) -> Tensor:  # [image, channel], of unit length on return
        return F.normalize(view - view @ self.directions.T @ self.directions, dim=1)

    def fit(self, scatter: Tensor) -> None:
        """Whiten the leading directions of a within-class scatter [channel, channel]."""
        values, vectors = torch.linalg.eigh(scatter)
        kept = (1 + values.clamp_min(0) / (_SHRINKAGE * values.mean() + 1e-12)).rsqrt()
        self.directions.copy_((vectors * (1 - kept).sqrt()).T[-len(self.directions) :])
