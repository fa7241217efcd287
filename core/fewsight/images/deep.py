"""Files whose samples Pillow would misread or cut to their top 8 bits, read by decoders made for them."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fewsight.errors import ImageError
from fewsight.images.tones import Samples, shown

ARRAY_MAGIC = b"\x93NUMPY"
_JPEG2000_SIZES = b"\xff\x4f\xff\x51"


class DeepImage(NamedTuple):
    """As its header describes it. Nothing is decoded until `read`, which gives 8 bits."""

    size: tuple[int, int]
    bands: int
    read: Callable[[], Image.Image]


def as_deep(image: Image.Image, data: bytes) -> DeepImage | None:
    """For a file that Pillow has opened, if it holds more than Pillow would give."""

    def deep(bands: int, decode: Callable[[], Samples], white: int = 65535) -> DeepImage:
        def read() -> Image.Image:
            is_declared = white != 65535 or bool(image.info.get("icc_profile"))
            picture = shown(np.atleast_3d(decode()), white=white if is_declared else None)
            picture.info |= {name: image.info[name] for name in ("icc_profile", "exif") if name in image.info}
            return picture

        return DeepImage(image.size, bands, read)

    import imagecodecs  # here, so that fitting works on a machine without it

    bands = len(image.getbands())
    if image.format == "PNG" and data[24] == 16 and bands > 1:
        return deep(4, lambda: imagecodecs.png_decode(data))
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"):
        bits = data[data.index(_JPEG2000_SIZES) + 42] % 128 + 1
        return deep(bands, lambda: imagecodecs.jpeg2k_decode(data), 2**bits - 1) if bits > 8 else None
    tile = getattr(image, "tile", None)
    if image.format == "PPM" and tile and tile[0].codec_name == "ppm":  # Pillow would read it pixel by pixel
        white, shape = tile[0].args[-1], (image.height, image.width, bands)

        def decode() -> Samples:
            samples = np.frombuffer(data, ">u2" if white > 255 else "u1", np.prod(shape), tile[0].offset)
            return samples.reshape(shape).astype(np.uint16)

        return deep(bands, decode, white)
    return None


def open_array(data: bytes) -> DeepImage:
    """A NumPy `.npy` file."""
    file, npy = io.BytesIO(data), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    check_array(shape, dtype)
    return DeepImage(
        (shape[1], shape[0]),
        (*shape, 1)[2],
        lambda: of_array(np.load(io.BytesIO(data), allow_pickle=False)),
    )


def of_array(array: Samples) -> Image.Image:
    check_array(array.shape, array.dtype)
    if array.dtype.kind == "i" and array.itemsize > 2 and 0 <= array.min() <= array.max() <= 255:
        array = array.astype(np.uint8)  # bytes that arithmetic has widened
    return shown(np.atleast_3d(array))


def check_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if (
        dtype.kind not in "buif"
        or not all(shape)
        or len(shape) < 2
        or shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise ImageError(
            "unsupported_format",
            f"An array of {dtype} with the shape {shape} is not a picture. Give numbers as height × width, or as "
            "height × width × 3 (RGB) or 4 (RGBA); if the channels come first, use .transpose(1, 2, 0).",
        )
