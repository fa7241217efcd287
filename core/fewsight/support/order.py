"""The order in which a fit reads the support. It follows from the images alone, never from a name or an upload."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fewsight.encoder.dct_hash import SHAPES
from fewsight.nn.grouping import Grouping
from fewsight.support.near_duplicates import find_near_duplicates


@dataclass(frozen=True)
class SupportOrder:
    """Rows lie class by class. Of each group of near-duplicates, the first row stands for the rest."""

    classes: tuple[str, ...]
    order: Tensor  # [row]: its place in the support as given
    grouping: Grouping
    first_duplicate: Tensor  # [row]: the first row of its group
    first_possible_duplicate: Tensor  # [row]: the same, of the images that may be retakes of it

    @classmethod
    def of(
        cls,
        embeddings: Tensor,
        labels: Sequence[str],
        dct_hashes: Tensor | None,
        *,
        fixed_camera: bool = False,
    ) -> Self:
        # The DCT hash is the same on every processor. Embeddings aren't, so they only break its ties.
        shapes = () if dct_hashes is None else (dct_hashes[:, :SHAPES, :SHAPES],)
        keys = list(zip(*map(_scrambled, (*shapes, embeddings)), strict=True))
        members = defaultdict(list)
        for place in sorted(range(len(keys)), key=keys.__getitem__):
            members[labels[place]].append(place)
        classes = tuple(sorted(members, key=lambda label: ([keys[place] for place in members[label]], label)))
        order = torch.tensor(
            [place for label in classes for place in members[label]], device=embeddings.device
        )
        grouping = Grouping(order.new_tensor([len(members[label]) for label in classes]))
        if dct_hashes is None:
            alone = torch.arange(len(order), device=order.device)
            return cls(classes, order, grouping, alone, alone)
        firsts = find_near_duplicates(
            dct_hashes[order], embeddings[order], grouping, fixed_camera=fixed_camera
        )
        return cls(classes, order, grouping, *firsts)

    @cached_property
    def is_repeat(self) -> Tensor:  # [row]: whether an earlier row stands for it
        return self.first_duplicate != torch.arange(len(self.order), device=self.order.device)

    @cached_property
    def distinct(self) -> Tensor:  # [group]: its first row
        return (~self.is_repeat).nonzero()[:, 0]

    @cached_property
    def group(self) -> Tensor:  # [row]
        return torch.searchsorted(self.distinct, self.first_duplicate)

    @cached_property
    def distinct_grouping(self) -> Grouping:
        return Grouping(self.grouping.index[self.distinct].bincount())

    @cached_property
    def unrelated(self) -> Tensor:  # [group], bool
        """The groups that are surely not retakes of each other, or all of a class's if that would leave it one."""
        is_first, grouping = (
            self.first_possible_duplicate[self.distinct] == self.distinct,
            self.distinct_grouping,
        )
        return is_first | (grouping.sum(is_first.long()) < 2)[grouping.index]


def _scrambled(values: Tensor) -> list[int]:  # [image, ...] -> [image]
    """Keys that sort as if at random, so that the first rows are a fair sample. Sums of integers are exact."""
    bits = (values.half() + 0.0).view(torch.int16).flatten(1)  # the sum turns -0 into 0
    keys: list[int] = (bits.sum(1, dtype=torch.int32).long() * 2654435761 % 2**32).tolist()
    return keys
