"""Leave-one-out: each support image, classified by the others."""

from collections import Counter

from fewsight.episode.state import FittedState
from fewsight.results import ClassReport, Confusion, Report


def report(state: FittedState) -> Report:
    """Classes and equally frequent confusions come in the order in which the support was given."""
    grouping, rows = state.space.grouping, state.order.argsort()
    as_given = dict.fromkeys(grouping.index[rows].tolist())
    rows = rows[grouping.paired[rows]]
    outcomes = Counter(zip(grouping.index[rows].tolist(), state.guesses[rows].tolist(), strict=True))
    labels, sizes = state.classes, grouping.sizes.tolist()
    return Report(
        sum(outcomes[c, c] for c in as_given) / len(rows) if len(rows) else None,
        [
            ClassReport(labels[c], sizes[c], outcomes[c, c] / sizes[c] if sizes[c] > 1 else None)
            for c in as_given
        ],
        [Confusion(labels[c], labels[g], n) for (c, g), n in outcomes.most_common() if c != g],
    )
