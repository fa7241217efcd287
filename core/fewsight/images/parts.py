"""A part of an image, and boxes between its fractions and the whole image's."""

import io
import math

from PIL import Image

from fewsight.images.levels import png_info
from fewsight.results import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

CROP_SIDE = 224
PADDING = (128, 128, 128)


def in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Round to whole pixels, of which at least one is left."""
    (width, height), (x0, y0, x1, y1) = size, box
    left, top = min(width - 1, round(x0 * width)), min(height - 1, round(y0 * height))
    return left, top, max(left + 1, round(x1 * width)), max(top + 1, round(y1 * height))


def object_crop(frame: Image.Image, box: Box) -> bytes:
    """An object as a file of its own. It is padded to a square, since squeezed it is named less well."""
    part = frame.crop(in_pixels(box, frame.size))
    width, height = (max(1, round(side * CROP_SIDE / max(part.size))) for side in part.size)
    square = Image.new("RGB", (CROP_SIDE, CROP_SIDE), PADDING)
    corner = (CROP_SIDE - width) // 2, (CROP_SIDE - height) // 2
    square.paste(part.resize((width, height), Image.Resampling.BICUBIC), corner)
    square.save(buffer := io.BytesIO(), "PNG", compress_level=0, pnginfo=png_info(frame))
    return buffer.getvalue()


def area(box: Box) -> float:
    return math.prod(max(0, high - low) for low, high in zip(box[:2], box[2:], strict=True))


def clipped(box: Box, part: Box) -> Box:
    """It has no `area` if it lies outside the part."""
    return max(box[0], part[0]), max(box[1], part[1]), min(box[2], part[2]), min(box[3], part[3])


def into(box: Box, part: Box | None) -> Box:
    """From fractions of the whole image to fractions of its part, to which it is clipped."""
    if part is None:
        return box
    (x0, y0, x1, y1), (left, top, right, bottom) = clipped(box, part), part
    width, height = right - left, bottom - top
    return (x0 - left) / width, (y0 - top) / height, (x1 - left) / width, (y1 - top) / height


def out_of(box: Box, part: Box | None) -> Box:
    """From fractions of a part to fractions of the whole image."""
    if part is None:
        return box
    (x0, y0, x1, y1), (left, top, right, bottom) = box, part
    width, height = right - left, bottom - top
    return clipped((left + x0 * width, top + y0 * height, left + x1 * width, top + y1 * height), part)
