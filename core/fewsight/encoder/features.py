"""What the encoder keeps of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Features:
    embeddings: Tensor  # [image, channel], float16: all views of the image, side by side
    patches: Tensor  # [image, patch, channel], int8: only their direction matters
    sketches: Tensor | None = (
        None  # [image, frequency, frequency], float16: by which near-duplicates are known
    )

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, images: slice | list[int] | Tensor) -> Self:
        return type(self)(*(part[images] for part in self._parts()))

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(part.to(device) for part in self._parts()))

    @classmethod
    def join(cls, features: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(each._parts() for each in features), strict=True)))

    def _parts(self) -> list[Tensor]:
        return [part for part in vars(self).values() if part is not None]


class Surface(NamedTuple):
    """One image's patch tokens, for inspection. Each is int8, and its rows and columns cover the upright image."""

    coarse: Tensor  # [view, row, column, depth, channel]: as it is and, for some support images, turned
    fine: Tensor | None  # the same with one view, at `high` detail
    pixels: int  # of the picture that they were read from


def quantise(patches: Tensor) -> Tensor:
    """Each patch scaled to fill int8, which keeps its cosines to about three decimals."""
    patches = patches.float()
    return (patches * (127 / patches.abs().amax(-1, keepdim=True).clamp_min(1e-12))).round().to(torch.int8)
