"""From a support set's embeddings to a fitted episode. Every task starts from the same fit of whole images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode import early
from fewsight.episode.state import EarlyExit, FittedState
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.airn import Airn
from fewsight.nn.cosine import Prototypes
from fewsight.nn.rejects import Rejects
from fewsight.nn.space import ClassSpace, fit_space
from fewsight.nn.transduction import Refined
from fewsight.nn.words import Words
from fewsight.support.order import SupportOrder
from fewsight.tasks import FittedTask, Task, task_for
from fewsight.tasks.base import TaskFit, WholeImageFit

_LEAST_FAMILIAR, _MIN_LOGIT_SCALE = 0.02, 0.3
_REJECTS_PASSED_OVER = (
    "rejects_unused",
    "Rejects are compared with a class's images, so they turn no query away from a class that has only words.",
)


@dataclass(frozen=True)
class Support:
    """All that a fit reads. Tensors of [image] follow the order in which the support was given."""

    embeddings: Tensor  # [image, channel]
    labels: Sequence[str]
    dct_hashes: Tensor | None = None
    task: Task = field(default_factory=task_for)
    rejects: Tensor | None = None  # [reject, channel]
    glances: Tensor | None = None  # [image, channel]
    seconds: Tensor | None = None  # [image, then reject, channel]: the second encoder's, if wanted
    described: Sequence[str] = ()  # the labels that have words, with images or without
    texts: Tensor | None = None  # [described, channel]

    @property
    def nbytes(self) -> int:
        """Of its features, with which a fit's time grows."""
        tokens = [scale for each in self.task.tokens.values() for scale in each.scales]
        tokens += [each.tokens for each in self.task.frames.values()]
        return sum(each.nbytes for each in (*vars(self).values(), *tokens) if isinstance(each, Tensor))


class _Look(NamedTuple):
    """The episode under one set of views."""

    fitted: TaskFit
    rejects: Rejects | None
    cosines: Tensor  # [left-out row, class], evened out
    misfiled: Tensor  # []

    @property
    def logits(self) -> Tensor:
        return self.fitted.task.logit_scale * self.fitted.task.space.calibration.scale * self.cosines

    def early_exit(self, ordered: SupportOrder, final: Tensor, *, has_second: bool) -> EarlyExit:
        least = early.sure_from(
            ordered.distinct_grouping, self.logits.softmax(1), final, has_second=has_second
        )
        return EarlyExit(self.fitted.task, self.rejects, least)


@inference()
def fit(heads: Heads, support: Support) -> FittedState:
    """Fit an episode, for both methods. The result depends on neither the support's order nor its classes' labels.

    If the state's `second` is `wanted`, it classifies without that encoder, but should be fitted again with `seconds`.
    """
    device, task, images = heads.device, support.task, len(support.labels)
    embeddings, dct_hashes, rejects, glances, seconds = (
        None if each is None else each.to(device)
        for each in (
            support.embeddings,
            support.dct_hashes,
            support.rejects,
            support.glances,
            support.seconds,
        )
    )
    assert embeddings is not None
    if not images:
        return _of_words_alone(heads, support)
    ordered = task.order(embeddings, support.labels, dct_hashes)
    grouping = ordered.distinct_grouping
    last = first = _look(heads, task, ordered, embeddings, rejects)
    may_look_again = not task.framed and images <= early.MOST_IMAGES
    is_wanted = bool(heads.config.second) and (
        bool(support.described) or (may_look_again and early.needs_second(grouping, first.logits.softmax(1)))
    )
    classes, words = ordered.classes, None
    if is_wanted and seconds is not None:
        embeddings = torch.cat([embeddings, seconds[:images]], 1)
        with_seconds = None if rejects is None else torch.cat([rejects, seconds[images:]], 1)
        last = _look(heads, task, ordered, embeddings, with_seconds)
    final = last.logits
    if support.described and seconds is not None:
        classes, texts = _texts(heads, support, classes)
        distinct = embeddings[ordered.order[ordered.distinct]]
        words = _words(heads, texts, distinct, ordered, last)
        final = words(F.pad(final, (0, len(classes) - grouping.way)), distinct[grouping.left_out_rows])
    has_all_images, final = len(classes) == grouping.way, final[:, : grouping.way].softmax(1)

    glance = first_exit = None
    if last is not first:
        first_exit = first.early_exit(ordered, final, has_second=True)
    is_final = not is_wanted or seconds is not None
    may_glance = may_look_again and has_all_images and rejects is None and early.may_glance(grouping)
    if glances is not None and is_final and may_glance and not last.fitted.warnings:
        look = _look(heads, task, ordered, glances, None)
        glance = _if_worthwhile(look, look.early_exit(ordered, final, has_second=is_wanted))

    fitted, group, as_given = last.fitted, ordered.group, ordered.order.argsort()
    unused = (_REJECTS_PASSED_OVER,) * (rejects is not None and not has_all_images)
    return FittedState(
        classes=classes,
        warnings=cast(Airn, heads.airn[0]).warnings(grouping) + fitted.warnings + unused,
        task=task.completed(fitted.task) if is_final else fitted.task,
        rejects=last.rejects,
        words=words,
        second="unused" if not is_wanted else "used" if is_final else "wanted",
        first=first_exit,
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
    """Refine by unlabelled embeddings, which have all the views that the episode uses.

    Strangers among them are passed over. An unsure episode is left alone, as is one with a class of only words.
    """
    space = state.space
    if (
        state.task.reader
        or state.task.finder
        or not state.has_all_images
        or state.task.logit_scale < _MIN_LOGIT_SCALE
    ):
        return state
    projected = space.project(pool.to(space.prototypes.device))
    projected = projected[space.calibration.familiarity(space.scores(projected).amax(1)) >= _LEAST_FAMILIAR]
    if not len(projected):
        return state
    mass = space.grouping.sum(space.votes)
    return replace(state, refined=Refined.fit(projected, space.prototypes, mass, space.calibration))


def _look(
    heads: Heads, task: Task, ordered: SupportOrder, embeddings: Tensor, rejects: Tensor | None
) -> _Look:
    embeddings = task.with_own_views(heads, embeddings)
    distinct, grouping = embeddings[ordered.order[ordered.distinct]].float(), ordered.distinct_grouping
    rows = grouping.left_out_rows
    space, prototypes, evidence = whole = fit_space(heads, distinct, grouping, ordered.unrelated)
    fitted, turned_away = task.fit(heads, WholeImageFit(ordered, distinct, whole)), None
    if rejects is not None:
        rejects = task.with_own_views(heads, rejects, are_rejects=True)
        to_classmate = space.nearest_member(space.support[rows], grouping.index[rows], but=rows)
        turned_away = Rejects.fit(space.project(rejects), space.support[rows], to_classmate)
    kept = _to_keep(fitted.task.space, prototypes.support, embeddings, ordered)
    return _Look(
        fitted._replace(task=replace(fitted.task, space=kept)),
        turned_away,
        space.calibration.scores(prototypes.left_out(rows)),
        evidence.misfiled,
    )


def _if_worthwhile(look: _Look, glance: EarlyExit) -> EarlyExit | None:
    familiarity = look.fitted.task.space.calibration.familiarity(look.cosines.amax(1))
    confidence = look.logits.softmax(1).amax(1)
    return glance if early.is_worth_a_glance(confidence, familiarity, glance.sure_from) else None


def _texts(heads: Heads, support: Support, with_images: tuple[str, ...]) -> tuple[tuple[str, ...], Tensor]:
    """Give all classes, those of only words last, and each one's text or else zeros."""
    assert support.texts is not None
    classes = (*with_images, *sorted(set(support.described).difference(with_images)))
    rows = {label: row for row, label in enumerate(support.described)}
    return classes, F.pad(support.texts, (0, 0, 0, 1))[[rows.get(label, -1) for label in classes]].to(
        heads.device
    )


def _words(heads: Heads, texts: Tensor, distinct: Tensor, ordered: SupportOrder, look: _Look) -> Words:
    """An image that can't be left out still tests the words, though only alone."""
    grouping, rows, logits = ordered.distinct_grouping, ordered.distinct_grouping.left_out_rows, look.logits
    lone = (~grouping.paired).nonzero()[:, 0]
    rows, logits = torch.cat([rows, lone]), F.pad(logits, (0, 0, 0, len(lone)))
    return Words.fit(
        heads.views.first_width, texts, distinct[rows], grouping.index[rows], logits, look.misfiled
    )


def _of_words_alone(heads: Heads, support: Support) -> FittedState:
    classes, texts = _texts(heads, support, ())
    space = ClassSpace.empty(heads, texts.new_zeros(0, sum(view.width for view in heads.views.views)))
    none, rows = space.significance, space.grouping.sizes
    return FittedState(
        classes=classes,
        warnings=(_REJECTS_PASSED_OVER,) * (support.rejects is not None),
        task=FittedTask(space=space, logit_scale=texts.new_ones(())),
        rejects=None,
        words=Words.alone(heads.views.first_width, texts),
        second="used",
        first=None,
        glance=None,
        refined=None,
        order=rows,
        guesses=rows,
        significance=none,
        weight=none,
        suspect=none.bool(),
        doubt=none,
        rival=rows,
        near_duplicates=rows,
    )


def _to_keep(space: ClassSpace, whitened: Tensor, embeddings: Tensor, ordered: SupportOrder) -> ClassSpace:
    """Halve the support's size, and give each near-duplicate a share of its group's place in the prototype.

    `whitened` [group, channel] are the images that were fitted, and `embeddings` all of them, as given.
    """
    if len(ordered.distinct) == len(embeddings):
        return replace(space, support=space.support.half())
    group, is_repeat = ordered.group, ordered.is_repeat
    votes = (space.significance / group.bincount())[group]
    support = whitened[group]
    support[is_repeat] = space.whitening(space.mix(embeddings[ordered.order[is_repeat]].float()))
    everyone = Prototypes(support, votes, ordered.grouping)
    return replace(
        space,
        grouping=ordered.grouping,
        support=F.normalize(everyone.support, dim=1).half(),
        significance=space.significance[group],
        votes=votes,
        prototypes=everyone.directions,
        top_support=ordered.distinct[space.top_support].masked_fill(space.top_support < 0, -1),
    )
