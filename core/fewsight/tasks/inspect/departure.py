"""How far an image departs from the normal class, and where.

It is measured in several ways. Each counts in deviations of the normal images' own, left out in turn, so colour and
place count only as far as those images agree on them. The departure is the greatest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import Colours
from fewsight.nn.fitted import Fitted
from fewsight.tasks.inspect.appearance import Appearance, Comparison
from fewsight.tasks.inspect.normality import Normality, Patches, blemish, peak
from fewsight.tasks.inspect.spread import Spread


class _Measure(NamedTuple):
    """A distance, which is compared by its log."""

    offset: float  # added first, so that copies don't set the scale
    least: float  # the log's least deviation, so that what nobody could see isn't a fault
    allowance: float  # deviations that don't count, so that false alarms don't grow with the measures


_MEASURES = {
    "rarity": _Measure(5, 0.025, 0),
    "drift": _Measure(0.2, 0.12, 1.5),  # of the mean token, as centred patches miss a change of the whole
    "mismatch": _Measure(0.3, 0.115, 1.5),
    "foreign": _Measure(0.15, 0.15, 1.5),
    "lacking": _Measure(0.3, 0.17, 1.5),
    "turn": _Measure(0, 0.15, 1.5),
}
RARITY, DRIFT, MISMATCH, FOREIGN, LACKING, TURN = range(len(_MEASURES))
PLACELESS = [DRIFT, LACKING, TURN]
_USUAL_PATCH = 0.01
_RARITY_STEP, _MOST_DEVIATIONS = 0.09, 20
_ONE_SHOT = 2  # deviations


class Scanned(NamedTuple):
    """One image, as it is compared."""

    patches: list[Patches]  # [scale]
    colours: Colours

    @classmethod
    def of(cls, cells: Tensor, levels: Tensor, *scales: Tensor) -> Self:
        return cls([Patches.of(each) for each in scales], Colours(cells, levels))


class Distances(NamedTuple):
    """From one image to the normal ones."""

    rarities: list[Tensor]  # [scale], each [patch]
    drift: Tensor  # []
    comparison: Comparison

    @property
    def logs(self) -> Tensor:  # [measure]
        return self.logs_with(
            [peak(each) for each in self.rarities], peak(self.comparison.mismatch.flatten())
        )

    def logs_with(self, rarities: Sequence[Tensor], mismatch: Tensor) -> Tensor:
        *_, turn, foreign, lacking = self.comparison
        rarity = torch.stack(list(rarities)).log().mean().exp()
        distances = torch.stack([rarity, self.drift, mismatch, peak(foreign.flatten()), lacking, turn])
        return (distances + _column("offset", turn)).log()


@dataclass(eq=False)
class NormalImages(Fitted):
    """All that is remembered of them."""

    coarse: Normality
    fine: Normality | None
    means: Tensor  # [image, channel]
    appearance: Appearance

    @classmethod
    def fit(cls, images: Sequence[Scanned], groups: Sequence[int]) -> tuple[Self, list[Distances], Tensor]:
        """Remember them, and give each one's distances with its group left out. A sole group stays in.

        Last come their logs [image, measure], if it takes two other images to excuse a `blemish`.
        """
        scales, rarities = zip(
            *(Normality.fit(each, groups) for each in zip(*(image.patches for image in images), strict=True)),
            strict=True,
        )
        means = torch.stack([image.patches[0].mean for image in images])
        appearance, group = Appearance.fit([image.colours for image in images]), means.new_tensor(groups)
        left_out, unexcused = [], []
        for image, own, *rarity in zip(images, groups, *rarities, strict=True):
            others = group != own if len(set(groups)) > 1 else group == own
            comparison = appearance.only(others)(image.colours)
            left_out.append(
                Distances([first for first, _ in rarity], _drift(image, means[others]), comparison)
            )
            unexcused.append(left_out[-1].logs_with([blemish(*each) for each in rarity], comparison.blemish))
        return (
            cls(scales[0], next(iter(scales[1:]), None), means, appearance),
            left_out,
            torch.stack(unexcused),
        )

    def forward(self, image: Scanned) -> Distances:
        scales = zip(filter(None, (self.coarse, self.fine)), image.patches, strict=True)
        rarities = [normality(patches) for normality, patches in scales]
        return Distances(rarities, _drift(image, self.means), self.appearance(image.colours))


@dataclass(eq=False)
class Tolerance(Fitted):
    """How the distances of new normal images are spread."""

    logs: Spread  # [measure]
    patch: Spread  # [scale]: of a patch's rarity
    peaks: Tensor  # [scale]: the usual peak of an image's

    @classmethod
    def of(cls, left_out: Sequence[Distances], *, is_one_shot: bool) -> Self:
        logs = spread_of(torch.stack([each.logs for each in left_out]))
        if is_one_shot:  # its distances are to itself, so another image's will be greater
            logs.mean[RARITY + 1 :] += _ONE_SHOT * logs.deviation[RARITY + 1 :]
        scales = list(zip(*(each.rarities for each in left_out), strict=True))
        patch = [Spread.of(torch.cat(each), _USUAL_PATCH) for each in scales]
        return cls(
            logs,
            Spread(
                torch.stack([each.mean for each in patch]), torch.stack([each.deviation for each in patch])
            ),
            torch.stack([torch.stack(list(map(peak, each))).mean() for each in scales]),
        )

    def forward(self, logs: Tensor) -> Tensor:  # [..., measure]
        """Give each measure's deviations, less its allowance."""
        return self.logs(logs) - _column("allowance", logs)

    def oddness(self, distances: Distances, image: Scanned) -> list[Tensor]:  # [scale], each [patch]
        """Give each patch's rarity in a normal patch's deviations. A wrong colour counts as one that departs as far."""
        maps = torch.stack([distances.comparison.mismatch, distances.comparison.foreign], dim=-1)
        measures = [MISMATCH, FOREIGN]
        logs = (maps + _column("offset", maps)[measures]).log()
        deviations = (logs - self.logs.mean[measures]) / self.logs.deviation[measures]
        deviations = (deviations - _column("allowance", maps)[measures]).amax(-1)
        # Most patches match exactly, which is little under the usual peak. They must not seem that rare.
        factor = (ratio(deviations) * deviations.clamp(0, 1))[None, None]
        return [
            (rarity.maximum(usual * F.interpolate(factor, patches.grid, mode="bilinear").flatten()) - mean)
            / deviation
            for rarity, patches, usual, mean, deviation in zip(
                distances.rarities,
                image.patches,
                self.peaks,
                self.patch.mean,
                self.patch.deviation,
                strict=True,
            )
        ]


def spread_of(logs: Tensor) -> Spread:  # [image, measure]
    spread = Spread.of(logs, least := _column("least", logs))
    return Spread(spread.mean, spread.deviation.maximum(least))


def ratio(deviations: Tensor) -> Tensor:
    """Give the factor by which an image's rarity grows, roughly, as it departs by so many deviations."""
    return (_RARITY_STEP * deviations.clamp_max(_MOST_DEVIATIONS)).exp()


def _column(name: str, like: Tensor) -> Tensor:  # [measure]
    return like.new_tensor([getattr(measure, name) for measure in _MEASURES.values()])


def _drift(image: Scanned, means: Tensor) -> Tensor:
    nearest: Tensor = (means - image.patches[0].mean).norm(dim=1).min()
    return nearest
