"""An image's outline as its lowest frequencies, by which a copy is known: resized, brightened, flipped or turned."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import Pixels

_FREQUENCIES = torch.arange(24.0)
_GAIN = _FREQUENCIES.hypot(_FREQUENCIES[:, None]).sqrt()  # lighting lies in the lowest, so they count less
_LUMA = torch.tensor([0.299, 0.587, 0.114])
_FLAT = 2.0  # takes the place of the brightness, so that blank images match whatever their grain


@lru_cache(maxsize=64)
def _waves(length: int) -> Tensor:  # [frequency, pixel]
    return torch.cos(torch.pi * _FREQUENCIES[:, None] * (torch.arange(length) + 0.5) / length) / length


def sketch(pixels: Pixels) -> Tensor:  # [frequency, frequency], of unit length
    """Its cosine transform, in which a flip changes only signs, and a quarter turn is a flip and a transposition."""
    grey = torch.tensor(pixels).float() @ _LUMA
    coefficients = _waves(grey.shape[0]) @ grey @ _waves(grey.shape[1]).T * _GAIN
    coefficients[0, 0] = _FLAT
    return F.normalize(coefficients.flatten(), dim=0).view_as(coefficients).half()
