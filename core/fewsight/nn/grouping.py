"""Which support image belongs to which class."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.fitted import Fitted

_CHUNK = 512
_MAX_LEFT_OUT = 512


@dataclass(eq=False)
class Grouping(Fitted):
    """The images lie class by class, so the classes' sizes say it all."""

    sizes: Tensor  # [class]

    @property
    def way(self) -> int:
        return len(self.sizes)

    @cached_property
    def index(self) -> Tensor:  # [image]
        return torch.repeat_interleave(self.sizes)

    @cached_property
    def starts(self) -> Tensor:  # [class]
        return self.sizes.cumsum(0) - self.sizes

    @cached_property
    def paired(self) -> Tensor:  # [image]
        """Whether an image has a classmate, without which it can't be left out."""
        return self.sizes[self.index] > 1

    @cached_property
    def left_out_rows(self) -> Tensor:
        """Evenly spread images that can be left out: enough to estimate a statistic of the episode."""
        rows = self.paired.nonzero()[:, 0]
        return rows[:: len(rows) // _MAX_LEFT_OUT + 1]

    def chunks(self, size: int | None = None) -> Iterator[Tensor]:
        """All rows, in pieces that keep an [image, class] table small."""
        yield from torch.arange(len(self.index), device=self.sizes.device).split(size or _CHUNK)

    def of(self, kept: Tensor | slice) -> "Grouping":
        """Group these rows, which leave no class empty."""
        return Grouping(self.index[kept].bincount())

    def own(self, rows: Tensor) -> Tensor:  # [row, class]
        return self.index[rows, None] == torch.arange(self.way, device=rows.device)

    def sum(self, values: Tensor) -> Tensor:  # [image, ...] -> [class, ...]
        return values.new_zeros(self.way, *values.shape[1:]).index_add(0, self.index, values)

    def shares(self, weights: Tensor) -> Tensor:  # [image]
        """Weights scaled to sum to 1 in each class."""
        return weights / self.sum(weights)[self.index]

    def mean(self, values: Tensor, weights: Tensor) -> Tensor:  # [image, channel] -> [class, channel]
        rows = torch.arange(len(values), device=values.device)
        return F.embedding_bag(rows, values, self.starts, mode="sum", per_sample_weights=self.shares(weights))

    def ranked(self, values: Tensor, most: int) -> Tensor:  # [class, rank]
        """Each class's rows from the highest value down, padded with -1."""
        by_value = values.argsort(descending=True, stable=True)
        rows = by_value[self.index[by_value].argsort(stable=True)]
        rank = torch.arange(min(most, int(self.sizes.max())), device=values.device)
        places = (self.starts[:, None] + rank).clamp_max(len(rows) - 1)
        return rows[places].masked_fill(rank >= self.sizes[:, None], -1)
