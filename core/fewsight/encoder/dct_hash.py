"""An image's DCT hash: its lowest frequencies, by which a copy is known if resized, brightened, flipped or turned."""

import numpy as np
import torch
from torch import Tensor

from fewsight.encoder.features import Pixels

_SIDE = 24
_GAIN = np.sqrt(np.hypot(*np.ogrid[:_SIDE, :_SIDE]))  # lighting lies in the lowest, so they count less
_LUMA = (0.299, 0.587, 0.114)
_FLAT = 2.0  # takes the place of the brightness, so that blank images match whatever their grain


def dct_hash(pixels: Pixels) -> Tensor:  # [frequency, frequency], of unit length
    """Compute the hash, in which a flip changes only signs, and a quarter turn is a flip and a transposition.

    A fit orders the support by it. So it is computed in float64, and rounds to the same values on any processor.
    """
    from scipy.fft import dct  # here, so that the encoders can be tested with torch alone

    coefficients = sum(weight * pixels[..., band] for band, weight in enumerate(_LUMA))
    for _ in range(2):  # along each axis
        coefficients = dct(coefficients, norm="forward")[:, :_SIDE].T
    coefficients = np.pad(coefficients, [(0, _SIDE - side) for side in np.shape(coefficients)]) * _GAIN
    coefficients[0, 0] = _FLAT
    return torch.from_numpy((coefficients / np.linalg.norm(coefficients)).astype(np.float16, order="C"))
