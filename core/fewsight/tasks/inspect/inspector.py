"""A fitted inspection: what it has learned of patches, and what that says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.inference import inference
from fewsight.nn.fitted import Fitted
from fewsight.results import Highlights, Prediction
from fewsight.tasks.base import PatchReader
from fewsight.tasks.highlights import highlights
from fewsight.tasks.inspect.defects import Defects, Finding
from fewsight.tasks.inspect.fusion import ScoreFusion, ZScores
from fewsight.tasks.inspect.normality import Normality, Patches, peak
from fewsight.tasks.inspect.spread import Spread, deviations_at, share_below

if TYPE_CHECKING:
    from PIL import Image

    from fewsight.images import Decoder

ALARM = deviations_at(0.95)
"""The deviations that 5% of new normal images pass."""
_DRIFT_ALLOWANCE = 1.5  # deviations: lighting moves the whole image, so that must move further to count
# Of the known defects that are called unknown, those for which the whole image is the cause. It is small, as a few
# images of a defect say little of how the rest of the picture varies.
_WHOLE_IMAGE_SHARE = 0.05


@dataclass(eq=False)
class Scale(Fitted):
    """All that is learned at one size of patch."""

    normality: Normality
    usual_patch: Spread  # of a normal patch's rarity
    defects: Defects | None


class ImageScores(NamedTuple):
    """What the scales together see in one image."""

    rarity: Tensor  # []: the log of its rarest patches'
    drift: Tensor  # []: the log of its distance, as a whole, from the nearest normal image
    strength: Tensor  # []
    contrast: Tensor  # []
    likeness: Tensor  # [kind]
    salience: Tensor  # [row, column], at the finest scale

    @classmethod
    def of(cls, drift: Tensor, scales: list[tuple[Patches, Tensor, Finding]]) -> "ImageScores":
        """Average the scales, from each one's patches, their rarity, and its finding."""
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


@dataclass(eq=False)
class Levels(Fitted):
    """How the scores of left-out support images are spread."""

    rarity: Spread  # these four of normal images
    drift: Spread
    strength: Spread
    contrast: Spread
    likeness: Spread  # of a defect to its own kind, with a mean for each

    def departure(self, rarity: Tensor, drift: Tensor) -> Tensor:
        """Give the anomaly's z-score. Centred patches miss a change of the whole image, so its drift counts too."""
        return self.rarity(rarity).maximum(self.drift(drift) - _DRIFT_ALLOWANCE)

    def z_scores(self, scores: Sequence[ImageScores], whole: Tensor) -> ZScores:
        rarity, _, strength, contrast, likeness = stacked(scores)
        return ZScores(self.strength(strength), self.rarity(rarity), self.contrast(contrast), likeness, whole)


@dataclass(eq=False, kw_only=True)
class Inspector(PatchReader):
    classes: Tensor  # [1 + kind]: the normal class's number, and then each defect's
    normal: int  # the first of those
    pixels: int  # queries are reduced to this many, so that none is sharper than every normal picture
    are_plain_jpegs: bool  # whether the normal pictures were stored before their class was `normal`
    means: Tensor  # [normal image, channel]
    coarse: Scale
    fine: Scale | None
    levels: Levels
    fusion: ScoreFusion | None  # None without defect classes

    @property
    def normal_class(self) -> int:
        return self.normal

    @property
    def views(self) -> dict[str, float]:
        """The whole image's share is its weight among those of the scores that are in like units."""
        whole = float(self.fusion.share_of_whole) if self.fusion else 0
        return {"patches": 1 - whole} | {kind: whole * share for kind, share in super().views.items()}

    def decode(self, decoder: "Decoder", data: bytes) -> "Image.Image":
        return decoder.no_sharper_than(data, self.pixels, are_plain_jpegs=self.are_plain_jpegs)

    @inference()
    def score(self, *tokens: Tensor) -> ImageScores:
        scales = []
        for scale, each in zip(filter(None, (self.coarse, self.fine)), tokens, strict=True):
            rarity = scale.normality(patches := Patches.of(each.to(self.means.device)))
            scales.append((patches, rarity, find(scale.defects, patches, scale.usual_patch(rarity))))
        return ImageScores.of(drift(scales[0][0].mean, self.means), scales)

    def forward(self, whole: Tensor, scores: Sequence[ImageScores]) -> Tensor:
        if self.fusion is None:
            return whole
        return self.fusion(self.levels.z_scores(scores, whole[:, self.classes]))[:, self.classes.argsort()]

    def familiarity(self, whole: Tensor, predicted: Tensor, scores: Sequence[ImageScores]) -> Tensor:
        """A normal image mustn't be anomalous, and a defect must be of a kind that was shown."""
        rarity, apart, _, _, likeness = stacked(scores)
        as_normal = share_below(-self.levels.departure(rarity, apart))
        by_regions = share_below(self.levels.likeness(likeness)) / (1 - _WHOLE_IMAGE_SHARE)
        as_defects = by_regions.minimum(whole[:, None] / _WHOLE_IMAGE_SHARE).clamp_max(1)
        by_class = torch.cat([as_normal[:, None], as_defects], dim=1)[:, self.classes.argsort()]
        return by_class.gather(1, predicted[:, None])[:, 0]

    def annotate(
        self, prediction: Prediction, number: int, scores: ImageScores, *, regions: bool
    ) -> Prediction:
        departure = self.levels.departure(scores.rarity, scores.drift)
        anomaly = float(((departure - ALARM) * self.levels.rarity.deviation).exp())
        shown = vars(self.explain(number, scores, is_suspect=prediction.unknown)) if regions else {}
        return replace(prediction, anomaly=anomaly, **shown)

    def explain(self, number: int, scores: ImageScores, *, is_suspect: bool) -> Highlights:
        """The heat is from 0 to 1, with 0.5 at the salience that the peaks of 5% of normal images reach."""
        level = self.levels.strength.mean + ALARM * self.levels.strength.deviation
        odds = (scores.salience.relu() / level.clamp_min(1e-3)) ** 3
        return highlights(odds / (1 + odds), has_regions=is_suspect or number != self.normal)


def stacked(scores: Sequence[ImageScores]) -> list[Tensor]:
    """Each field but the salience, whose size varies, as [image, ...]."""
    return [torch.stack(column) for column in zip(*(each[:-1] for each in scores), strict=True)]


def find(defects: Defects | None, patches: Patches, rarity: Tensor) -> Finding:
    if defects:
        return defects(patches, rarity)
    return Finding(rarity, peak(rarity), contrast=rarity.new_zeros(()), likeness=rarity[:0])


def drift(mean: Tensor, normal_means: Tensor) -> Tensor:
    nearest: Tensor = (normal_means - mean).norm(dim=1).min()
    return (nearest + 0.05).log()  # the constant keeps copies from setting the scale
