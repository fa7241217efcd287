"""From a support set's embeddings to a classifier. Training differentiates through the code that serving runs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode import notices
from fewsight.episode.arrangement import Arrangement
from fewsight.episode.audit import audit, unweighted
from fewsight.episode.glance import may_glance, sure_from
from fewsight.episode.inspection import SUSPECT_BELOW, inspect
from fewsight.episode.state import ClassSpace, FittedState, Glance
from fewsight.episode.study import Study
from fewsight.heads import Heads
from fewsight.heads.cosine import Prototypes
from fewsight.heads.grouping import Grouping
from fewsight.heads.rejects import Rejects
from fewsight.heads.transduction import Refined
from fewsight.inference import inference

_LEAST_FAMILIAR, _LEAST_TEMPER = 0.02, 0.3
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


@inference()
def fit(
    heads: Heads,
    embeddings: Tensor,
    labels: Sequence[str],
    sketches: Tensor | None = None,
    study: Study | None = None,
    rejects: Tensor | None = None,
    glances: Tensor | None = None,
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
        own, rival = arrangement.grouping.index, _left_out(space, whole)[2][group]
        doubt, rival = 1 - significance, torch.where((guesses >= 0) & (guesses != own), guesses, rival)
        temper = inspector.verdict.whole if inspector.verdict else significance.new_ones(())
        suspect = significance < SUSPECT_BELOW
        warnings += notices.of_inspection(study, grouping.way, is_weak=is_weak)
    else:
        temper, is_weak, may_accuse = audit(heads, distinct, space, prototypes, arrangement.unrelated)
        judge = unweighted(distinct, space) if is_weak else prototypes
        guesses, doubt, rival = (column[group] for column in _left_out(space, judge))
        significance, airn = space.significance[group], heads.config.airn
        suspect = (significance < airn.suspect_below) & (may_accuse and airn.variant == "general")
        warnings += (notices.WEAK,) * is_weak

    probes, turned_away = grouping.probes, None
    if rejects is not None:
        to_classmate = space.nearest_member(space.support[probes], grouping.index[probes], but=probes)
        turned_away = Rejects.fit(space.project(rejects), space.support[probes], to_classmate)
    glance = None
    if glances is not None and not (study or turned_away or is_weak) and may_glance(grouping, len(labels)):
        glance = _glance(heads, glances[arrangement.order].float(), arrangement, guesses, temper)
    if len(distinct) < len(embeddings):
        space = _with_twins(space, embeddings, arrangement)
    as_given = arrangement.order.argsort()
    return FittedState(
        classes=arrangement.classes,
        warnings=warnings,
        space=replace(space, support=space.support.half()),
        temper=temper,
        inspector=inspector,
        rejects=turned_away,
        glance=glance,
        order=arrangement.order,
        guesses=guesses,
        significance=significance[as_given],
        weight=arrangement.grouping.shares(significance / group.bincount()[group])[as_given],
        suspect=suspect[as_given],
        doubt=doubt[as_given],
        rival=rival[as_given],
        twins=group[as_given],
    )


@inference()
def with_pool(state: FittedState, pool: Tensor) -> FittedState:
    """Refined by unlabelled embeddings. Strangers among them are passed over, and an unsure episode is left alone."""
    space = state.space
    projected = space.project(pool.to(space.prototypes.device))
    projected = projected[space.calibration.familiarity(space.scores(projected).amax(1)) >= _LEAST_FAMILIAR]
    if state.inspector or state.temper < _LEAST_TEMPER or not len(projected):
        return state
    mass = space.grouping.sum(space.votes)
    return replace(state, refined=Refined.fit(projected, space.prototypes, mass, space.calibration))


def _glance(
    heads: Heads, glances: Tensor, arrangement: Arrangement, guesses: Tensor, temper: Tensor
) -> Glance | None:
    space, prototypes = fit_grouped(heads, glances[arrangement.distinct], arrangement.distinct_grouping)
    if (least := sure_from(space, prototypes, guesses[arrangement.distinct], temper)) is None:
        return None
    if len(arrangement.distinct) < len(glances):
        space = _with_twins(space, glances, arrangement)
    return Glance(replace(space, support=space.support.half()), least)


def _left_out(space: ClassSpace, prototypes: Prototypes) -> tuple[Tensor, Tensor, Tensor]:
    """Of each image: the class it gets, by how much the nearest other class beats its own, and that class."""
    grouping, columns = space.grouping, []
    for rows in grouping.chunks():
        scores, own = space.calibration.scores(prototypes.left_out(rows)), grouping.own(rows)
        best, rival = scores.masked_fill(own, -torch.inf).max(1)
        doubt = (best if grouping.way > 1 else 0) - scores[own]
        columns.append((scores.argmax(1), doubt, rival - int(grouping.way == 1)))
    guesses, doubt, rival = map(torch.cat, zip(*columns, strict=True))
    return guesses.masked_fill(~grouping.paired, -1), doubt, rival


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
