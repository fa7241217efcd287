"""How sure to be when every class has one image, so that none can be left out.

All there is to go by is how far apart the images lie in each view. Classes that the backbone knows lie far apart at
its top, for how little they differ lower down. Where it is the other way round, what sets the images apart is mostly
chance, such as their light and their grain.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOST_SCALE = 30.0


class OneShotTemperature(nn.Module):
    """The logit scale of a one-shot episode. It is linear, because it learns from only a handful of domains."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        self.weights = nn.Parameter(torch.zeros(2 + 2 * len(widths)))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Give the scale of the logits, from one embedding of each of two or more classes."""
        learned = embeddings[:, : sum(self.widths)]
        variances = torch.stack([view.sum() for view in learned.var(0).split(self.widths)])
        context = embeddings.new_tensor([1, 1 / len(embeddings)])
        statistics = torch.cat([context, variances - 0.5, (variances + 0.002).log() / 2 + 1])
        return _MOST_SCALE * (self.weights @ statistics).sigmoid()
