"""Pieces that several heads share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The learned heads read statistics that are scaled to about ±1. Checkpoints depend on these scales.
GAP = 4
"""Of a difference between cosines."""
SPREAD = 8
"""Of a standard deviation of cosines."""


def signed(share: Tensor) -> Tensor:
    """Map 0..1 to -1..1."""
    return 2 * share - 1


def centred(cosine: Tensor) -> Tensor:
    """A cosine as its gap to 0.5."""
    return GAP * (cosine - 0.5)


def columns(**named: Tensor) -> Tensor:
    """A head's input: each value is one column, broadcast. The names are for the reader; the order is the weights'."""
    return torch.stack(torch.broadcast_tensors(*named.values()), dim=-1)


def mlp(inputs: int, hidden: int, outputs: int, *, bias: float = 0.0) -> nn.Sequential:
    """Three dense layers that start as a constant. Tanh keeps them bounded on episodes unlike any seen."""
    last = nn.Linear(hidden, outputs)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.Tanh(), last)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Average over the first axis; zero where there is nothing to average."""
    return weights @ values / weights.sum().clamp_min(1e-6)


def balanced(truth: Tensor, weights: Tensor) -> Tensor:
    """Scale the weights so that they sum to 1, and to the same in each class."""
    return F.normalize(weights / ((truth[:, None] == truth).float() @ weights), p=1, dim=0)
