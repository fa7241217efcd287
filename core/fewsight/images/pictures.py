"""The copy of an image that is kept: small, and without metadata."""

import io
import math
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image, ImageChops


class PictureSize(NamedTuple):
    pixels: int
    bytes: int
    lossless_pixels: int


PLAIN = PictureSize(320 * 320, 56_000, 128 * 128)  # up to 128, the encoder would magnify a JPEG's blocks
DETAILED = PictureSize(448 * 448, 256_000, 448 * 448)
"""For inspection: enough for 1,024 patches. Lossless where that fits, so that queries have no grain that it lacks."""

_LONGEST_SIDE = 2048
_PLAIN_INFO = {"jfif", "jfif_version", "jfif_unit", "jfif_density", "dpi"}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


def picture_size(*, inspects: bool, exported: bool) -> PictureSize:
    """An export's pictures are kept as they are, even if its episode no longer inspects."""
    return DETAILED if inspects or exported else PLAIN


def reduced(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """Bounded by area, so that a wide picture keeps enough rows for the encoder."""
    scale = min(1.0, math.sqrt(pixels / (size[0] * size[1])))
    width, height = (min(_LONGEST_SIDE, max(1, int(side * scale))) for side in size)
    return width, height


def is_bare(image: Image.Image, data: bytes) -> bool:
    """Whether a file holds pixels and nothing else."""
    return (
        image.format in _ENDINGS
        and data.endswith(_ENDINGS[image.format])
        and image.mode in ("1", "L", "RGB")
        and image.info.keys() <= _PLAIN_INFO
        and len(getattr(image, "applist", ())) <= 1
        and not getattr(image, "private_chunks", ())
    )


def compress(image: Image.Image, size: PictureSize) -> bytes:
    def attempts() -> Iterator[bytes]:
        if image.width * image.height <= size.lossless_pixels:
            grey = image.getchannel(0)
            yield _save(image if ImageChops.difference(image, grey.convert("RGB")).getbbox() else grey, "PNG")
        for quality in (95, 90, 80, 60, 30, 10, 1):
            yield _save(image, "JPEG", quality=quality, subsampling=0)

    return next(picture for picture in attempts() if len(picture) <= size.bytes)


def is_detailed(picture: bytes) -> bool:
    """Whether it holds more than a `PLAIN` picture can."""
    with Image.open(io.BytesIO(picture)) as image:
        return len(picture) > PLAIN.bytes or image.width * image.height > PLAIN.pixels


def media_type(picture: bytes) -> str:
    return "image/png" if picture.startswith(b"\x89PNG") else "image/jpeg"


def _save(image: Image.Image, file_format: str, **options: int) -> bytes:
    image.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()
