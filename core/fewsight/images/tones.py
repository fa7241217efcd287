"""From an instrument's samples, of any depth, to the 8 bits that a viewer shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Samples = NDArray[Any]  # [row, column, band]: grey or RGB, and then perhaps alpha

_NO_DATA = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31))  # customary, and often not declared
_NO_DATA_BEYOND = 1e30
_SENSOR_BITS = (8, 10, 12, 14, 16, 32, 64)
_TAIL = 200  # one sample in so many, at either end, may be an outlier
_FEWEST = 16  # samples, among which an outlier can be told
_SPOT = 3  # pixels across: whatever is this large is no outlier


def shown(samples: Samples, *, no_data: float | None = None, white: int | None = None) -> Image.Image:
    """Grey is stretched over its own range. Colour keeps its black, and its `white` if the file declares one."""
    colours = 1 if samples.shape[2] < 3 else 3
    if samples.dtype in (np.uint8, np.bool_):
        levels = samples.astype(np.uint8) * np.uint8(255 if samples.dtype == np.bool_ else 1)
    else:
        levels = _levels(samples[..., :colours], no_data, white)
        if samples.shape[2] > colours:
            levels = np.dstack([levels, _opacity(samples[..., colours:])])
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _levels(samples: Samples, no_data: float | None, white: int | None) -> NDArray[np.uint8]:
    is_grey, is_float = samples.shape[2] == 1, samples.dtype.kind == "f"
    if white and not is_grey:
        return _to_bytes(samples, 0, white)
    low, high = _range(samples, no_data)
    if not is_grey:
        low, high = min(0.0, low), high if is_float and not 0.25 <= high <= 1 else _white(samples.dtype, high)
    if low >= high:
        low, high = 0.0, 1.0 if is_float else 65535.0
    return _to_bytes(samples, low, high)


def _opacity(alpha: Samples) -> NDArray[np.uint8]:
    highest = float(np.fmax.reduce(alpha, None))
    is_16_bit = alpha.dtype == np.uint16 and highest != _white(alpha.dtype, highest)
    return _to_bytes(alpha, 0, 65535 if is_16_bit else _white(alpha.dtype, highest))


def _white(dtype: np.dtype[Any], highest: float) -> float:
    """A 12-bit sensor fills a sixteenth of a 16-bit file."""
    if dtype.kind == "f" and highest <= 1:
        return 1.0
    return next((2.0**bits - 1 for bits in _SENSOR_BITS if highest < 2**bits), highest)


def _range(samples: Samples, no_data: float | None) -> tuple[float, float]:
    """The lowest and the highest, but for gaps, and for hot or dead pixels and lines that lie far outside the rest."""
    with np.errstate(over="ignore"):
        values = samples.astype(np.float32 if samples.itemsize < 4 or samples.dtype == np.float32 else float)
        values[~(np.abs(values) < _NO_DATA_BEYOND) | (values == no_data)] = np.nan
    if (lowest := np.fmin.reduce(values, None)) in _NO_DATA:
        values[values == lowest] = np.nan
    known = values[~np.isnan(values)]
    if len(known) < _FEWEST:
        return (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)

    tail = max(1, len(known) // _TAIL)
    known.partition([tail, -1 - tail])
    rows, columns = (side - side % _SPOT for side in values.shape[:2])
    spots = [values[y:rows:_SPOT, x:columns:_SPOT] for y in range(_SPOT) for x in range(_SPOT)]
    low = np.fmin.reduce(np.maximum.reduce(spots), None, initial=known[tail])
    high = np.fmax.reduce(np.minimum.reduce(spots), None, initial=known[-1 - tail])
    near = np.abs(known - (low + high) / 2) <= high - low
    return float(known.min(where=near, initial=low)), float(known.max(where=near, initial=high))


def _to_bytes(samples: Samples, low: float, high: float) -> NDArray[np.uint8]:
    """What is not a number is white, as transparency is."""
    values = np.subtract(samples, low, dtype=np.float32 if samples.itemsize < 4 else float)
    values.clip(0, high - low, out=values)
    values *= 255 / (high - low)
    levels: NDArray[np.uint8] = np.nan_to_num(values, copy=False, nan=255).round(out=values).astype(np.uint8)
    return levels
