"""Which support images an inspection reads patch by patch. They are bounded, and so is the cost of a fit."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.datasets.listing import LayoutError, LayoutLimitError
from fewsight.encoder.features import Surface
from fewsight.episode.arrangement import Arrangement
from fewsight.inference import inference
from fewsight.results import Box

MOST_CLASSES = 100
SAMPLED_NORMAL = 40
"""A fair sample, by which the false alarms are set."""
_ODD_NORMAL = 24  # the least like those, so that a rare but normal look is remembered too
_DEFECTIVE = 200
_OF_A_DEFECT = 12


class Study(NamedTuple):
    """What a fit needs in order to inspect. Images go by their places in the support as given."""

    normal: str
    boxes: Mapping[int, Sequence[Box]]
    surfaces: Mapping[int, Surface]  # of the images that `to_study` names, in that order


def check_normal(normal: str, classes: Collection[str]) -> None:
    if normal not in classes:
        raise LayoutError("class_not_found", f"`normal` is {normal!r}, and there is no such class.")
    if len(classes) > MOST_CLASSES:
        raise LayoutLimitError(
            "too_many_classes",
            f"There are {len(classes):,} classes; with `normal` the limit is {MOST_CLASSES}.",
        )


def studied_of(images: int, classes: int, *, is_normal: bool) -> int:
    """How many of a class's images are studied."""
    return min(
        images, SAMPLED_NORMAL + _ODD_NORMAL if is_normal else min(_OF_A_DEFECT, _DEFECTIVE // (classes - 1))
    )


@inference()
def to_study(
    embeddings: Tensor, labels: Sequence[str], sketches: Tensor | None, normal: str, boxed: Collection[int]
) -> list[int]:
    """Class by class. Images with boxes come first, and near-duplicates last."""
    arrangement = Arrangement.of(embeddings, labels, sketches, normal)
    grouping, order, first_twin = (
        arrangement.grouping,
        arrangement.order.tolist(),
        arrangement.first_twin.tolist(),
    )
    studied: list[int] = []
    for label, start, size in zip(
        arrangement.classes, grouping.starts.tolist(), grouping.sizes.tolist(), strict=True
    ):
        marked = () if label == normal else boxed
        rows = sorted(
            range(start, start + size), key=lambda row: (order[row] not in marked, first_twin[row] != row)
        )
        places = [order[row] for row in rows]
        count = studied_of(size, grouping.way, is_normal=label == normal)
        studied += _sample_and_oddest(places, embeddings, count) if label == normal else places[:count]
    return studied


def _sample_and_oddest(places: list[int], embeddings: Tensor, count: int) -> list[int]:
    chosen = list(range(min(SAMPLED_NORMAL, len(places))))
    unit = F.normalize(embeddings[places].float(), dim=1)
    nearest = (unit @ unit[chosen].T).amax(1)
    for _ in range(count - len(chosen)):
        nearest[chosen] = torch.inf
        chosen.append(int(nearest.argmin()))
        nearest = nearest.maximum(unit @ unit[chosen[-1]])
    return [places[index] for index in chosen]
