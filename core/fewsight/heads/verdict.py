"""From what the regions and the whole image each say to one set of logits, weighed as the left-out support favours.

Five numbers are learned, from a few dozen images. So they are not optimised but averaged: each of a fixed set of draws
from their prior counts by how likely it makes the left-out images' labels, with every class counting alike.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

_DRAWS = 4096
_DRAWS_AT_ONCE = 256
_MISFILED = 0.02  # so that one wrong label can't flatten the rest
_CAUTION = 0.85  # the mean of the draws is surer than the draws are together
_MOST_IMAGES = 60  # what the evidence may weigh: left-out images of one support aren't independent


class Signs(NamedTuple):
    """Of some images. The normal class comes first, and then the kinds of defect."""

    strength: Tensor  # [image]: how much it shows of a known defect, in deviations of normal images'
    anomaly: Tensor  # [image]: how unusual it is, likewise
    likeness: Tensor  # [image, kind]
    whole: Tensor  # [image, 1 + kind]: the whole image's logits


@dataclass(frozen=True)
class Verdict:
    """Each is [], or [draw, 1, 1] while they are being weighed."""

    strength: Tensor
    anomaly: Tensor
    line: Tensor  # the deviations at which an image is as likely to have a defect as not
    likeness: Tensor
    whole: Tensor

    @classmethod
    def fit(cls, signs: Signs, truth: Tensor, weights: Tensor) -> Self:
        """`weights` [image] sum to 1, or are empty if nothing could be left out."""
        draws = _prior().to(truth.device)
        likelihoods = []
        for some in draws.split(_DRAWS_AT_ONCE):
            probabilities = cls(*some.T[..., None, None])(signs).softmax(-1)
            right = probabilities[:, torch.arange(len(truth)), truth]
            likelihoods.append((right + _MISFILED / probabilities.shape[-1]).log() @ weights)
        images = min(_MOST_IMAGES, 1 / float(weights.square().sum())) if len(weights) else 0
        mean = cls(*(images * torch.cat(likelihoods)).softmax(0) @ draws)
        return replace(
            mean, **{name: _CAUTION * value for name, value in vars(mean).items() if name != "line"}
        )

    def __call__(self, signs: Signs) -> Tensor:  # [image, 1 + kind]
        defective = self.strength * (signs.strength[:, None] - self.line) + self.anomaly * (
            signs.anomaly[:, None] - self.line
        )
        kinds = defective + (self.likeness * signs.likeness).log_softmax(-1)
        return torch.nn.functional.pad(kinds, (1, 0)) + self.whole * signs.whole


@cache
def _prior() -> Tensor:  # [draw, 5]
    """Log-normal and wide, so that any of the signs can all but drop out."""
    normal = torch.special.ndtri(SobolEngine(5, scramble=True, seed=0).draw(_DRAWS).clamp(1e-4, 1 - 1e-4))
    medians, widths = torch.tensor([[0.8, 0.4, 1.0, 9.0, 0.15], [0.9, 0.9, 0.7, 0.7, 1.3]])
    draws: Tensor = medians * (widths * normal).exp()
    return draws
