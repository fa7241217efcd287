"""Which pixels a segmentation mask marks."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewsight.errors import ImageError

_VOID = 255  # among a palette's classes: VOC's outline around each object
_FLAT_LEVELS, _FLAT_SHARE = 16, 0.8  # in a mask, so few levels cover so much


def marked(mask: Image.Image, *, is_lossy: bool) -> NDArray[np.bool_]:
    """All that isn't 0, however dark: many masks number their regions 1, 2, 3. Or all that isn't transparent."""
    samples = np.atleast_3d(np.asarray(mask))
    if mask.mode.endswith("A"):
        samples = samples[..., :-1] if samples[..., -1].all() else samples[..., -1:]
    levels = samples.max(axis=2)
    counts = np.unique(levels[:: 1 + len(levels) // 512], return_counts=True)[1]
    if np.sort(counts)[-_FLAT_LEVELS:].sum() < _FLAT_SHARE * counts.sum():
        raise ImageError("not_a_mask", "It has the many tones of a photograph.")
    if mask.mode == "P" and (classes := (levels != 0) & (levels != _VOID)).any():
        return np.asarray(classes)
    return np.asarray(levels > (levels.max() // 2 if is_lossy else 0))
