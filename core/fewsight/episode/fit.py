"""From a support set's embeddings to a classifier. Training differentiates through the code that serving runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode.state import ClassSpace, FittedState
from fewsight.heads import Heads
from fewsight.heads.cosine import Prototypes
from fewsight.heads.grouping import Grouping

LEADERS = 10
"""CCMNet and the local stage read this many of a class's images at most."""


def fit_grouped(heads: Heads, embeddings: Tensor, grouping: Grouping) -> tuple[ClassSpace, Prototypes]:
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
    space = ClassSpace(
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
    return space, prototypes


@torch.no_grad()
def fit(heads: Heads, embeddings: Tensor, labels: Sequence[str]) -> FittedState:
    """Fit an episode, for both methods. The result doesn't depend on the support's order or labels' names."""
    classes, order, grouping = _arrange(embeddings, labels)
    space, prototypes = fit_grouped(heads, embeddings[order].float(), grouping)
    guesses = [space.calibration.scores(prototypes.left_out(rows)).argmax(1) for rows in grouping.chunks()]
    airn = heads.config.airn
    return FittedState(
        classes=classes,
        warnings=_warnings(heads, grouping),
        space=replace(space, support=space.support.half()),
        order=order,
        suspect=(space.significance[order.argsort()] < airn.suspect_below) & (airn.variant == "general"),
        guesses=torch.cat(guesses),
    )


def _arrange(embeddings: Tensor, labels: Sequence[str]) -> tuple[tuple[str, ...], Tensor, Grouping]:
    """The classes, and the images class by class, in an order that follows from their content alone.

    Any such order will do: this one is by the sums of the embeddings' bits, since sums of integers are exact.
    """
    keys: list[int] = embeddings.half().view(torch.int16).sum(1).tolist()
    members = defaultdict(list)
    for place in sorted(range(len(keys)), key=keys.__getitem__):
        members[labels[place]].append(place)
    classes = tuple(sorted(members, key=lambda label: ([keys[place] for place in members[label]], label)))
    order = torch.tensor([place for label in classes for place in members[label]], device=embeddings.device)
    return classes, order, Grouping(order.new_tensor([len(members[label]) for label in classes]))


def _warnings(heads: Heads, grouping: Grouping) -> tuple[tuple[str, str], ...]:
    airn = heads.config.airn
    if airn.variant != "paper" or not ((grouping.sizes != airn.shots) & (grouping.sizes > 1)).any():
        return ()
    message = f"This checkpoint weighs classes of exactly {airn.shots} images; the others get equal weights."
    return (("equal_weights", message),)
