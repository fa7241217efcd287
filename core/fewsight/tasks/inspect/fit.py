"""Fits an inspector, and leaves each image that it reads out to see how it fares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import PatchTokens
from fewsight.nn.layers import balanced
from fewsight.nn.space import ClassSpace
from fewsight.results import Box, Detail
from fewsight.support.order import SupportOrder
from fewsight.tasks.base import WEAK_SKILL
from fewsight.tasks.highlights import coverage
from fewsight.tasks.inspect.defects import Defects, Example, Finding
from fewsight.tasks.inspect.fusion import ScoreFusion, ZScores
from fewsight.tasks.inspect.inspector import (
    ALARM,
    ImageScores,
    Inspector,
    Levels,
    Scale,
    drift,
    find,
    stacked,
)
from fewsight.tasks.inspect.normality import Normality, Patches
from fewsight.tasks.inspect.selection import SAMPLED_NORMAL
from fewsight.tasks.inspect.spread import Spread, share_below

# How each score is spread until the support says otherwise.
_RARITY, _DRIFT, _STRENGTH, _CONTRAST, _LIKENESS = 0.06, 0.25, 0.5, 0.1, 0.08
_ONE_SHOT_DRIFT, _ONE_SHOT_LIKENESS = -1.4, 0.5
_LIKENESS_STD_INFLATION = 1.35  # how much wider all of a kind's members spread than those that were found
_MISFILED = 0.05  # the prior chance of a wrong label
_ODD_SHARE = 0.005  # of normal images, that are as odd as a defect
SUSPECT_BELOW = 0.3
_MIN_IMAGES_FOR_SUSPECT = 5


class PatchSupport(NamedTuple):
    """What the fit reads of the support. Images go by their places in the support as given."""

    normal: str
    detail: Detail
    boxes: Mapping[int, Sequence[Box]]
    tokens: Mapping[int, PatchTokens]


class _Image(NamedTuple):
    row: int
    kind: int  # among the defect classes, or -1 if it is normal
    group: int
    patches: list[Patches]  # [scale]
    boxes: Sequence[Box]


class Inspected(NamedTuple):
    inspector: Inspector
    significance: Tensor  # [row]
    guesses: Tensor  # [row]: its class when left out, or -1 if it wasn't
    is_weak: bool


def fit_inspector(
    ordered: SupportOrder, support: PatchSupport, space: ClassSpace, whole: Tensor
) -> Inspected:
    """Fit, and fit again without any suspects. `whole` [row, class] are the whole images' left-out logits."""
    normal, index = ordered.classes.index(support.normal), ordered.grouping.index
    classes = index.new_tensor([normal, *(n for n in range(ordered.grouping.way) if n != normal)])
    kinds, groups = (classes.argsort()[index] - 1).tolist(), ordered.group.tolist()
    rows = ordered.order.argsort()[list(support.tokens)].tolist()
    images = [
        _Image(
            row,
            kinds[row],
            groups[row],
            [Patches.of(each.to(index.device)) for each in tokens.scales],
            support.boxes.get(place, ()),
        )
        for row, (place, tokens) in zip(rows, support.tokens.items(), strict=True)
    ]
    of_normal = [each for each, row in zip(support.tokens.values(), rows, strict=True) if kinds[row] < 0]
    make = partial(
        Inspector,
        space=space,
        logit_scale=whole.new_ones(()),
        detail=support.detail,
        classes=classes,
        normal=normal,
        pixels=max(each.pixels for each in of_normal),
        are_plain_jpegs=2 * sum(each.is_plain_jpeg for each in of_normal) > len(of_normal),
        fusion=None,
    )
    first = _fit(images, classes, whole[:, classes], make)
    trusted = [image for image in images if first.significance[image.row] >= SUSPECT_BELOW]
    if len(trusted) == len(images) or len({image.kind for image in trusted}) < len(classes):
        return first
    # A defect that is filed as normal would be remembered as normal. Its miss still counts in the report.
    second = _fit(trusted, classes, whole[:, classes], make).inspector
    return first._replace(
        inspector=replace(second, fusion=first.inspector.fusion, logit_scale=first.inspector.logit_scale)
    )


def _fit(images: list[_Image], classes: Tensor, whole: Tensor, make: Callable[..., Inspector]) -> Inspected:
    scales, seen = zip(
        *(_fit_scale(images, n, len(classes) - 1) for n in range(len(images[0].patches))), strict=True
    )
    kind, group, rows = (
        classes.new_tensor(column) for column in zip(*((i.kind, i.group, i.row) for i in images), strict=True)
    )
    means = torch.stack([image.patches[0].mean for image in images])
    scores = []
    for place, image in enumerate(images):
        others = means[(kind < 0) & (group != image.group)]
        apart = drift(means[place], others) if len(others) else means.new_tensor(_ONE_SHOT_DRIFT)
        scores.append(ImageScores.of(apart, [scale[place] for scale in seen]))

    # An image can be left out only if another group shows its class.
    tested = ((kind[:, None] == kind) & (group[:, None] != group)).any(1)
    sample = (kind < 0) & ((kind < 0).cumsum(0) <= SAMPLED_NORMAL)
    levels = _levels(scores, kind, sample, tested)
    inspector = make(
        means=means[kind < 0], coarse=scales[0], fine=next(iter(scales[1:]), None), levels=levels
    )
    significance, guesses = torch.ones_like(whole[:, 0]), torch.full((len(whole),), -1, device=whole.device)
    if len(classes) == 1:
        significance[rows] = _typicality(scores, group)
        guesses[rows[tested]] = classes[0]
        return Inspected(inspector, significance, guesses, is_weak=not tested.any())

    tested &= sample | (kind >= 0)
    z_scores = _left_out_z_scores(levels, scores, whole[rows], kind, group, sample, tested)
    truth = kind[tested] + 1
    weights = balanced(truth, 1 / (group[:, None] == group).sum(1)[tested])
    fusion, probabilities = ScoreFusion.fit(z_scores, truth, weights)
    guesses[rows[tested]] = classes[probabilities.argmax(1)]
    chance, accuracy = 1 / len(classes), float(weights @ (probabilities.argmax(1) == truth).float())
    is_weak = len(truth) > 0 and (accuracy - chance) / (1 - chance) < WEAK_SKILL
    if not is_weak:
        own = probabilities.gather(1, truth[:, None])[:, 0]
        right, wrong = (1 - _MISFILED) * own, _MISFILED * (1 - own) / (len(classes) - 1)
        significance[rows[tested]] = (right / (right + wrong)).clamp_min(1e-4)
    return Inspected(
        replace(inspector, fusion=fusion, logit_scale=fusion.whole), significance, guesses, is_weak
    )


def _fit_scale(
    images: list[_Image], scale: int, kinds: int
) -> tuple[Scale, list[tuple[Patches, Tensor, Finding]]]:
    """Fit one scale, and give what it sees in each image, left out."""
    patches = [image.patches[scale] for image in images]
    normal = [place for place, image in enumerate(images) if image.kind < 0]
    normality, left_out = Normality.fit([patches[n] for n in normal], [images[n].group for n in normal])
    of_normal = dict(zip(normal, left_out, strict=True))
    rarities = [of_normal[n] if n in of_normal else normality(each) for n, each in enumerate(patches)]
    usual = Spread.of(torch.cat(left_out), 0.01)
    examples = [
        Example(
            each,
            usual(rarity),
            image.kind,
            image.group,
            coverage(image.boxes, each.grid).flatten().to(rarity) if image.boxes else None,
        )
        for image, each, rarity in zip(images, patches, rarities, strict=True)
    ]
    defects, findings = (
        Defects.fit(examples, kinds) if kinds else (None, [find(None, e.patches, e.rarity) for e in examples])
    )
    return Scale(normality, usual, defects), list(zip(patches, rarities, findings, strict=True))


def _levels(scores: list[ImageScores], kind: Tensor, sample: Tensor, tested: Tensor) -> Levels:
    rarity, apart, strength, contrast, likeness = stacked(scores)
    strengths = Spread.of(strength[sample], _STRENGTH)
    # A defect that is missed, or taken for another kind, would let every stranger pass for one of its own.
    members = (kind[:, None] == torch.arange(likeness.shape[1], device=kind.device)) & tested[:, None]
    members &= (strengths(strength) > ALARM)[:, None] & (
        likeness >= F.pad(likeness, (0, 1), value=-1).amax(1, keepdim=True)
    )
    found = likeness[members] if members.any() else rarity.new_tensor([_ONE_SHOT_LIKENESS])
    usual = ((likeness * members).sum(0) + found.mean()) / (
        members.sum(0) + 1
    )  # [kind], drawn toward all kinds'
    deviation = Spread.of((likeness - usual)[members] if members.any() else found, _LIKENESS).deviation
    return Levels(
        Spread.of(rarity[sample], _RARITY),
        Spread.of(apart[sample], _DRIFT),
        strengths,
        Spread.of(contrast[sample], _CONTRAST),
        Spread(usual, _LIKENESS_STD_INFLATION * deviation),
    )


def _left_out_z_scores(
    levels: Levels,
    scores: list[ImageScores],
    whole: Tensor,
    kind: Tensor,
    group: Tensor,
    sample: Tensor,
    tested: Tensor,
) -> ZScores:
    """Standardise each tested image's scores without it, so that a misfiled defect can't widen its own spread."""
    z_scores = levels.z_scores(scores, whole)
    for own in group[tested & sample].unique():
        if (others := sample & (group != own)).any():
            fair = _levels(scores, kind, others, tested).z_scores(scores, whole)
            for column, without in zip(z_scores, fair, strict=True):
                column[group == own] = without[group == own]
    return ZScores(*(column[tested] for column in z_scores))


def _typicality(scores: list[ImageScores], group: Tensor) -> Tensor:
    """The chance that each image of a sole normal class is normal, judging by the others' spread."""
    rarity = torch.stack([image.rarity for image in scores])
    if len(group.unique()) < _MIN_IMAGES_FOR_SUSPECT:
        return torch.ones_like(rarity)
    odder = torch.stack(
        [
            share_below(-Spread.of(rarity[group != own], _RARITY)(each))
            for each, own in zip(rarity, group, strict=True)
        ]
    )
    return (odder / (odder + _ODD_SHARE)).clamp_min(1e-4)
