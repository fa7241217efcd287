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
from fewsight.tasks.inspect.departure import PLACELESS, Distances, NormalImages, Scanned, Tolerance, ratio
from fewsight.tasks.inspect.fusion import ScoreFusion, ZScores
from fewsight.tasks.inspect.normality import Patches, peak
from fewsight.tasks.inspect.spread import ALARM, Spread, share_below

if TYPE_CHECKING:
    from PIL import Image

    from fewsight.images import Decoder, PictureSize

# Of the known defects that are called unknown, those for which the whole image is the cause. It is small, as a few
# images of a defect say little of how the rest of the picture varies.
_WHOLE_IMAGE_SHARE = 0.05


class ImageScores(NamedTuple):
    """What the scales together see in one image."""

    logs: Tensor  # [measure]: of its distances from the normal images
    strength: Tensor  # []
    contrast: Tensor  # []
    likeness: Tensor  # [kind]
    salience: Tensor  # [row, column], at the finest scale

    @classmethod
    def of(cls, image: Scanned, distances: Distances, findings: Sequence[Finding]) -> "ImageScores":
        """Average the scales' findings."""
        finest = image.patches[-1].grid
        columns = [
            (*scores, F.interpolate(salience.view(1, 1, *patches.grid), finest, mode="bilinear")[0, 0])
            for patches, (salience, *scores) in zip(image.patches, findings, strict=True)
        ]
        return cls(distances.logs, *(torch.stack(each).mean(0) for each in zip(*columns, strict=True)))


@dataclass(eq=False)
class Levels(Fitted):
    """How the scores of left-out support images are spread."""

    tolerance: Tolerance  # these three of normal images
    strength: Spread
    contrast: Spread
    likeness: Spread  # of a defect to its own kind, with a mean for each

    def departure(self, logs: Tensor) -> Tensor:  # [..., measure] -> [...]
        return self.tolerance(logs).amax(-1)

    def z_scores(self, scores: Sequence[ImageScores], whole: Tensor) -> ZScores:
        logs, strength, contrast, likeness = stacked(scores)
        return ZScores(
            self.strength(strength), self.departure(logs), self.contrast(contrast), likeness, whole
        )


@dataclass(eq=False, kw_only=True)
class Inspector(PatchReader):
    classes: Tensor  # [1 + kind]: the normal class's number, and then each defect's
    normal: int  # the first of those
    log_prior: Tensor  # [1 + kind]
    pixels: int  # queries are reduced to this many, so that none is sharper than every normal picture
    are_plain_jpegs: bool  # whether the normal pictures were stored before their class was `normal`
    normal_images: NormalImages
    coarse: Defects | None  # None without defect classes, as is `fusion`
    fine: Defects | None
    levels: Levels
    fusion: ScoreFusion | None

    @property
    def normal_class(self) -> int:
        return self.normal

    @property
    def views(self) -> dict[str, float]:
        """The whole image's share is its weight among those of the scores that are in like units."""
        whole = float(self.fusion.share_of_whole) if self.fusion else 0
        return {"patches": 1 - whole} | {kind: whole * share for kind, share in super().views.items()}

    @property
    def reads_levels(self) -> bool:
        return self.normal_images.appearance.levels is not None

    @property
    def seen_as(self) -> tuple["PictureSize", int]:
        from fewsight.images.pictures import like_normal  # fitting needs no Pillow

        return like_normal(self.pixels, are_plain_jpegs=self.are_plain_jpegs), self.pixels

    def decode(self, decoder: "Decoder", data: bytes) -> "Image.Image":
        return decoder.shrunk(data, *self.seen_as)

    @inference()
    def score(self, *tensors: Tensor) -> ImageScores:
        image = Scanned.of(*(each.to(self.classes.device) for each in tensors))
        distances = self.normal_images(image)
        oddness = self.levels.tolerance.oddness(distances, image)
        return ImageScores.of(
            image, distances, list(map(find, (self.coarse, self.fine), image.patches, oddness))
        )

    def forward(self, whole: Tensor, scores: Sequence[ImageScores]) -> Tensor:
        if self.fusion is None:
            return whole
        evidence = self.fusion(self.levels.z_scores(scores, whole[:, self.classes]))
        return (evidence + self.log_prior)[:, self.classes.argsort()]

    def familiarity(self, whole: Tensor, predicted: Tensor, scores: Sequence[ImageScores]) -> Tensor:
        """A normal image mustn't be anomalous, and a defect must be of a kind that was shown."""
        logs, _, _, likeness = stacked(scores)
        as_normal = share_below(-self.levels.departure(logs))
        by_regions = share_below(self.levels.likeness(likeness)) / (1 - _WHOLE_IMAGE_SHARE)
        as_defects = by_regions.minimum(whole[:, None] / _WHOLE_IMAGE_SHARE).clamp_max(1)
        by_class = torch.cat([as_normal[:, None], as_defects], dim=1)[:, self.classes.argsort()]
        return by_class.gather(1, predicted[:, None])[:, 0]

    def annotate(
        self, prediction: Prediction, number: int, scores: ImageScores, *, regions: bool
    ) -> Prediction:
        shown = vars(self.explain(number, scores, is_suspect=prediction.unknown)) if regions else {}
        return replace(prediction, anomaly=float(self.anomaly(scores)), **shown)

    def explain(self, number: int, scores: ImageScores, *, is_suspect: bool) -> Highlights:
        return highlights(self.heat(scores), has_regions=is_suspect or number != self.normal)

    def anomaly(self, scores: ImageScores) -> Tensor:  # []
        return ratio(self.levels.departure(scores.logs) - ALARM)

    def heat(self, scores: ImageScores) -> Tensor:  # [row, column]
        """It is from 0 to 1, with 0.5 at the salience that the peaks of 5% of normal images reach."""
        level = self.levels.strength.mean + ALARM * self.levels.strength.deviation
        odds = (scores.salience.relu() / level.clamp_min(1e-3)) ** 3
        # A departure that no patch accounts for, such as that of a blank frame, is everywhere.
        overall = self.levels.tolerance(scores.logs)[PLACELESS].max()
        odds = odds + (ratio(overall - ALARM) ** 3 * overall.clamp(0, 1) - odds.max()).relu()
        heat: Tensor = odds / (1 + odds)
        return heat


def stacked(scores: Sequence[ImageScores]) -> list[Tensor]:
    """Each field but the salience, whose size varies, as [image, ...]."""
    return [torch.stack(column) for column in zip(*(each[:-1] for each in scores), strict=True)]


def find(defects: Defects | None, patches: Patches, oddness: Tensor) -> Finding:
    if defects:
        return defects(patches, oddness)
    return Finding(oddness, peak(oddness), contrast=oddness.new_zeros(()), likeness=oddness[:0])
