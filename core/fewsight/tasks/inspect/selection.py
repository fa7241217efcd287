"""Which support images an inspection reads patch by patch. They are bounded, and so is the cost of a fit."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.support.order import SupportOrder

SAMPLED_NORMAL = 40
"""A fair sample, by which the false alarms are set."""
_ODD_NORMAL = 24  # the least like those, so that a rare but normal look is remembered too
_DEFECTIVE = 200
_OF_A_DEFECT = 12


def scanned_count(images: int, classes: int, *, is_normal: bool) -> int:
    """How many of a class's images are read."""
    return min(
        images, SAMPLED_NORMAL + _ODD_NORMAL if is_normal else min(_OF_A_DEFECT, _DEFECTIVE // (classes - 1))
    )


def select(ordered: SupportOrder, embeddings: Tensor, normal: str, boxed: Collection[int]) -> list[int]:
    """Choose the images, class by class. Those with boxes come first, and near-duplicates last."""
    grouping, order, first_duplicate = (
        ordered.grouping,
        ordered.order.tolist(),
        ordered.first_duplicate.tolist(),
    )
    selected: list[int] = []
    for label, start, size in zip(
        ordered.classes, grouping.starts.tolist(), grouping.sizes.tolist(), strict=True
    ):
        marked = () if label == normal else boxed
        rows = sorted(
            range(start, start + size),
            key=lambda row: (order[row] not in marked, first_duplicate[row] != row),
        )
        places = [order[row] for row in rows]
        count = scanned_count(size, grouping.way, is_normal=label == normal)
        selected += _sample_and_oddest(places, embeddings, count) if label == normal else places[:count]
    return selected


def _sample_and_oddest(places: list[int], embeddings: Tensor, count: int) -> list[int]:
    chosen = list(range(min(SAMPLED_NORMAL, len(places))))
    unit = F.normalize(embeddings[places].float(), dim=1)
    nearest = (unit @ unit[chosen].T).amax(1)
    for _ in range(count - len(chosen)):
        nearest[chosen] = torch.inf
        chosen.append(int(nearest.argmin()))
        nearest = nearest.maximum(unit @ unit[chosen[-1]])
    return [places[index] for index in chosen]
