"""From a support set's embeddings to a classifier. Training differentiates through the code that serving runs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode import notices
from fewsight.episode.arrangement import Arrangement
from fewsight.episode.audit import audit, unweighted
from fewsight.episode.inspection import SUSPECT_BELOW, inspect
from fewsight.episode.state import ClassSpace, FittedState
from fewsight.episode.study import Study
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
        votes=significance,
        prototypes=prototypes.directions,
        leaders=leaders,
        leader_cosines=leading @ leading.mT,
    )
    return space, prototypes


@torch.no_grad()
def fit(
    heads: Heads,
    embeddings: Tensor,
    labels: Sequence[str],
    sketches: Tensor | None = None,
    study: Study | None = None,
) -> FittedState:
    """Fit an episode, for both methods. The result depends on neither the support's order nor its classes' names."""
    arrangement = Arrangement.of(embeddings, labels, sketches, study.normal if study else None)
    embeddings, group, grouping = (
        embeddings[arrangement.order].float(),
        arrangement.group,
        arrangement.distinct_grouping,
    )
    distinct = embeddings[arrangement.distinct]
    space, prototypes = fit_grouped(heads, distinct, grouping)
    warnings, inspector = _of_the_weights(heads, grouping), None

    if study:
        _, whole = heads.cosine(unweighted(distinct, space))
        inspector, significance, guesses, is_weak = inspect(
            arrangement, study, space.calibration.logits(whole.left_out(group))
        )
        temper = inspector.verdict.whole if inspector.verdict else significance.new_ones(())
        suspect = significance < SUSPECT_BELOW
        warnings += notices.of_inspection(study, grouping.way, is_weak=is_weak)
    else:
        temper, is_weak, may_accuse = audit(heads, distinct, space, prototypes, arrangement.unrelated)
        judge = unweighted(distinct, space) if is_weak else prototypes
        left_out = (space.calibration.logits(judge.left_out(rows)) for rows in grouping.chunks())
        guesses = torch.cat([logits.argmax(1) for logits in left_out]).masked_fill(~grouping.paired, -1)[
            group
        ]
        significance, airn = space.significance[group], heads.config.airn
        suspect = (significance < airn.suspect_below) & (may_accuse and airn.variant == "general")
        warnings += (notices.WEAK,) * is_weak

    if len(distinct) < len(embeddings):
        space = _with_twins(space, embeddings, arrangement)
    as_given = arrangement.order.argsort()
    return FittedState(
        classes=arrangement.classes,
        warnings=warnings,
        space=replace(space, support=space.support.half()),
        temper=temper,
        inspector=inspector,
        order=arrangement.order,
        guesses=guesses,
        significance=significance[as_given],
        weight=arrangement.grouping.shares(significance / group.bincount()[group])[as_given],
        suspect=suspect[as_given],
        twins=group[as_given],
    )


def _with_twins(space: ClassSpace, embeddings: Tensor, arrangement: Arrangement) -> ClassSpace:
    """All was learned from one image of each group. The others now share its place in the prototype."""
    group = arrangement.group
    votes = (space.significance / group.bincount())[group]
    everyone = Prototypes(space.whitening(space.mix(embeddings)), votes, arrangement.grouping)
    return replace(
        space,
        grouping=arrangement.grouping,
        support=F.normalize(everyone.support, dim=1),
        significance=space.significance[group],
        votes=votes,
        prototypes=everyone.directions,
        leaders=arrangement.distinct[space.leaders].masked_fill(space.leaders < 0, -1),
    )


def _of_the_weights(heads: Heads, grouping: Grouping) -> tuple[tuple[str, str], ...]:
    airn = heads.config.airn
    if airn.variant != "paper" or not ((grouping.sizes != airn.shots) & (grouping.sizes > 1)).any():
        return ()
    message = f"This checkpoint weighs classes of exactly {airn.shots} images; the others get equal weights."
    return (("equal_weights", message),)
