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
from fewsight.tasks.inspect.defects import Defects, Example
from fewsight.tasks.inspect.departure import Distances, Scanned, Tolerance, spread_of
from fewsight.tasks.inspect.fusion import ScoreFusion, ZScores
from fewsight.tasks.inspect.inspector import ImageScores, Inspector, Levels, find, stacked
from fewsight.tasks.inspect.labels import chance_right
from fewsight.tasks.inspect.spread import ALARM, Spread
from fewsight.tasks.inspect.vetting import SUSPECT_BELOW, Vetted, vet

# How each score is spread until the support says otherwise.
_STRENGTH, _CONTRAST, _LIKENESS = 0.5, 0.1, 0.08
_ONE_SHOT_LIKENESS = 0.5
_LIKENESS_STD_INFLATION = 1.35  # how much wider all of a kind's members spread than those that were found


class PatchSupport(NamedTuple):
    """What the fit reads of the support. Images go by their places in the support as given."""

    normal: str
    normal_share: float
    detail: Detail
    boxes: Mapping[int, Sequence[Box]]
    tokens: Mapping[int, PatchTokens]


class _Image(NamedTuple):
    kind: int  # among the defect classes, or -1 if it is normal
    group: int
    scanned: Scanned
    boxes: Sequence[Box]


class Inspected(NamedTuple):
    inspector: Inspector
    rows: Tensor  # [image]: those that were read
    significance: Tensor  # [image]
    guesses: Tensor  # [image]: its class when left out, or -1 if it can't be
    is_weak: bool


def fit_inspector(
    ordered: SupportOrder, support: PatchSupport, space: ClassSpace, whole: Tensor
) -> Inspected:
    """Fit, and fit again without any suspects. `whole` [row, class] are the whole images' left-out logits."""
    normal, index = ordered.classes.index(support.normal), ordered.grouping.index
    classes = index.new_tensor([normal, *(n for n in range(ordered.grouping.way) if n != normal)])
    kinds, groups = (classes.argsort()[index] - 1).tolist(), ordered.group.tolist()
    rows = ordered.order.argsort()[list(support.tokens)].tolist()
    images = {
        row: _Image(
            kinds[row],
            groups[row],
            Scanned.of(*(each.to(index.device) for each in tokens.tensors)),
            support.boxes.get(place, ()),
        )
        for row, (place, tokens) in zip(rows, support.tokens.items(), strict=True)
    }
    of_normal = [each for each, row in zip(support.tokens.values(), rows, strict=True) if kinds[row] < 0]
    of_a_defect = (1 - support.normal_share) / max(1, len(classes) - 1)
    make = partial(
        Inspector,
        space=space,
        logit_scale=whole.new_ones(()),
        detail=support.detail,
        classes=classes,
        normal=normal,
        log_prior=whole.new_tensor([support.normal_share] + [of_a_defect] * (len(classes) - 1)).log(),
        pixels=max(each.pixels for each in of_normal),
        are_plain_jpegs=2 * sum(each.is_plain_jpeg for each in of_normal) > len(of_normal),
        fusion=None,
    )
    vetted = _vet(images)
    first = _judged(*_fit(images, vetted, len(classes) - 1, make), images, vetted, whole[:, classes])
    taught = {row: image for row, image in images.items() if image.kind >= 0 or row in vetted.remembered}
    suspects = set(first.rows[first.significance < SUSPECT_BELOW].tolist())
    trusted = {row: image for row, image in taught.items() if row not in suspects}
    if len(trusted) == len(taught) or len({image.kind for image in trusted.values()}) < len(classes):
        return first
    if not suspects.isdisjoint(vetted.remembered):
        vetted = _vet(trusted)
    second, _ = _fit(trusted, vetted, len(classes) - 1, make)  # a suspect's miss still counts in the report
    return first._replace(
        inspector=replace(second, fusion=first.inspector.fusion, logit_scale=first.inspector.logit_scale)
    )


def _vet(images: Mapping[int, _Image]) -> Vetted:
    """A box on a normal image says that the user has seen its blemish, and finds it harmless."""
    normal = {row: image for row, image in images.items() if image.kind < 0}
    return vet(
        {row: image.scanned for row, image in normal.items()},
        {row: image.group for row, image in normal.items()},
        vouched=[row for row, image in normal.items() if image.boxes],
    )


def _fit(
    images: Mapping[int, _Image], vetted: Vetted, kinds: int, make: Callable[..., Inspector]
) -> tuple[Inspector, list[ImageScores]]:
    """Learn the kinds of defect at each scale, and give each image's scores with its group left out."""
    distances = {
        row: vetted.distances[row] if image.kind < 0 else vetted.normal(image.scanned)
        for row, image in images.items()
    }
    examples = {row: _examples(image, distances[row], vetted.tolerance) for row, image in images.items()}
    taught = [row for row, image in images.items() if kinds and (image.kind >= 0 or row in vetted.remembered)]
    fitted = [Defects.fit(scale, kinds) for scale in zip(*(examples[row] for row in taught), strict=True)]
    findings = dict(zip(taught, zip(*(left_out for _, left_out in fitted), strict=True), strict=True))
    coarse, fine, *_ = *(defects for defects, _ in fitted), None, None
    scores = [
        ImageScores.of(
            image.scanned,
            distances[row],
            findings.get(row)
            or [
                find(defects, *each[:2]) for defects, each in zip((coarse, fine), examples[row], strict=False)
            ],
        )
        for row, image in images.items()
    ]
    levels = _levels(vetted.tolerance, scores, _Roles.of(images, vetted))
    return make(normal_images=vetted.normal, coarse=coarse, fine=fine, levels=levels), scores


def _examples(image: _Image, distances: Distances, tolerance: Tolerance) -> list[Example]:  # [scale]
    return [
        Example(
            patches,
            oddness,
            image.kind,
            image.group,
            coverage(image.boxes, patches.grid).flatten().to(oddness) if image.boxes else None,
        )
        for patches, oddness in zip(
            image.scanned.patches, tolerance.oddness(distances, image.scanned), strict=True
        )
    ]


class _Roles(NamedTuple):
    """Each is [image]."""

    kind: Tensor
    group: Tensor
    sampled: Tensor  # whether it is one of the normal images that set the tolerance
    tested: Tensor  # whether it can be left out, since another group shows its class

    @classmethod
    def of(cls, images: Mapping[int, _Image], vetted: Vetted) -> "_Roles":
        table = [(image.kind, image.group, row in vetted.sample) for row, image in images.items()]
        kind, group, sampled = torch.tensor(table, device=vetted.normal.means.device).T
        return cls(kind, group, sampled.bool(), ((kind[:, None] == kind) & (group[:, None] != group)).any(1))


def _judged(
    inspector: Inspector,
    scores: list[ImageScores],
    images: Mapping[int, _Image],
    vetted: Vetted,
    whole: Tensor,
) -> Inspected:
    """Learn how to fuse the scores, and judge each image's label by them."""
    classes, roles = inspector.classes, _Roles.of(images, vetted)
    rows = classes.new_tensor(list(images))
    significance = whole.new_tensor([vetted.significance.get(row, 1) for row in images])
    if len(classes) == 1:
        return Inspected(
            inspector, rows, significance, classes[0].where(roles.tested, -1), not roles.tested.any()
        )

    z_scores, truth = _left_out_z_scores(inspector.levels, scores, whole[rows], roles), roles.kind + 1
    is_evidence = roles.tested & (roles.sampled | (roles.kind >= 0))
    weights = balanced(truth[is_evidence], 1 / (roles.group[:, None] == roles.group).sum(1)[is_evidence])
    fusion, left_out = ScoreFusion.fit(z_scores.of(is_evidence), truth[is_evidence], weights)
    probabilities = torch.empty_like(z_scores.whole)
    probabilities[is_evidence], probabilities[~is_evidence] = (
        left_out,
        fusion(z_scores.of(~is_evidence)).exp(),
    )

    chance, accuracy = 1 / len(classes), float(weights @ (left_out.argmax(1) == truth[is_evidence]).float())
    is_weak = len(weights) > 0 and (accuracy - chance) / (1 - chance) < WEAK_SKILL
    if not is_weak:
        right = chance_right(z_scores.strength, z_scores.likeness, fusion.whole * z_scores.whole, truth)
        is_vouched = roles.tested.new_tensor(
            [image.kind < 0 and bool(image.boxes) for image in images.values()]
        )
        significance = significance.minimum(right.where(roles.tested & ~is_vouched, 1))
    guesses = classes[(probabilities.log() + inspector.log_prior).argmax(1)].where(roles.tested, -1)
    return Inspected(
        replace(inspector, fusion=fusion, logit_scale=fusion.whole), rows, significance, guesses, is_weak
    )


def _levels(tolerance: Tolerance, scores: list[ImageScores], roles: _Roles) -> Levels:
    _, strength, contrast, likeness = stacked(scores)
    strengths = Spread.of(strength[roles.sampled], _STRENGTH)
    # A defect that is missed, or taken for another kind, would let every stranger pass for one of its own.
    members = roles.kind[:, None] == torch.arange(likeness.shape[1], device=likeness.device)
    members &= (roles.tested & (strengths(strength) > ALARM))[:, None]
    members &= likeness >= F.pad(likeness, (0, 1), value=-1).amax(1, keepdim=True)
    found = likeness[members] if members.any() else strength.new_tensor([_ONE_SHOT_LIKENESS])
    usual = ((likeness * members).sum(0) + found.mean()) / (members.sum(0) + 1)  # drawn toward all kinds'
    deviation = Spread.of((likeness - usual)[members] if members.any() else found, _LIKENESS).deviation
    return Levels(
        tolerance,
        strengths,
        Spread.of(contrast[roles.sampled], _CONTRAST),
        Spread(usual, _LIKENESS_STD_INFLATION * deviation),
    )


def _left_out_z_scores(levels: Levels, scores: list[ImageScores], whole: Tensor, roles: _Roles) -> ZScores:
    """Standardise each image's scores without it, so that a misfiled defect can't widen its own spread."""
    z_scores, (logs, strength, contrast, _) = levels.z_scores(scores, whole), stacked(scores)
    for group in roles.group[roles.sampled & roles.tested].unique():
        if (others := roles.sampled & ~(own := roles.group == group)).any():
            fair = replace(levels, tolerance=replace(levels.tolerance, logs=spread_of(logs[others])))
            z_scores.anomaly[own] = fair.departure(logs[own])
            z_scores.strength[own] = Spread.of(strength[others], _STRENGTH)(strength[own])
            z_scores.contrast[own] = Spread.of(contrast[others], _CONTRAST)(contrast[own])
    return z_scores
