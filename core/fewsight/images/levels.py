"""What a stretched image's 8 bits stand for, and how that goes with it: in Pillow, in a PNG and as an array.

`image.info["levels"]` are the samples' values that 0 and 255 stand for. `image.info["extremes"]` are the lowest and
the highest of them, which a glint or a hot spot takes further. An image that was not stretched has neither.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

CHUNK = "fewsight:levels"


class Stretch(NamedTuple):
    black: float
    white: float
    lowest: float
    highest: float

    @property
    def info(self) -> dict[str | tuple[int, int], Any]:
        return {"levels": (self.black, self.white), "extremes": (self.lowest, self.highest)}


class StretchedPixels(np.ndarray[Any, np.dtype[np.uint8]]):
    """Pixels whose stretch the encoder's colour view reads."""

    stretch: Stretch


def stretch_of(image: Image.Image) -> Stretch | None:
    """Of an image that was stretched here, or of a PNG that was saved with `png_info`."""
    if isinstance(extremes := image.info.get("extremes"), tuple):
        return Stretch(*image.info["levels"], *extremes)
    try:
        stretch = Stretch(*map(float, image.info.get(CHUNK, "").split(maxsplit=3)))
    except (TypeError, ValueError):
        return None
    return stretch if math.isfinite(sum(map(abs, stretch))) and stretch.black < stretch.white else None


def png_info(image: Image.Image) -> PngImagePlugin.PngInfo:
    info = PngImagePlugin.PngInfo()
    if stretch := stretch_of(image):
        info.add_text(CHUNK, " ".join(map(repr, stretch)))
    return info
