"""What the encoder keeps of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewsight.inference import inference
from fewsight.results import Detail

Pixels = NDArray[np.uint8]
"""[row, column, 3], as `fewsight.images` gives. The reference and CUDA paths import only torch and NumPy."""


@dataclass(frozen=True)
class Features:
    embeddings: Tensor  # [image, channel], float16: all views of the image, side by side
    patches: Tensor  # [image, patch, channel], int8: only their direction matters
    dct_hashes: Tensor | None = (
        None  # [image, frequency, frequency], float16: by which near-duplicates are known
    )
    glances: Tensor | None = (
        None  # [image, channel], float16: a stored image's embedding at the glance's size
    )

    @classmethod
    def without_patches(cls, embeddings: Tensor) -> Self:
        return cls(embeddings, embeddings.new_zeros(len(embeddings), 0, 0))

    @classmethod
    def none(cls) -> Self:
        """Of no image."""
        return cls(torch.zeros(0, 0), torch.zeros(0, 0, 0), torch.zeros(0, 0, 0))

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, images: slice | list[int] | Tensor) -> Self:
        return type(self)(**{name: part[images] for name, part in self.tensors().items()})

    def to(self, device: torch.device | str) -> Self:
        return type(self)(**{name: part.to(device) for name, part in self.tensors().items()})

    @classmethod
    @inference()
    def join(cls, features: Sequence[Self]) -> Self:
        if len(features) == 1:
            return features[0]
        return cls(
            **{name: torch.cat([getattr(each, name) for each in features]) for name in features[0].tensors()}
        )

    def tensors(self) -> dict[str, Tensor]:
        return {name: part for name, part in vars(self).items() if part is not None}


class Colours(NamedTuple):
    """One image's colours, for inspection."""

    cells: Tensor  # [3, row, column], uint8: each side is a multiple of four
    levels: Tensor  # [2]: the samples that a deep image's black and white stand for, or else NaN


class PatchTokens(NamedTuple):
    """One image's patch tokens, for inspection. Each is int8, and its rows and columns cover the upright image."""

    coarse: Tensor  # [view, row, column, depth, channel]: as it is and, for some support images, turned
    fine: Tensor | None  # the same with one view, at `high` detail
    colours: Colours
    pixels: int  # of the picture that they were read from
    is_plain_jpeg: bool = False  # of a stored picture: see `fewsight.images.is_plain_jpeg`

    @property
    def scales(self) -> tuple[Tensor, ...]:
        return (self.coarse,) if self.fine is None else (self.coarse, self.fine)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What a `PatchReader` scores."""
        return *self.colours, *self.scales


class FrameTokens(NamedTuple):
    """A support frame's patch tokens, from which its objects are learned."""

    tokens: Tensor  # [view, row, column, depth, channel], int8: of the frame, and of its mirror image
    cells: Tensor  # [3, row, column], uint8: its colours, more finely
    pixels: int  # of the picture that they were read from


Scan = Literal["upright", "turned", "fine"]
"""The parts of `PatchTokens`, which are computed and cached apart."""


def scans_for(detail: Detail, *, turned: bool) -> list[Scan]:
    wanted: dict[Scan, bool] = {"upright": True, "turned": turned, "fine": detail == "high"}
    return [name for name in wanted if wanted[name]]


def quantise(patches: Tensor) -> Tensor:
    """Each patch scaled to fill int8, which keeps its cosines to about three decimals."""
    patches = patches.float()
    return (patches * (127 / patches.abs().amax(-1, keepdim=True).clamp_min(1e-12))).round().to(torch.int8)
