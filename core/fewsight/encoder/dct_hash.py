"""An image's DCT hash, by which a copy is known if resized, brightened, flipped or turned.

Its lowest frequencies hold the image's shapes, which different parts under one camera share. The rest hold its grain,
which only copies do.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewsight.encoder.features import Pixels

SHAPES, _SIDE = 24, 48  # frequencies along a side: of the shapes, and in all
_GAIN = np.sqrt(np.hypot(*np.ogrid[:SHAPES, :SHAPES]))  # lighting lies in the lowest, so they count less
_LUMA = (0.299, 0.587, 0.114)
_FLAT = 2.0  # takes the place of the brightness, so that blank images match whatever their grain
_NEARBY = 5  # pixels across, of the image at half its size
_SMOOTH = 1e-4  # added to one coefficient of the grain, so that images without any match
_FAINTEST, _LEAST_SHARE = 0.01, 0.1  # the variance that counts as grain, and the least length that it keeps
_GRAIN_FOCUS = 0.3  # the deviation of a pixel's weight from the middle, in half sides: backgrounds are shared


def dct_hash(pixels: Pixels) -> Tensor:  # [frequency, frequency]
    """Compute the hash, in which a flip changes only signs, and a quarter turn is a flip and a transposition.

    The shapes have unit length. The grain's is the share of the middle that has any, which is small in a drawing.
    A fit orders the support by it. So it is computed in float64, and rounds to the same values on any processor.
    """
    luma = np.asarray(sum(weight * pixels[..., band] for band, weight in enumerate(_LUMA)))
    detail, share = _grain(luma)
    shapes, grain = _lowest(luma, SHAPES) * _GAIN, _lowest(detail, _SIDE)
    shapes[0, 0] = _FLAT
    grain[:SHAPES, :SHAPES] = 0
    grain[SHAPES, SHAPES] += _SMOOTH
    grain *= max(share, _LEAST_SHARE) / np.linalg.norm(grain)
    grain[:SHAPES, :SHAPES] = shapes / np.linalg.norm(shapes)
    return torch.from_numpy(grain.astype(np.float16, order="C"))


def _grain(luma: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """The fine detail over its variance nearby, so that edges, which all parts share, count less than surfaces."""
    from scipy.ndimage import uniform_filter

    halved = sum(luma[y : y - 1 or None : 2, x : x - 1 or None : 2] for y in (0, 1) for x in (0, 1)) / 4
    detail = halved - uniform_filter(halved, _NEARBY)
    down, across = (np.exp(-((np.linspace(-1, 1, side) / _GRAIN_FOCUS) ** 2) / 2) for side in detail.shape)
    variance, weights = uniform_filter(detail**2, _NEARBY), np.outer(down, across)
    return weights * detail / (variance + 1), float(np.average(variance > _FAINTEST, weights=weights))


def _lowest(values: NDArray[np.float64], side: int) -> NDArray[np.float64]:
    from scipy.fft import dct  # here, so that the encoders can be tested with torch alone

    for _ in range(2):  # along each axis
        values = dct(values, norm="forward")[:, :side].T
    return np.pad(values, [(0, side - each) for each in values.shape])
