"""Which views of an image suit this episode.

An embedding holds several views: the extractor's output, the class token, and earlier layers. Objects are best
told apart at the top of the network, textures and strokes lower down. So each view is centred on the episode,
and weighed by how well it separates the support.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.nn.cosine import Prototypes
from fewsight.nn.fitted import Fitted
from fewsight.nn.grouping import Grouping
from fewsight.nn.layers import GAP, columns, mlp, weighted_mean

_PRIOR = (0.1, 0.87, 0.01)
"""The shares of the extractor's output, the class token, and each earlier layer, until the support says otherwise.

They are not learned. Pooled patches win where the subject fills the frame, as in most training sets, and lose
tens of points where it doesn't; the class token is never far from the best.
"""
_PRIOR_IMAGES = 6
"""Left-out images that weigh as much as the prior."""
_STATISTICS = 3


def _unit_views(embeddings: Tensor, centre: Tensor, widths: list[int]) -> Iterator[Tensor]:
    for view, its_centre in zip(embeddings.split(widths, dim=1), centre.split(widths), strict=True):
        yield F.normalize(view - its_centre, dim=1)


@dataclass(eq=False)
class Mix(Fitted):
    widths: tuple[int, ...]  # [view]
    shares: Tensor  # [view], summing to 1
    centre: Tensor  # [channel]
    spread: Tensor  # []: how far apart the classes lay before centring, on a log scale

    def forward(self, embeddings: Tensor) -> Tensor:
        """Unit vectors, whose cosine is the shares' average of the centred views' cosines."""
        views = _unit_views(embeddings, self.centre, list(self.widths))
        return torch.cat([view * gain for view, gain in zip(views, self.shares.sqrt(), strict=True)], dim=1)

    def uncentred(self, embeddings: Tensor) -> Tensor:
        return replace(self, centre=torch.zeros_like(self.centre))(embeddings)


class ViewMixer(nn.Module):
    prior: Tensor  # [view]

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = list(widths)
        prior = torch.tensor([_PRIOR[min(view, len(_PRIOR) - 1)] for view in range(len(widths))])
        self.register_buffer("prior", prior / prior.sum())
        self.preference = nn.Parameter(self.prior.log() / 2)
        self.centring = nn.Parameter(torch.full((len(widths),), 2.0))
        self.adjust = mlp(2 * _STATISTICS + 4, 16, 1)

    def before_any_class(self, embeddings: Tensor) -> Tensor:
        """Unit vectors, in which each view has its prior share."""
        origin = torch.zeros_like(embeddings[0])
        return Mix(tuple(self.widths), self.prior.to(embeddings), origin, origin[0])(embeddings)

    def forward(self, embeddings: Tensor, significance: Tensor, grouping: Grouping, *, vetted: bool) -> Mix:
        """Weigh the views. Until labels are `vetted` they are no evidence: wrong ones make the best view look worst."""
        widths = grouping.sizes.new_tensor(self.widths)
        means = grouping.mean(embeddings, significance)
        mean = means.mean(0)
        # One class has no centre but itself, and with few the origin is the safer guess.
        strength = (self.centring + torch.log(embeddings.new_tensor((grouping.way - 1) / 4))).sigmoid()
        centre = mean * strength.repeat_interleave(widths)
        variances = (means - mean).detach().square().sum(0) / max(1, grouping.way - 1)
        spread = (variances @ self.prior.repeat_interleave(widths) + 0.002).log() / 4 + 0.25
        if not vetted or grouping.way == 1 or not len(grouping.left_out_rows):
            return Mix(tuple(self.widths), self.prior.clone(), centre, spread)

        trusted = significance[grouping.left_out_rows]
        # Where some labels are known to be wrong, others may be too.
        evidence = trusted.mean() ** 3 * trusted.sum() / (trusted.sum() + _PRIOR_IMAGES)
        with torch.no_grad():
            views = _unit_views(embeddings, centre, self.widths)
            own = torch.stack([_separation(view, significance, grouping) for view in views])
            usual = (self.prior @ own).expand_as(own)
            context = columns(
                evidence=evidence,
                doubt=GAP * (1 - trusted.mean()),
                few_classes=own.new_tensor(1 / grouping.way),
                prior_share=self.prior,
            )
        adjustment = self.adjust(torch.cat([GAP * (own - usual), usual, context], dim=1))
        earned = (self.preference + adjustment[:, 0]).softmax(0)
        return Mix(tuple(self.widths), self.prior.lerp(earned, evidence), centre, spread)


def _separation(view: Tensor, significance: Tensor, grouping: Grouping) -> Tensor:
    """Three measures of how well one view tells left-out support images' classes from the others.

    Cosines are in standard deviations of the view's own, so that views compare.
    """
    rows = grouping.left_out_rows
    cosines = Prototypes(view, significance, grouping).left_out(rows)
    own = grouping.own(rows)
    cosines = (cosines - cosines.mean()) / (cosines.std() + 1e-3)
    margin = cosines[own] - cosines.masked_fill(own, -torch.inf).amax(1)
    measures = columns(
        is_right=(4 * margin).sigmoid(), margin=margin.clamp(0, 3) / 2, to_own=cosines[own] / 2
    )
    return weighted_mean(measures, significance[rows])
