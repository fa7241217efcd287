"""A heat map, or the boxes of objects, drawn over their image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewsight.results import Box, Highlights

_HEAT = (255, 40, 0)
_BOX = (255, 230, 0)
_UNDECIDED = (255, 130, 130)
_MOST_OPAQUE = 0.6


def overlay(image: Image.Image, highlights: Highlights) -> Image.Image:
    opacity = (255 * _MOST_OPAQUE * np.array(highlights.heatmap)).astype(np.uint8)
    drawn = image.copy()
    drawn.paste(_HEAT, mask=Image.fromarray(opacity).resize(image.size, Image.Resampling.BICUBIC))
    for region in highlights.regions:
        corners = np.multiply(region.box, 2 * (image.width - 1, image.height - 1)).tolist()
        ImageDraw.Draw(drawn).rectangle(corners, outline=_BOX, width=max(1, min(image.size) // 200))
    return drawn


class Captioned(NamedTuple):
    box: Box
    caption: str
    is_decided: bool


def with_boxes(image: Image.Image, objects: Sequence[Captioned]) -> Image.Image:
    """The first lies on top. One without a decision has another colour."""
    drawn, height = image.copy(), max(11, min(image.size) // 35)
    pen, font = ImageDraw.Draw(drawn), ImageFont.load_default(height)
    for box, caption, is_decided in reversed(objects):
        corners = np.multiply(box, 2 * (image.width - 1, image.height - 1)).tolist()
        colour = _BOX if is_decided else _UNDECIDED
        pen.rectangle(corners, outline=colour, width=max(1, min(image.size) // 200))
        corner = min(corners[0], image.width - pen.textlength(caption, font)), max(0, corners[1] - height)
        pen.rectangle(pen.textbbox(corner, caption, font), fill=colour)
        pen.text(corner, caption, "black", font)
    return drawn
