"""A heat map, drawn over its image."""

import numpy as np
from PIL import Image, ImageDraw

from fewsight.results import Highlights

_HEAT = (255, 40, 0)
_BOX = (255, 230, 0)
_MOST_OPAQUE = 0.6


def overlay(image: Image.Image, highlights: Highlights) -> Image.Image:
    opacity = (255 * _MOST_OPAQUE * np.array(highlights.heatmap)).astype(np.uint8)
    drawn = image.copy()
    drawn.paste(_HEAT, mask=Image.fromarray(opacity).resize(image.size, Image.Resampling.BICUBIC))
    for region in highlights.regions:
        corners = np.multiply(region.box, 2 * (image.width - 1, image.height - 1)).tolist()
        ImageDraw.Draw(drawn).rectangle(corners, outline=_BOX, width=max(1, min(image.size) // 200))
    return drawn
