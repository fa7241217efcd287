"""Exact binomial tails and intervals."""

import scipy


def at_most(successes: int, trials: int, chance: float) -> float:
    """P(X ≤ successes)."""
    if successes < 0 or successes >= trials:
        return float(successes >= 0)
    return float(scipy.special.betaincc(successes + 1, trials - successes, chance))


def interval(successes: int, trials: int, level: float = 0.95) -> tuple[float, float]:
    """Give the Clopper-Pearson interval of the chance of success."""

    def lower(count: int) -> float:
        return float(scipy.special.betaincinv(count, trials - count + 1, (1 - level) / 2)) if count else 0.0

    return lower(successes), 1 - lower(trials - successes)
