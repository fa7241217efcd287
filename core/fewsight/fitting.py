"""From a support set's embeddings to a classifier. Training differentiates through the code that serving runs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.heads.cosine import Prototypes
from fewsight.heads.grouping import Grouping
from fewsight.network import Heads
from fewsight.state import Fit, State

LEADERS = 10
"""CCMNet and the local stage read this many of a class's images at most."""


def fit_grouped(heads: Heads, embeddings: Tensor, grouping: Grouping) -> tuple[Fit, Prototypes]:
    """`embeddings` lie class by class."""
    significance = embeddings.new_ones(len(embeddings))
    for turn, airn in enumerate(heads.airn):  # each needs the other, so they are refined in turns
        mix = heads.views(
            embeddings, significance.detach(), grouping, vetted=turn > 0 or len(heads.airn) == 1
        )
        mixed = mix(embeddings)
        significance = airn(Prototypes(mixed, significance, grouping))
    whitening, prototypes = heads.cosine(Prototypes(mixed, significance, grouping))
    support = F.normalize(prototypes.support, dim=1)
    leaders = grouping.ranked(significance, LEADERS)
    leading = support[leaders]
    fitted = Fit(
        grouping=grouping,
        mix=mix,
        whitening=whitening,
        calibration=heads.calibrator(prototypes, mix.spread),
        support=support,
        significance=significance,
        prototypes=prototypes.directions,
        leaders=leaders,
        leader_cosines=leading @ leading.mT,
    )
    return fitted, prototypes


@torch.no_grad()
def fit(heads: Heads, embeddings: Tensor, labels: Sequence[str]) -> State:
    """Fit an episode, for both methods. The result doesn't depend on the order of the support."""
    classes = tuple(sorted(set(labels)))
    numbers = {label: number for number, label in enumerate(classes)}
    index = torch.tensor([numbers[label] for label in labels], device=embeddings.device)
    # Any order will do that follows from the content alone. Sums of integers are exact.
    by_content = embeddings.half().view(torch.int16).sum(1).argsort(stable=True)
    order = by_content[index[by_content].argsort(stable=True)]

    grouping = Grouping(index.bincount())
    fitted, prototypes = fit_grouped(heads, embeddings[order].float(), grouping)
    guesses = [fitted.calibration.scores(prototypes.left_out(rows)).argmax(1) for rows in grouping.chunks()]
    airn = heads.config.airn
    return State(
        classes=classes,
        warnings=_warnings(heads, grouping),
        fit=replace(fitted, support=fitted.support.half()),
        order=order,
        suspect=(fitted.significance[order.argsort()] < airn.suspect_below) & (airn.variant == "general"),
        guesses=torch.cat(guesses),
    )


def _warnings(heads: Heads, grouping: Grouping) -> tuple[tuple[str, str], ...]:
    airn = heads.config.airn
    if airn.variant != "paper" or not ((grouping.sizes != airn.shots) & (grouping.sizes > 1)).any():
        return ()
    message = f"This checkpoint weighs classes of exactly {airn.shots} images; the others get equal weights."
    return (("equal_weights", message),)
