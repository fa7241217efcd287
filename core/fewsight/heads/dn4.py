"""IPN's local stage: when two classes are close, compare patches, as DN4 does.

In the `paper` variant the patches decide alone. They are the weaker judge on a frozen backbone, so the `general`
variant adds their verdict to the global stage's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.config import Variant

NEIGHBOURS = 3


def dn4(query: Tensor, support: Tensor, group: int) -> Tensor:
    """Each query patch's cosines to its three nearest support patches, averaged.

    More images hold nearer patches by chance, so the search runs in groups of `group` images.
    query: [query, patch, channel]; support: [image, patch, channel]; both of unit length. Gives [query].
    """
    groups = support[: len(support) // group * group].reshape(-1, group * support.shape[1], support.shape[2])
    cosines = torch.einsum("qpd,gsd->qgps", query, groups)
    return cosines.topk(min(NEIGHBOURS, groups.shape[1])).values.mean((1, 2, 3))


class LocalStage(nn.Module):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.log_weight = nn.Parameter(torch.tensor(0.0)) if variant == "general" else None

    def forward(self, query: Tensor, first: Tensor, second: Tensor, margin: Tensor, scale: Tensor) -> Tensor:
        """The log-odds of the first class over the second, given their patches and the global log-odds."""
        query, first, second = (F.normalize(patches.float(), dim=-1) for patches in (query, first, second))
        group = min(len(first), len(second))
        lead = dn4(query, first, group) - dn4(query, second, group)
        return scale * lead if self.log_weight is None else margin + self.log_weight.exp() * scale * lead
