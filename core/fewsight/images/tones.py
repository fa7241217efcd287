"""From an instrument's samples, of any depth, to the 8 bits that a viewer shows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewsight.images.levels import Stretch

Samples = NDArray[Any]  # [row, column, band]: grey or RGB, and then perhaps alpha

_NO_DATA = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31))  # customary, and often not declared
_NO_DATA_BEYOND = 1e30
_SENSOR_BITS = (8, 10, 12, 14, 16, 32, 64)
_TAIL = 200  # one sample in so many, at either end, may be an outlier
_FEWEST = 16  # samples, among which an outlier can be told
_SPOT = 3  # pixels across: whatever is this large is no outlier
_BODY_TAIL = 100  # the body of an image is all but one sample in so many, at either end
_GRAIN = 0.5  # a body is only grain if the means of its spots span less than this share of it
_SATURATED = 0.999  # of a sensor's range: a 12-bit one that is shifted to fill 16 bits ends at 65,520


def shown(samples: Samples, *, no_data: float | None = None, white: int | None = None) -> Image.Image:
    """Grey is stretched, and says how. Colour keeps its black, and its `white` if the file declares one."""
    colours, stretch = 1 if samples.shape[2] < 3 else 3, None
    if samples.dtype in (np.uint8, np.bool_):
        levels = samples.astype(np.uint8) * np.uint8(255 if samples.dtype == np.bool_ else 1)
    else:
        tones = samples[..., :colours]
        if colours == 1:
            stretch = _stretch(tones, no_data)
        levels = _to_bytes(tones, *stretch[:2] if stretch else _colour_range(tones, no_data, white))
        if samples.shape[2] > colours:
            levels = np.dstack([levels, _opacity(samples[..., colours:])])
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    image.info = stretch.info if stretch else {}
    return image


def _stretch(samples: Samples, no_data: float | None) -> Stretch:
    values = _values(samples, no_data)
    low, high = _range(values)
    if low >= high:
        return Stretch(min(0.0, low), max(1.0 if samples.dtype.kind == "f" else 65535.0, high), low, high)
    return Stretch(*_window(values, low, high), low, high)


def _colour_range(samples: Samples, no_data: float | None, white: int | None) -> tuple[float, float]:
    if white:
        return 0, white
    values, is_float = _values(samples, no_data), samples.dtype.kind == "f"
    low, high = _range(values)
    if is_float and high > 1:
        high = _window(values, low, high)[1]
    low, high = min(0.0, low), high if is_float and not 0.25 <= high <= 1 else _white(samples.dtype, high)
    return (low, high) if low < high else (0.0, 1.0 if is_float else 65535.0)


def _opacity(alpha: Samples) -> NDArray[np.uint8]:
    highest = float(np.fmax.reduce(alpha, None))
    is_16_bit = alpha.dtype == np.uint16 and highest != _white(alpha.dtype, highest)
    return _to_bytes(alpha, 0, 65535 if is_16_bit else _white(alpha.dtype, highest))


def _white(dtype: np.dtype[Any], highest: float) -> float:
    """A 12-bit sensor fills a sixteenth of a 16-bit file."""
    if dtype.kind == "f" and highest <= 1:
        return 1.0
    return next((2.0**bits - 1 for bits in _SENSOR_BITS if highest < 2**bits), highest)


def _values(samples: Samples, no_data: float | None) -> Samples:
    """As floats, with NaN in the gaps."""
    with np.errstate(over="ignore"):
        values = samples.astype(np.float32 if samples.itemsize < 4 or samples.dtype == np.float32 else float)
        values[~(np.abs(values) < _NO_DATA_BEYOND) | (values == no_data)] = np.nan
    if (lowest := np.fmin.reduce(values, None)) in _NO_DATA:
        values[values == lowest] = np.nan
    return values


def _range(values: Samples) -> tuple[float, float]:
    """The lowest and the highest, but for hot or dead pixels and lines that lie far outside the rest."""
    known = values[~np.isnan(values)]
    if len(known) < _FEWEST:
        return (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)

    tail = max(1, len(known) // _TAIL)
    known.partition([tail, -1 - tail])
    spots = _spots(values)
    low = np.fmin.reduce(np.maximum.reduce(spots), None, initial=known[tail])
    high = np.fmax.reduce(np.minimum.reduce(spots), None, initial=known[-1 - tail])
    near = np.abs(known - (low + high) / 2) <= high - low
    return float(known.min(where=near, initial=low)), float(known.max(where=near, initial=high))


def _window(values: Samples, low: float, high: float) -> tuple[float, float]:
    """Narrow a range until it reaches beyond the image's body by no more than the body's own width.

    So a glint or a hot spot is white, and the rest keeps half of the tones. Dead and saturated patches are no part of
    the body. Where that is only grain, whatever else stands out from it is the subject, and keeps its range.
    """
    saturated = _SATURATED * next((2.0**bits - 1 for bits in _SENSOR_BITS if high < 2**bits), high)
    is_clipped = (values == 0) | (values >= saturated)
    if 2 * np.count_nonzero(is_clipped) < values.size:
        values = np.where(is_clipped, np.nan, values)
    (dark, bright), smoothed = _body(values), _body(np.mean(_spots(values), 0))
    width = bright - dark
    is_grain = smoothed[1] - smoothed[0] < _GRAIN * width
    window = (
        low if is_grain and low != 0 else max(low, dark - width),
        high if is_grain and high < saturated else min(high, bright + width),
    )
    return window if width and window[0] < window[1] else (low, high)


def _body(values: Samples) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if len(known) < _FEWEST:
        return 0.0, 0.0
    tail = len(known) // _BODY_TAIL
    known.partition([tail, -1 - tail])
    return float(known[tail]), float(known[-1 - tail])


def _spots(values: Samples) -> list[Samples]:
    """Tile the image with spots, and give each of a spot's pixels as an array over the spots."""
    rows, columns = (side - side % _SPOT for side in values.shape[:2])
    return [values[y:rows:_SPOT, x:columns:_SPOT] for y in range(_SPOT) for x in range(_SPOT)]


def _to_bytes(samples: Samples, low: float, high: float) -> NDArray[np.uint8]:
    """What is not a number is white, as transparency is."""
    values = np.subtract(samples, low, dtype=np.float32 if samples.itemsize < 4 else float)
    values.clip(0, high - low, out=values)
    values *= 255 / (high - low)
    levels: NDArray[np.uint8] = np.nan_to_num(values, copy=False, nan=255).round(out=values).astype(np.uint8)
    return levels
