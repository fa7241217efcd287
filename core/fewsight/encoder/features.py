"""What the encoder keeps of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Features:
    embeddings: Tensor  # [image, channel], float16: all views of the image, side by side
    patches: Tensor  # [image, patch, channel], int8: only their direction matters

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, images: slice | list[int] | Tensor) -> Self:
        return type(self)(self.embeddings[images], self.patches[images])

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.embeddings.to(device), self.patches.to(device))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            torch.cat([part.embeddings for part in parts]), torch.cat([part.patches for part in parts])
        )


def quantise(patches: Tensor) -> Tensor:
    """Each patch scaled to fill int8, which keeps its cosines to about three decimals."""
    patches = patches.float()
    return (patches * (127 / patches.abs().amax(-1, keepdim=True).clamp_min(1e-12))).round().to(torch.int8)
