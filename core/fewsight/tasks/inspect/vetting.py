"""Learns the normal class from the images that it can trust. A defect among them would be remembered as normal.

Each image is left out in turn, and weighed by how typical it is. Those that depart far are dropped, and the rest
are weighed again, since a defect may have vouched for another.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fewsight.tasks.inspect.departure import (
    DRIFT,
    RARITY,
    TURN,
    Distances,
    NormalImages,
    Scanned,
    Tolerance,
    spread_of,
)
from fewsight.tasks.inspect.selection import SAMPLED_NORMAL
from fewsight.tasks.inspect.spread import ALARM, share_below

SUSPECT_BELOW = 0.3
_ODD_SHARE = 0.005  # of normal images, that are as odd as a defect
_MIN_IMAGES_FOR_SUSPECT = 5
_MOST_ODD = 1 / 4  # of the images, which may be set aside together
_REFITS = 2
_ROUNDS, _ADDED_IN_A_ROUND = 3, 8


class Vetted(NamedTuple):
    """Images go by the caller's numbers."""

    normal: NormalImages
    tolerance: Tolerance
    remembered: list[int]
    sample: list[int]  # the remembered images that the tolerance is set by
    distances: dict[int, Distances]  # of every image, without its own group
    significance: dict[int, float]


def vet(images: Mapping[int, Scanned], groups: Mapping[int, int], vouched: Collection[int]) -> Vetted:
    """Start from the first images, a fair sample. Of the others, those that depart most have most to teach.

    Images that the user has `vouched` for are remembered, however odd.
    """
    sample = sorted(images, key=lambda number: number in vouched)[:SAMPLED_NORMAL]
    studied = list(dict.fromkeys([*sample, *list(vouched)[: _ROUNDS * _ADDED_IN_A_ROUND]]))
    vetted = _without_outliers(images, groups, studied, sample, vouched)
    judged: dict[int, Distances] = {}
    waiting = [number for number in images if number not in studied]
    for left in reversed(range(1 + _ROUNDS)):
        judged |= {number: vetted.normal(images[number]) for number in waiting}
        departures = {number: float(vetted.tolerance(judged[number].logs).max()) for number in waiting}
        waiting = sorted(
            (number for number in waiting if departures[number] > ALARM), key=lambda n: -departures[n]
        )
        if not (left and waiting):
            break
        studied, waiting = studied + waiting[:_ADDED_IN_A_ROUND], waiting[_ADDED_IN_A_ROUND:]
        vetted = _without_outliers(images, groups, studied, sample, vouched)
    for number in judged.keys() - set(studied):
        vetted.distances[number] = judged[number]
        deviations = vetted.tolerance.logs(judged[number].logs)
        vetted.significance[number] = 1 if number in vouched else _soundness(deviations)
    return vetted


def _without_outliers(
    images: Mapping[int, Scanned],
    groups: Mapping[int, int],
    studied: list[int],
    sample: list[int],
    vouched: Collection[int],
) -> Vetted:
    kept = studied
    for left in reversed(range(_REFITS + 1)):
        normal, left_out, logs = NormalImages.fit([images[n] for n in kept], [groups[n] for n in kept])
        deviations = _against_the_rest(logs, logs.new_tensor([groups[n] for n in kept]))
        distances, by_image = dict(zip(kept, left_out, strict=True)), dict(zip(kept, deviations, strict=True))
        spread = spread_of(torch.stack([each.logs for each in left_out]))
        for number in set(studied) - set(kept):  # one that only resembled a defect comes back
            distances[number] = normal(images[number])
            by_image[number] = spread(distances[number].logs)
        significance = {n: 1 if n in vouched else _soundness(by_image[n]) for n in studied}
        trusted = [n for n in studied if significance[n] >= SUSPECT_BELOW]
        if trusted == kept or 2 * len(trusted) <= len(studied) or not left:
            break
        kept = trusted
    # One that was kept though it is odd says nothing of how far the next image will be from those like it.
    usual = [n for n, each in zip(kept, deviations, strict=True) if _typicality(each.max()) >= SUSPECT_BELOW]
    usual = [n for n in usual if n in sample] or kept
    tolerance = Tolerance.of([distances[n] for n in usual], is_one_shot=len({groups[n] for n in kept}) == 1)
    return Vetted(normal, tolerance, kept, usual, distances, significance)


def _against_the_rest(logs: Tensor, group: Tensor) -> Tensor:  # [image, measure]
    """Give each image's deviations from the spread of the other groups, less their outliers.

    Outliers hide each other by widening the spread. So, as in Rosner's test, the oddest groups are set aside one by
    one, and all are outliers up to the last that departs far from those that remain.
    """
    groups = group.unique()
    if len(groups) < _MIN_IMAGES_FOR_SUSPECT:
        return torch.zeros_like(logs)

    def against(usual: Tensor) -> Tensor:
        deviations = torch.empty_like(logs)
        for own in groups:
            deviations[group == own] = spread_of(logs[usual & (group != own)])(logs[group == own])
        return deviations

    usual = torch.ones_like(group, dtype=torch.bool)
    deviations = settled = against(usual)
    for _ in range(int(_MOST_ODD * len(groups))):
        departure, oddest = deviations.amax(1).masked_fill(~usual, -torch.inf).max(0)
        usual = usual & (group != group[oddest])
        deviations = against(usual)
        if _typicality(departure) < SUSPECT_BELOW:
            settled = deviations
    return settled


def _soundness(deviations: Tensor) -> float:  # [measure]
    """Give the chance that an image has no defect. A part that lies as no other does has rare patches regardless."""
    excused = [TURN, RARITY, DRIFT] if _typicality(deviations[TURN]) < SUSPECT_BELOW else [TURN]
    return float(
        _typicality(deviations.index_fill(0, deviations.new_tensor(excused).long(), -torch.inf).max())
    )


def _typicality(departure: Tensor) -> Tensor:
    """Give the chance that an image which departs so far is normal."""
    odder = share_below(-departure)
    return (odder / (odder + _ODD_SHARE)).clamp_min(1e-4)
