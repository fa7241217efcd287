"""Whether an episode's recent queries have become unfamiliar. Each query is kept as one byte: its surprise."""

import math
from collections.abc import Iterable
from statistics import fmean

BASELINE = 600
"""The first so many queries show what is usual for this episode."""
RECENT = 200
_FEWEST = 50
_LEAST_FAMILIARITY = 0.005
_STEPS = 48  # to a unit of surprise, so that the greatest fills a byte
# With calibrated familiarities, the surprise is exponential. Episodes miss that mean by about `_MISCALIBRATION`.
_USUAL, _MISCALIBRATION = 1.0, 0.18
_DEVIATIONS = 4.2


def surprises(familiarities: Iterable[float]) -> bytes:
    return bytes(round(-_STEPS * math.log(max(_LEAST_FAMILIARITY, each))) for each in familiarities)


def is_drifting(first: bytes, recent: bytes, total: int) -> bool:
    """Test for drift, from the `BASELINE` first and the `RECENT` last of `total` surprises.

    The recent mean is compared with the baseline's, which a prior stands in for while there are few. A stream that was
    unfamiliar from its start is compared with the prior alone.
    """
    if len(recent) < _FEWEST:
        return False
    now = fmean(recent) / _STEPS

    def exceeds(baseline: bytes) -> bool:
        weight = (_USUAL / _MISCALIBRATION) ** 2  # the prior's, in queries
        usual = (sum(baseline) / _STEPS + weight * _USUAL) / (len(baseline) + weight)
        spread = max(usual, 0.6)  # an exponential's is its mean
        return now - usual > _DEVIATIONS * spread * math.sqrt(1 / len(recent) + 1 / (len(baseline) + weight))

    return exceeds(first[: total - len(recent)]) or exceeds(b"")
