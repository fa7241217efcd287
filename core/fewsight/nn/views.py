"""Which views of an image suit this episode.

An embedding holds several views. Objects are best told apart at the top of a network, textures and strokes lower
down, and mirrored parts by their layout. So each view is centred on the episode, and gets the share of the say under
which the left-out support images' labels are likeliest.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.config import View
from fewsight.nn.fitted import Fitted
from fewsight.nn.geometry import GEOMETRY
from fewsight.nn.grouping import Grouping
from fewsight.nn.shares import likeliest_shares

SECOND = "meaning"
"""The kind of the second encoder's views."""

_CENTRING = 1.85  # the odds of the classes' mean against the origin as the centre, for each class but one
_SAMPLE, _LEAST_SHOTS = 240, 5  # the images by which the views are weighed
_MOST_IMAGES, _CHANNELS, _ROWS_FOR_A_BASIS = 512, 1024, 2048  # a larger episode keeps only so many channels


@dataclass(eq=False)
class Mix(Fitted):
    kinds: tuple[str, ...]  # [view]
    widths: tuple[int, ...]  # [view]
    shares: Tensor  # [view], summing to 1
    centre: Tensor  # [channel]
    spread: Tensor  # []: how far apart the classes lay before centring, on a log scale
    ranks: tuple[int, ...]  # [view]: the channels that each keeps, or empty if it keeps all
    bases: Tensor  # each view's [width, rank], flattened and joined

    def forward(self, embeddings: Tensor) -> Tensor:
        """Unit vectors, whose cosine is the shares' average of the centred views' cosines."""
        views = self.unit_views(embeddings)
        if self.ranks:
            bases = self.bases.split(
                [width * rank for width, rank in zip(self.widths, self.ranks, strict=True)]
            )
            views = [
                view @ basis.view(view.shape[1], rank)
                for view, basis, rank in zip(views, bases, self.ranks, strict=True)
            ]
        joined = torch.cat([view * gain for view, gain in zip(views, self.shares.sqrt(), strict=True)], dim=1)
        return F.normalize(joined, dim=1) if self.ranks else joined

    def unit_views(self, embeddings: Tensor) -> list[Tensor]:
        return [
            F.normalize(view, dim=1) for view in (embeddings - self.centre).split(list(self.widths), dim=1)
        ]

    def uncentred(self, embeddings: Tensor) -> Tensor:
        return replace(self, centre=torch.zeros_like(self.centre), ranks=())(embeddings)

    def by_kind(self) -> dict[str, float]:
        shares = Counter[str]()
        for kind, share in zip(self.kinds, self.shares.tolist(), strict=True):
            shares[kind] += share
        return dict(shares)


class ViewMixer(nn.Module):
    """It has no weights. An embedding may lack the last views, as one without the second encoder's does.

    An object's then ends in the views of its box.
    """

    def __init__(self, views: Sequence[View], *, may_reduce: bool) -> None:
        super().__init__()
        self.views = list(views)
        self.may_reduce = may_reduce
        self.second_widths = [view.width for view in views if view.kind == SECOND]
        self.first_width = sum(view.width for view in views if view.kind != SECOND)

    def unfitted(self, embeddings: Tensor) -> Mix:
        ends, width = list(accumulate(view.width for view in self.views)), embeddings.shape[1]
        of_a_box = () if width in ends else GEOMETRY
        count = ends.index(width - sum(view.width for view in of_a_box)) + 1
        kinds, widths, *_ = zip(*(views := [*self.views[:count], *of_a_box]), strict=True)
        prior = [
            0.0 if view.is_optional and not (len(part) and part.any(1).all()) else view.prior
            for view, part in zip(views, embeddings.split(list(widths), dim=1), strict=True)
        ]
        origin, shares = (
            embeddings.new_zeros(sum(widths)),
            F.normalize(embeddings.new_tensor(prior), p=1, dim=0),
        )
        return Mix(kinds, widths, shares, origin, origin.new_zeros(()), (), origin[:0])

    def by_prior(self, embeddings: Tensor) -> Tensor:
        return self.unfitted(embeddings)(embeddings)

    def forward(self, embeddings: Tensor, grouping: Grouping, unrelated: Tensor | slice = slice(None)) -> Mix:
        mix, others = self.unfitted(embeddings), grouping.way - 1
        means = grouping.mean(embeddings, torch.ones_like(embeddings[:, 0]))
        variances = (means - means.mean(0)).detach().square().sum(0) / max(1, others)
        spread = torch.stack([view.sum() for view in variances.split(list(mix.widths))]) @ mix.shares
        # One class has no centre but itself, and with few the origin is the safer guess.
        centre = means.mean(0) * _CENTRING * others / (1 + _CENTRING * others)
        mix = replace(mix, centre=centre, spread=(spread + 0.002).log() / 4 + 0.25)
        with torch.no_grad():
            rows = torch.arange(len(embeddings), device=embeddings.device)[unrelated]
            rows = rows[_sample(grouping.of(unrelated))]
            classes, truth = grouping.index[rows].unique(return_inverse=True)
            if len(classes) > 1 and len(mix.widths) > 1:
                cosines = torch.stack([view @ view.T for view in mix.unit_views(embeddings[rows])])
                has_say = mix.shares > 0
                shares = likeliest_shares(cosines[has_say], truth, mix.shares[has_say])
                mix = replace(mix, shares=mix.shares.masked_scatter(has_say, shares))
            is_large = len(embeddings) > _MOST_IMAGES and embeddings.shape[1] > _CHANNELS
            return _reduced(mix, embeddings) if is_large and self.may_reduce else mix


def _sample(grouping: Grouping) -> Tensor:
    """Choose the first rows of as many classes as there is room for, among those that have two or more."""
    shots = max(_LEAST_SHOTS, _SAMPLE // grouping.way)
    rank = torch.arange(len(grouping.index), device=grouping.sizes.device) - grouping.starts[grouping.index]
    is_taken = (grouping.sizes.clamp_max(shots) * (grouping.sizes > 1)).cumsum(0) <= _SAMPLE
    return (grouping.paired & (rank < shots) & is_taken[grouping.index]).nonzero()[:, 0]


def _reduced(mix: Mix, embeddings: Tensor) -> Mix:
    """Keep each view's leading directions, by one step of subspace iteration. A view with more say keeps more."""
    views = mix.unit_views(embeddings[:: len(embeddings) // _ROWS_FOR_A_BASIS + 1])
    wanted = (_CHANNELS * F.normalize(mix.shares.sqrt(), p=1, dim=0)).ceil().long().tolist()
    bases = []
    for view, rank in zip(views, wanted, strict=True):
        start = view[torch.linspace(0, len(view) - 1, min(rank, *view.shape), device=view.device).long()]
        bases.append(torch.linalg.qr(view.T @ (view @ start.T)).Q)
    return replace(
        mix,
        ranks=tuple(basis.shape[1] for basis in bases),
        bases=torch.cat([basis.flatten() for basis in bases]),
    )
