"""What a holdout can promise of new queries that are drawn as it was.

`max_error` is selective risk control by Learn then Test (Angelopoulos et al. 2021): thresholds are tested in an order
that is fixed before any label is read, each by an exact binomial test, until one fails. `coverage` is split conformal
prediction with the least ambiguous sets (Sadinle et al. 2019).
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from fewsight.episode.outcomes import Outcomes, Promise
from fewsight.measure.binomial import at_most
from fewsight.measure.evaluation import mostly_unknown
from fewsight.results import Notice, Options

__all__ = ["RISK", "Promise", "promise"]

RISK = 0.1
"""The chance, over holdouts, that the promise of an error rate is broken."""
_MOST_TESTS = 40
_STRAY = 0.005  # the error rate to expect of even the surest answers


def promise(holdout: Outcomes, options: Options) -> Promise:
    made = Promise()
    if options.max_error is not None:
        answered = holdout[holdout.familiarity >= options.unknown_below]
        wrong = answered.predicted != answered.truth
        made = made._replace(
            accept_from=accept_from(answered.sureness, answered.probability, wrong, options.max_error)
        )
        if made.accept_from == math.inf:
            cause = mostly_unknown(holdout, options.unknown_below) or _unsupported(
                answered.sureness, wrong, options.max_error
            )
            message = f"Nothing is accepted at an error of {options.max_error:g}. {cause.message}"
            made = made._replace(warnings=(replace(cause, message=message),))
    if options.coverage is not None:
        odds = holdout.true_odds[holdout.truth >= 0]
        made = made._replace(include_from=include_from(odds, options.coverage))
        if made.include_from == -math.inf:
            needed = max(1, math.ceil(options.coverage / (1 - options.coverage) - 1e-9))
            message = (
                f"A coverage of {options.coverage:g} takes at least {needed:,} holdout images of the episode's "
                f"classes, and there are {len(odds):,}. So every set holds every label."
            )
            made = made._replace(warnings=(*made.warnings, Notice("holdout_too_small", None, message)))
    return made


def include_from(true_odds: Tensor, coverage: float) -> float:
    may_miss = min(len(true_odds), math.floor((len(true_odds) + 1) * (1 - coverage) + 1e-9))
    return float(true_odds.kthvalue(may_miss).values) if may_miss else -math.inf


def accept_from(sureness: Tensor, confidence: Tensor, wrong: Tensor, max_error: float) -> float:
    order = sureness.argsort(descending=True)
    ranked, errors = sureness[order], wrong[order].cumsum(0)
    # Ties stand or fall together.
    tests = [
        (int((ranked >= ranked[size - 1]).sum()), allowed) for size, allowed in _tests(len(order), max_error)
    ]
    threshold = math.inf
    for size, allowed in tests[_start(tests, (1 - confidence[order]).cumsum(0)) :]:
        if errors[size - 1] > allowed:
            break
        threshold = float(ranked[size - 1])
    return threshold


def _images_for(errors: int, max_error: float, most: int = 10**7) -> int:
    """The fewest images among which so many errors still show, at `RISK`, that the rate is under `max_error`."""
    return bisect_left(range(most + 1), True, key=lambda images: at_most(errors, images, max_error) <= RISK)


def _tests(images: int, max_error: float) -> Iterator[tuple[int, int]]:
    """How many of the surest answers to test, and the errors allowed: where one more is allowed, and all of them."""
    most = (
        bisect_left(range(images + 1), True, key=lambda errors: at_most(errors, images, max_error) > RISK) - 1
    )
    if most >= 0:
        for allowed in range(0, most, most // _MOST_TESTS + 1):
            yield _images_for(allowed, max_error, images), allowed
        yield from ((size, most) for size in sorted({_images_for(most, max_error, images), images}))


def _start(tests: list[tuple[int, int]], expected_errors: Tensor) -> int:
    """The test that is likeliest to pass, by the confidences alone. A few answers can fail on one stray error."""
    chances = [
        at_most(allowed, size, min(1, _STRAY + float(expected_errors[size - 1]) / size))
        for size, allowed in tests
    ]
    return max(range(len(tests)), key=chances.__getitem__, default=0)


def _unsupported(sureness: Tensor, wrong: Tensor, max_error: float) -> Notice:
    """Say why nothing is accepted. More images are ruled out only by the lower confidence bound of the error."""
    surest = wrong[sureness.argsort(descending=True)][: max(1, len(wrong) // 2)]
    errors = int(surest.sum())
    rate = errors / max(1, len(surest))
    if 1 - at_most(errors - 1, len(surest), max_error) <= RISK:
        message = (
            f"Even the surer half of the holdout's answers is {rate:.1%} wrong ({errors:,} of "
            f"{len(surest):,}), which is too many for chance, so more holdout images won't help. Improve the support."
        )
        return Notice("error_too_high", None, message)
    estimate = f"about {_images_for(0, max_error):,}"
    if wrong.any():  # then only the surer half counts, and it may hold errors
        sizes = ((each, _images_for(each, max_error)) for each in (0, *(2**power for power in range(14))))
        if size := next((size for allowed, size in sizes if size * rate <= allowed), None):
            estimate = f"about {2 * max(len(wrong), size):,}"
        else:
            least = 2 * max(len(wrong), _images_for(errors, max_error))
            estimate = f"{least:,} or more, if the {rate:.1%} of errors in their surer half is only bad luck"
    message = f"The holdout has {len(wrong):,} answers to go by, and it would take {estimate}."
    return Notice("holdout_too_small", None, message)
