"""An image's picture: the copy that is stored and that the model sees. It is small, and has no metadata."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops

from fewsight.images.levels import CHUNK, png_info, stretch_of


class PictureSize(NamedTuple):
    pixels: int
    bytes: int
    lossless_pixels: int


DETAILED = PictureSize(448 * 448, 256_000, 448 * 448)
"""Any episode may become an inspection: enough for 1,024 patches, and lossless if that fits, for faint defects."""
PLAIN = PictureSize(320 * 320, 56_000, 128 * 128)
"""What earlier releases stored for an episode without a normal class."""
FRAME = PictureSize(1024 * 1024, 700_000, 448 * 448)
"""For a frame of objects, from which their crops are cut."""

LONGEST_SIDE = 2048
_JPEG_QUALITIES = (95, 90, 80, 60, 30, 10, 1)
_PNG_WORST_CASE = 1.1  # its size for each byte of samples
_BAND_ROWS, _BAND_EVERY = 8, 64  # the rows from which a PNG's size is estimated
_PLAIN_INFO = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi"}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


def picture_size(*, of_objects: bool, exported: bool = False) -> PictureSize:
    """An export's pictures are kept as they are, whatever its episode's task is by now."""
    return FRAME if of_objects or exported else DETAILED


def like_normal(pixels: int, *, are_plain_jpegs: bool) -> PictureSize:
    """Of the queries of an inspection whose normal pictures have so many pixels, and may be `PLAIN`."""
    return PLAIN if are_plain_jpegs and pixels <= PLAIN.pixels else DETAILED


def reduced(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """Bounded by area, so that a wide picture keeps enough rows for the encoder."""
    scale = min(1.0, math.sqrt(pixels / (size[0] * size[1])))
    width, height = (min(LONGEST_SIDE, max(1, int(side * scale))) for side in size)
    return width, height


def is_bare(image: Image.Image, data: bytes) -> bool:
    """Whether a file holds pixels and nothing else."""
    return (
        image.format in _ENDINGS
        and data.endswith(_ENDINGS[image.format])
        and image.mode in ("1", "L", "RGB")
        and image.info.keys() - ({CHUNK} if stretch_of(image) else set()) <= _PLAIN_INFO
        and len(getattr(image, "applist", ())) <= 1
        and not getattr(image, "private_chunks", ())
    )


def compress(image: Image.Image, size: PictureSize, *, was_lossy: bool) -> bytes:
    if _is_lossless(image, size, was_lossy):
        return _save(_grey_if_grey(image), "PNG", pnginfo=png_info(image))
    return _jpeg(image, size)


def round_trip(image: Image.Image, size: PictureSize, *, was_lossy: bool) -> Image.Image:
    """The pixels of `compress(image, size)`. A lossless picture needn't be made to know them."""
    if _is_lossless(image, size, was_lossy):
        return image
    with Image.open(io.BytesIO(_jpeg(image, size))) as stored:
        return stored.convert("RGB")


def is_plain_jpeg(picture: bytes) -> bool:
    """Whether it is a lossy picture of the `PLAIN` size."""
    return media_type(picture) == "image/jpeg" and not is_detailed(picture)


def is_detailed(picture: bytes) -> bool:
    """Whether it holds more than a `PLAIN` picture of an earlier release can."""
    with Image.open(io.BytesIO(picture)) as image:
        is_larger = len(picture) > PLAIN.bytes or image.width * image.height > PLAIN.pixels
        return is_larger or stretch_of(image) is not None


def media_type(picture: bytes) -> str:
    return "image/png" if picture.startswith(b"\x89PNG") else "image/jpeg"


def _is_lossless(image: Image.Image, size: PictureSize, was_lossy: bool) -> bool:
    """Estimate from some rows whether it fits as a PNG, since making one takes longer than encoding the image.

    Where the estimate is low, the picture is larger than `size.bytes`, and still has a query's pixels. What was a
    JPEG is not worth the estimate.
    """
    if stretch_of(image):
        return True
    if image.width * image.height > size.lossless_pixels:
        return False
    image = _grey_if_grey(image)
    if (samples := np.asarray(image)).size * _PNG_WORST_CASE <= size.bytes:
        return True
    if was_lossy:
        return False
    bands = samples[(np.arange(image.height) + _BAND_EVERY // 2) % _BAND_EVERY < _BAND_ROWS]
    return len(_save(Image.fromarray(bands), "PNG")) * image.height <= size.bytes * len(bands)


def _grey_if_grey(image: Image.Image) -> Image.Image:
    grey = image.getchannel(0)
    return image if ImageChops.difference(image, grey.convert("RGB")).getbbox() else grey


def _jpeg(image: Image.Image, size: PictureSize) -> bytes:
    attempts = (_save(image, "JPEG", quality=quality, subsampling=0) for quality in _JPEG_QUALITIES)
    return next(picture for picture in attempts if len(picture) <= size.bytes)


def _save(image: Image.Image, file_format: str, **options: object) -> bytes:
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()
