"""An episode with a normal class: what it has learned of regions, and what that says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import Surface
from fewsight.heads.defects import Defects, Finding
from fewsight.heads.normality import Normality, Patches, peak
from fewsight.heads.spread import Spread, deviations_at, share_below
from fewsight.heads.verdict import Signs, Verdict
from fewsight.inference import inference
from fewsight.results import Detail

if TYPE_CHECKING:
    from PIL import Image

    from fewsight.images import Decoder

ALARM = deviations_at(0.95)
"""The deviations that 5% of new normal images pass."""
_DRIFT_ALLOWANCE = 1.5  # deviations: lighting moves the whole image, so that must move further to count


@dataclass(frozen=True)
class Scale:
    """All that is learned at one size of patch."""

    normality: Normality
    usual_patch: Spread  # of a normal patch's rarity
    defects: Defects | None


class Reading(NamedTuple):
    """What the scales together see in one image."""

    rarity: Tensor  # []: the log of its rarest patches'
    drift: Tensor  # []: the log of its distance, as a whole, from the nearest normal image
    strength: Tensor  # []
    contrast: Tensor  # []
    likeness: Tensor  # [kind]
    salience: Tensor  # [row, column], at the finest scale

    @classmethod
    def of(cls, drift: Tensor, scales: list[tuple[Patches, Tensor, Finding]]) -> "Reading":
        """From each scale's patches, their rarity, and its finding."""
        maps = [finding.salience.view(1, 1, *patches.grid) for patches, _, finding in scales]
        columns = [
            (
                peak(rarity).log(),
                finding.strength,
                finding.contrast,
                finding.likeness,
                F.interpolate(map_, maps[-1].shape[2:], mode="bilinear")[0, 0],
            )
            for (_, rarity, finding), map_ in zip(scales, maps, strict=True)
        ]
        rarity, *found = (torch.stack(each).mean(0) for each in zip(*columns, strict=True))
        return cls(rarity, drift, *found)


@dataclass(frozen=True)
class Levels:
    """How the readings of left-out support images are spread."""

    rarity: Spread  # these four of normal images
    drift: Spread
    strength: Spread
    contrast: Spread
    likeness: Spread  # of a defect to its own kind, with a mean for each

    def departure(self, reading: Reading) -> Tensor:
        """In deviations. Centred patches are blind to a change of the whole image, so its drift counts too."""
        return self.rarity(reading.rarity).maximum(self.drift(reading.drift) - _DRIFT_ALLOWANCE)

    def signs(self, readings: Sequence[Reading], whole: Tensor) -> Signs:
        rarity, _, strength, contrast, likeness = stacked(readings)
        return Signs(self.strength(strength), self.rarity(rarity), self.contrast(contrast), likeness, whole)


@dataclass(frozen=True)
class Inspector:
    classes: Tensor  # [1 + kind]: the normal class's number, and then each defect's
    pixels: Tensor  # []: queries are reduced to this many, so that none is sharper than every normal picture
    plain: Tensor  # [], bool: whether the normal pictures were stored before their class was `normal`
    means: Tensor  # [normal image, channel]
    coarse: Scale
    fine: Scale | None
    levels: Levels
    verdict: Verdict | None  # None without defect classes

    @property
    def detail(self) -> Detail:
        return "high" if self.fine else "standard"

    def decode(self, decoder: "Decoder", data: bytes) -> "Image.Image":
        """Decode a file or a stored picture as the normal images were stored."""
        return decoder.no_sharper_than(data, int(self.pixels), are_plain_jpegs=bool(self.plain))

    @inference()
    def read(self, surface: Surface) -> Reading:
        scales = []
        for scale, patches in zip(
            (self.coarse, self.fine), patches_of(surface, self.means.device), strict=False
        ):
            assert scale is not None
            rarity = scale.normality(patches)
            scales.append((patches, rarity, find(scale.defects, patches, scale.usual_patch(rarity))))
        return Reading.of(drift(scales[0][0].mean, self.means), scales)

    def logits(self, readings: Sequence[Reading], whole: Tensor) -> Tensor:  # [image, class]
        if self.verdict is None:
            return whole
        return self.verdict(self.levels.signs(readings, whole[:, self.classes]))[:, self.classes.argsort()]

    def anomaly(self, reading: Reading) -> Tensor:
        return ((self.levels.departure(reading) - ALARM) * self.levels.rarity.deviation).exp()

    def familiarity(self, reading: Reading, number: int) -> Tensor:
        """As a member of that class: a normal image mustn't be anomalous, and a defect must be of a kind shown."""
        if number == self.classes[0]:
            return share_below(-self.levels.departure(reading))
        return share_below(self.levels.likeness(reading.likeness)[self.classes[1:] == number][0])

    def heat(self, reading: Reading) -> Tensor:  # [row, column]
        """From 0 to 1, with 0.5 at the salience that the peaks of 5% of normal images reach."""
        level = self.levels.strength.mean + ALARM * self.levels.strength.deviation
        odds = (reading.salience.relu() / level.clamp_min(1e-3)) ** 3
        return odds / (1 + odds)


def stacked(readings: Sequence[Reading]) -> list[Tensor]:
    """Each field but the salience, whose size varies, as [image, ...]."""
    return [torch.stack(column) for column in zip(*(each[:-1] for each in readings), strict=True)]


def patches_of(surface: Surface, device: torch.device) -> list[Patches]:
    return [Patches.of(tokens.to(device)) for tokens in (surface.coarse, surface.fine) if tokens is not None]


def find(defects: Defects | None, patches: Patches, rarity: Tensor) -> Finding:
    if defects:
        return defects(patches, rarity)
    return Finding(rarity, peak(rarity), contrast=rarity.new_zeros(()), likeness=rarity[:0])


def drift(mean: Tensor, normal_means: Tensor) -> Tensor:
    nearest: Tensor = (normal_means - mean).norm(dim=1).min()
    return (nearest + 0.05).log()  # the constant keeps copies from setting the scale
