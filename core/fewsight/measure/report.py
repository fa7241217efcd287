"""Leave-one-out: each support image, classified by the others, less its near-duplicates."""

from collections import Counter

from fewsight.episode.state import FittedState
from fewsight.results import ClassReport, Confusion, Report


def report(state: FittedState) -> Report:
    """Sum up the leave-one-out. Classes, and equally frequent confusions, come in the support's given order."""
    grouping, rows = state.space.grouping, state.order.argsort()
    as_given = dict.fromkeys(grouping.index[rows].tolist())
    rows = rows[state.guesses[rows] >= 0]
    outcomes = Counter(zip(grouping.index[rows].tolist(), state.guesses[rows].tolist(), strict=True))
    labels, sizes, tested = state.classes, grouping.sizes.tolist(), Counter(grouping.index[rows].tolist())
    return Report(
        sum(outcomes[c, c] for c in as_given) / len(rows) if len(rows) else None,
        [
            ClassReport(labels[c], sizes[c], outcomes[c, c] / tested[c] if tested[c] else None)
            for c in as_given
        ]
        + [ClassReport(label, 0, None) for label in labels[grouping.way :]],
        [Confusion(labels[c], labels[g], n) for (c, g), n in outcomes.most_common() if c != g],
    )
