"""Exact binomial tails and intervals."""

import torch


def at_most(successes: int, trials: int, chance: float) -> float:
    """P(X ≤ successes)."""
    if successes < 0 or successes >= trials:
        return float(successes >= 0)
    counts = torch.arange(successes + 1, dtype=torch.float64)
    law = torch.distributions.Binomial(trials, counts.new_tensor(chance), validate_args=False)
    return float(law.log_prob(counts).logsumexp(0).exp())


def interval(successes: int, trials: int, level: float = 0.95) -> tuple[float, float]:
    """Clopper and Pearson's."""

    def upper(count: int) -> float:
        low, high = count / trials, 1.0
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (middle, high) if at_most(count, trials, middle) > (1 - level) / 2 else (low, middle)
        return high

    return 1 - upper(trials - successes), upper(successes)
