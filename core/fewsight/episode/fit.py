"""From a support set's embeddings to a fitted episode. Every task starts from the same fit of whole images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch.nn.functional as F
from torch import Tensor

from fewsight.episode.glance import may_glance, sure_from
from fewsight.episode.state import FittedState, Glance
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.airn import Airn
from fewsight.nn.cosine import Prototypes
from fewsight.nn.rejects import Rejects
from fewsight.nn.space import ClassSpace, fit_space
from fewsight.nn.transduction import Refined
from fewsight.support.order import SupportOrder
from fewsight.tasks import Task, task_for
from fewsight.tasks.base import TaskFit, WholeImageFit

_LEAST_FAMILIAR, _MIN_LOGIT_SCALE = 0.02, 0.3


@inference()
def fit(
    heads: Heads,
    embeddings: Tensor,
    labels: Sequence[str],
    dct_hashes: Tensor | None = None,
    task: Task | None = None,
    rejects: Tensor | None = None,
    glances: Tensor | None = None,
) -> FittedState:
    """Fit an episode, for both methods. The result depends on neither the support's order nor its classes' names."""
    task, embeddings = task or task_for(), embeddings.to(heads.device)
    ordered = task.order(embeddings, labels, None if dct_hashes is None else dct_hashes.to(heads.device))
    embeddings, group, grouping = embeddings[ordered.order].float(), ordered.group, ordered.distinct_grouping
    distinct = embeddings[ordered.distinct]
    space, prototypes = fit_space(heads, distinct, grouping)
    fitted = task.fit(heads, WholeImageFit(ordered, distinct, space, prototypes))

    turned_away = glance = None
    if rejects is not None:
        rows = grouping.left_out_rows
        to_classmate = space.nearest_member(space.support[rows], grouping.index[rows], but=rows)
        turned_away = Rejects.fit(space.project(rejects.to(heads.device)), space.support[rows], to_classmate)
    elif glances is not None and fitted.may_glance and may_glance(grouping, len(labels)):
        glance = _glance(heads, glances.to(heads.device)[ordered.order].float(), ordered, fitted)
    as_given = ordered.order.argsort()
    return FittedState(
        classes=ordered.classes,
        warnings=cast(Airn, heads.airn[0]).warnings(grouping) + fitted.warnings,
        task=replace(fitted.task, space=_to_keep(space, embeddings, ordered)),
        rejects=turned_away,
        glance=glance,
        refined=None,
        order=ordered.order,
        guesses=fitted.guesses,
        significance=fitted.significance[as_given],
        weight=ordered.grouping.shares(fitted.significance / group.bincount()[group])[as_given],
        suspect=fitted.suspect[as_given],
        doubt=fitted.doubt[as_given],
        rival=fitted.rival[as_given],
        near_duplicates=group[as_given],
    )


@inference()
def with_pool(state: FittedState, pool: Tensor) -> FittedState:
    """Refine by unlabelled embeddings. Strangers among them are passed over, and an unsure episode is left alone."""
    space = state.space
    projected = space.project(pool.to(space.prototypes.device))
    projected = projected[space.calibration.familiarity(space.scores(projected).amax(1)) >= _LEAST_FAMILIAR]
    if state.task.reader or state.task.logit_scale < _MIN_LOGIT_SCALE or not len(projected):
        return state
    mass = space.grouping.sum(space.votes)
    return replace(state, refined=Refined.fit(projected, space.prototypes, mass, space.calibration))


def _glance(heads: Heads, glances: Tensor, ordered: SupportOrder, full: TaskFit) -> Glance | None:
    space, prototypes = fit_space(heads, glances[ordered.distinct], ordered.distinct_grouping)
    if (least := sure_from(space, prototypes, full.guesses[ordered.distinct], full.task.logit_scale)) is None:
        return None
    return Glance(replace(full.task, space=_to_keep(space, glances, ordered)), least)


def _to_keep(space: ClassSpace, embeddings: Tensor, ordered: SupportOrder) -> ClassSpace:
    """Halve the support's size, and give each near-duplicate a share of its group's place in the prototype."""
    if len(ordered.distinct) == len(embeddings):
        return replace(space, support=space.support.half())
    group = ordered.group
    votes = (space.significance / group.bincount())[group]
    everyone = Prototypes(space.whitening(space.mix(embeddings)), votes, ordered.grouping)
    return replace(
        space,
        grouping=ordered.grouping,
        support=F.normalize(everyone.support, dim=1).half(),
        significance=space.significance[group],
        votes=votes,
        prototypes=everyone.directions,
        top_support=ordered.distinct[space.top_support].masked_fill(space.top_support < 0, -1),
    )
