"""Which support images an inspection reads patch by patch. They are bounded, and so is the cost of a fit."""

from collections.abc import Collection, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.results import Detail
from fewsight.support.order import SupportOrder

SAMPLED_NORMAL = 40
"""A fair sample, by which the false alarms are set."""
MOST_READ: dict[Detail, int] = {"standard": 1024, "high": 320}
_LEAST_OF_NORMAL, _LEAST_OF_A_DEFECT = 64, 5  # which are read even beyond that
_MOST_TURNED, _TURNED_OF_A_DEFECT = 200, 12


def read_counts(sizes: Mapping[str, int], normal: str, detail: Detail) -> dict[str, int]:
    """Share the images that can be read evenly between the classes. What a small class leaves goes to the others."""
    counts, left = {}, MOST_READ[detail]
    for done, (label, size) in enumerate(sorted(sizes.items(), key=lambda pair: pair[1])):
        least = _LEAST_OF_NORMAL if label == normal else _LEAST_OF_A_DEFECT
        counts[label] = min(size, max(least, left // (len(sizes) - done)))
        left -= counts[label]
    return counts


def turned_count(classes: int) -> int:
    """How many of each defect's images are also read from other sides, which helps while there are few."""
    return min(_TURNED_OF_A_DEFECT, _MOST_TURNED // max(1, classes - 1))


def select(
    ordered: SupportOrder, embeddings: Tensor, counts: Mapping[str, int], boxed: Collection[int]
) -> dict[str, list[int]]:
    """Choose each class's images. Those with boxes come first, and near-duplicates last."""
    order, is_repeat, selected = ordered.order.tolist(), ordered.is_repeat.tolist(), {}
    for label, start, size in zip(
        ordered.classes, ordered.grouping.starts.tolist(), ordered.grouping.sizes.tolist(), strict=True
    ):
        rows = sorted(range(start, start + size), key=lambda row: (order[row] not in boxed, is_repeat[row]))
        places = [order[row] for row in rows]
        is_all = size <= counts[label]
        selected[label] = places if is_all else _first_and_oddest(places, embeddings, counts[label])
    return selected


def _first_and_oddest(places: list[int], embeddings: Tensor, count: int) -> list[int]:
    """A third are the least like those before them: rare looks, which teach most, and misfiled images."""
    chosen = list(range(count - count // 3))
    unit = F.normalize(embeddings[places].float(), dim=1)
    nearest = (unit @ unit[chosen].T).amax(1)
    for _ in range(count - len(chosen)):
        nearest[chosen] = torch.inf
        chosen.append(int(nearest.argmin()))
        nearest = nearest.maximum(unit @ unit[chosen[-1]])
    return [places[index] for index in chosen]
