"""Pieces that several heads share."""

from torch import Tensor, nn


def mlp(inputs: int, hidden: int, outputs: int, *, bias: float = 0.0) -> nn.Sequential:
    """Three dense layers that start as a constant. Tanh keeps them bounded on episodes unlike any seen."""
    last = nn.Linear(hidden, outputs)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.Tanh(), last)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the first axis; zero where there is nothing to average."""
    return weights @ values / weights.sum().clamp_min(1e-6)
