"""IPN's local stage: when two classes are close, compare patches, as DN4 does.

In the `paper` variant DN4 decides alone. On a frozen backbone it is the weaker judge, and it favours a class
that merely shares the query's pose or background. So the `general` variant centres the patches on the two
classes, also measures that overall likeness and the match from the class back to the query, and adds a weighted
sum of the three to the global stage's log-odds.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NEIGHBOURS = 3


def dn4(cosines: Tensor, group: int) -> Tensor:
    """Each query patch's cosines to its three nearest support patches, averaged.

    cosines: [query patch, image, patch]. More images hold nearer patches by chance, so the search runs in
    groups of `group` images.
    """
    groups = cosines[:, : cosines.shape[1] // group * group].reshape(
        cosines.shape[0], -1, group * cosines.shape[2]
    )
    return groups.topk(min(NEIGHBOURS, groups.shape[2])).values.mean()


def patch_cosines(query: Tensor, support: Tensor) -> Tensor:  # [query patch, image, patch]
    return torch.einsum("qd,ipd->qip", F.normalize(query, dim=-1), F.normalize(support, dim=-1))


def favour(query: Tensor, sides: Sequence[Tensor]) -> Tensor:  # [patch]
    """How much nearer each of a query's patches is to the first of two classes. With one class, how near."""
    query, *sides = (F.normalize(patches.float(), dim=-1) for patches in (query, *sides))
    centre = sum(side.mean((0, 1)) for side in sides) / 2 if len(sides) > 1 else 0
    group = min(map(len, sides))
    first, *second = (patch_cosines(query - centre, side[:group] - centre).flatten(1) for side in sides)
    nearness = [each.topk(min(NEIGHBOURS, each.shape[1])).values.mean(1) for each in (first, *second)]
    return nearness[0] - (nearness[1] if second else nearness[0].min())


class AddedLocalStage(nn.Module):
    """Adds three patch measures to the global log-odds.

    Their weights were chosen so that no validation domain loses. Learned, they suit the training domains only.
    """

    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor([2.0, 3.0, -7.0]))

    def forward(self, query: Tensor, first: Tensor, second: Tensor, margin: Tensor, scale: Tensor) -> Tensor:
        """Give the log-odds of the first class over the second.

        query: [patch, channel]; first, second: [image, patch, channel]; margin: the global stage's log-odds.
        """
        query, first, second = (F.normalize(patches.float(), dim=-1) for patches in (query, first, second))
        centre = (first.mean((0, 1)) + second.mean((0, 1))) / 2
        group = min(first.shape[0], second.shape[0])

        def measures(support: Tensor) -> Tensor:
            cosines = patch_cosines(query - centre, support - centre)
            backwards = dn4(cosines.flatten(1).T[:, None], 1)
            return torch.stack([dn4(cosines, group), backwards, cosines.mean()])

        return margin + self.weights @ (measures(first) - measures(second))
