"""AIRN, ICRL-Net's adaptive instance revaluing network: how much each support image should count, from 0 to 1.

Every variant maps statistics of an image through a small network and a sigmoid. The paper's statistic is the
mean of the image's channels, which says nothing of whether it fits its class, and ties the network to one class
size. The `general` variant reads statistics of the set instead, and takes any size and any order.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.nn.cosine import Prototypes
from fewsight.nn.grouping import Grouping
from fewsight.nn.layers import GAP, SPREAD, centred, columns, mlp, signed, weighted_mean

MIN_SIGNIFICANCE = 1e-4
"""No image counts for nothing, so a class always has a prototype."""
_CLASSMATES_AT_ONCE = 64  # few, as most of a chunk's pairs lie in different classes


class Airn(nn.Module):
    """Equal weights, which give mean prototypes."""

    def forward(self, prototypes: Prototypes) -> Tensor:  # [image]
        return torch.ones_like(prototypes.significance)

    def warnings(self, grouping: Grouping) -> tuple[tuple[str, str], ...]:
        """Say which of these classes it can't weigh. Each warning is a code and a message."""
        return ()


class SetAirn(Airn):
    """Trained to be the chance that the label is right, judging by the images that the last round trusted."""

    def __init__(self) -> None:
        super().__init__()
        self.revalue = mlp(20, 32, 1, bias=2.0)

    def forward(self, prototypes: Prototypes) -> Tensor:
        if not len(prototypes.grouping.left_out_rows):
            return super().forward(prototypes)
        statistics = _statistics(replace(prototypes, support=prototypes.support.detach()))
        logits = (
            3 * self.revalue(statistics)[:, 0] - 4
        )  # starts at 2, and moves three times as fast as the weights
        return torch.where(prototypes.grouping.paired, logits.sigmoid().clamp_min(MIN_SIGNIFICANCE), 1.0)


def _nearest_classmates(support: Tensor, grouping: Grouping) -> Tensor:  # [image, 2]
    """The two highest cosines within the class. They keep a class's second look from seeming foreign."""
    nearest = []
    for rows in grouping.chunks(_CLASSMATES_AT_ONCE):
        first, last = grouping.index[rows[0]], grouping.index[rows[-1]]
        start, stop = int(grouping.starts[first]), int(grouping.starts[last] + grouping.sizes[last])
        columns = torch.arange(start, stop, device=rows.device)
        apart = (grouping.index[rows, None] != grouping.index[columns]) | (rows[:, None] == columns)
        cosines = (support[rows] @ support[start:stop].T).masked_fill(apart, -2)
        nearest.append(F.pad(cosines, (0, 1), value=-2).topk(2).values)
    two = torch.cat(nearest)
    return torch.where(two > -2, two, two[:, :1].clamp_min(0))


def _statistics(prototypes: Prototypes) -> Tensor:  # [image, 20]
    grouping, significance = prototypes.grouping, prototypes.significance
    classmates = _nearest_classmates(prototypes.support, grouping)
    own, rival, rival_class = [], [], []
    for rows in grouping.chunks():
        cosines, mine = prototypes.left_out(rows), grouping.own(rows)
        best = cosines.masked_fill(mine, -1.0).max(1)
        own.append(cosines[mine])
        rival.append(best.values * (grouping.way > 1))
        rival_class.append(best.indices)
    to_own, to_rival = torch.cat(own), torch.cat(rival)
    cosines = columns(
        to_own=to_own, to_rival=to_rival, to_nearest=classmates[:, 0], to_second=classmates[:, 1]
    )
    of_class = grouping.mean(cosines, significance)
    of_episode = weighted_mean(cosines, significance * grouping.paired)
    own_spread, rival_spread, *_ = (
        weighted_mean((cosines - of_episode).square(), significance * grouping.paired).add(1e-4).sqrt()
    )
    rest = columns(
        # Positive when the image would be a typical member of the nearest other class.
        typical_of_rival=GAP * (to_rival - of_class[torch.cat(rival_class), 0]) * (grouping.way > 1),
        margin=GAP * (to_own - to_rival),
        usual_to_own=centred(of_episode[0]),
        usual_to_rival=centred(of_episode[1]),
        usual_to_nearest=centred(of_episode[2]),
        usual_to_second=centred(of_episode[3]),
        spread_to_own=SPREAD * own_spread - 1,
        spread_to_rival=SPREAD * rival_spread - 1,
        usual_significance=significance.mean(),
        few_shots=signed(1 / grouping.sizes[grouping.index]),
        last_significance=signed(significance),
        few_classes=signed(significance.new_tensor(1 / grouping.way)),
    )
    against_class, against_episode = cosines - of_class[grouping.index], cosines - of_episode
    return torch.cat([GAP * against_class, GAP * against_episode, rest], dim=1)
