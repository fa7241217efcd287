"""From what the regions and the whole image each say to one set of logits, weighed as the left-out support favours.

Six numbers are learned, from a few dozen images, which leave them in doubt. So none is settled on. Each of a fixed set
of draws from their prior answers, and counts by how likely it makes the left-out images' labels. Where the draws that
fit the support disagree about a query, the answer is unsure.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.quasirandom import SobolEngine

from fewsight.nn.fitted import Fitted

# Of each number, the median and the deviation of its log. They are wide, so that any score can all but drop out.
_PRIOR = {
    "strength": (0.6, 0.9),
    "anomaly": (0.4, 0.9),
    "contrast": (0.15, 0.8),
    "line": (1.0, 0.7),  # the deviations at which an image is as likely to have a defect as not
    "likeness": (9.0, 0.7),
    "whole": (0.1, 1.3),
}
_DRAWS = 4096
_IMAGES_AT_ONCE = 8
_MISFILED = 0.02  # so that one wrong label can't flatten the rest
_MOST_IMAGES = 60  # what the evidence may weigh: left-out images of one support aren't independent


class ZScores(NamedTuple):
    """Some images' scores. The first three are in standard deviations of normal images'."""

    strength: Tensor  # [image]: how much it shows of a known defect
    anomaly: Tensor  # [image]: how unusual it is
    contrast: Tensor  # [image]: how much more that is like a defect than like a normal image's blemishes
    likeness: Tensor  # [image, kind]
    whole: Tensor  # [image, 1 + kind]: the whole image's logits, the normal class's first

    def of(self, images: Tensor) -> "ZScores":
        return ZScores(*(column[images] for column in self))


@dataclass(eq=False)
class ScoreFusion(Fitted):
    draws: Tensor  # [number, draw]
    log_posterior: Tensor  # [draw]

    @classmethod
    def fit(cls, z_scores: ZScores, truth: Tensor, weights: Tensor) -> tuple[Self, Tensor]:
        """Weigh the draws, and give each image's probabilities [image, 1 + kind] without its own label's evidence.

        `weights` [image] sum to 1, or are empty if nothing could be left out.
        """
        draws = _prior().to(truth.device)
        right = torch.cat(
            [
                answers[torch.arange(len(classes)), classes].exp()
                for answers, classes in zip(
                    _answers(draws, z_scores), truth.split(_IMAGES_AT_ONCE), strict=True
                )
            ]
        )
        images = min(_MOST_IMAGES, 1 / float(weights.square().sum())) if len(weights) else 0
        evidence = images * weights[:, None] * (right + _MISFILED / z_scores.whole.shape[1]).log()
        others = (evidence.sum(0) - evidence).log_softmax(1)[:, None].split(_IMAGES_AT_ONCE)
        left_out = [
            (answers + posterior).logsumexp(-1).exp()
            for answers, posterior in zip(_answers(draws, z_scores), others, strict=True)
        ]
        return cls(draws, evidence.sum(0).log_softmax(0)), torch.cat(left_out)

    def forward(self, z_scores: ZScores) -> Tensor:  # [image, 1 + kind]: log-probabilities
        return torch.cat(
            [(each + self.log_posterior).logsumexp(-1) for each in _answers(self.draws, z_scores)]
        )

    @property
    def whole(self) -> Tensor:  # []
        """How much the whole image counts, on average."""
        return self.draws[-1] @ self.log_posterior.exp()

    @property
    def share_of_whole(self) -> Tensor:  # []
        return self.whole / (self.whole + self.draws[:3].sum(0) @ self.log_posterior.exp())


def _answers(draws: Tensor, z_scores: ZScores) -> Iterator[Tensor]:
    """Each draw's log-probabilities, a few images at a time: [image, 1 + kind, draw]."""
    strength, anomaly, contrast, line, likeness, whole = draws
    for some in map(ZScores, *(score[..., None].split(_IMAGES_AT_ONCE) for score in z_scores)):
        defective = (
            strength * (some.strength - line)
            + anomaly * (some.anomaly - line)
            + contrast * (some.contrast - line)
        )
        kinds = defective[:, None] + (likeness * some.likeness).log_softmax(1)
        yield (F.pad(kinds, (0, 0, 1, 0)) + whole * some.whole).log_softmax(1)


@cache
def _prior() -> Tensor:  # [number, draw]
    uniform = SobolEngine(len(_PRIOR), scramble=True, seed=0).draw(_DRAWS).clamp(1e-4, 1 - 1e-4)
    medians, deviations = torch.tensor(list(_PRIOR.values())).T
    draws: Tensor = medians * (deviations * torch.special.ndtri(uniform)).exp()
    return draws.T.contiguous()
