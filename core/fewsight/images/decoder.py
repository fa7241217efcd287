"""Bytes to upright RGB: the only decoder, for serving and training alike."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewsight.errors import ImageError
from fewsight.images.pictures import PLAIN, PictureSize, compress, is_bare, reduced
from fewsight.images.rendering import flatten, to_srgb, upright_turn

Pixels = NDArray[np.uint8]  # [row, column, 3]

IMAGE_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "jpg jpeg jpe jfif mpo png apng webp gif bmp dib tif tiff avif heic heif hif".split()  # noqa: SIM905
)
_PEAK_BYTES_PER_PIXEL = 12  # the decoder's buffer, Pillow's image and one converted copy
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]
if find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")
Image.init()


@dataclass(frozen=True, kw_only=True)
class ImageLimits:
    max_bytes: int = 64 * 2**20
    max_declared_pixels: int = 256_000_000
    max_decoded_pixels: int = 64_000_000


class Decoder:
    """Reads images on any number of threads, which together hold about `memory` bytes at most."""

    def __init__(self, limits: ImageLimits | None = None, memory: int = 512 * 2**20) -> None:
        self.limits = limits or ImageLimits()
        self._memory = self._free = memory
        self._freed = threading.Condition()
        warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # on odd metadata

    def decode(self, data: bytes, pixels: int = PLAIN.pixels) -> Image.Image:
        """The first frame as a viewer shows it, reduced to so many pixels at most."""
        with self._open(data) as image:
            return self._render(image, pixels)

    def pixels(self, data: bytes, size: int) -> Pixels:
        """What the encoder takes."""
        return square(self.decode(data), size)

    def picture(self, data: bytes, size: PictureSize = PLAIN) -> bytes:
        """The copy of a support image that is kept.

        A file that already is such a copy comes back unchanged, so that an export imports to the same bytes.
        """
        with self._open(data) as image:
            declared = image.size
            shown = self._render(image, size.pixels)
            is_kept = shown.size == declared and len(data) <= size.bytes and is_bare(image, data)
            return data if is_kept else compress(shown, size)

    @contextmanager
    def _open(self, data: bytes) -> Iterator[Image.Image]:
        if not data:
            raise ImageError("empty_file", "The file is empty.")
        _check_size(len(data), self.limits.max_bytes, "bytes")
        try:
            with _identify(data) as image:
                yield image
        except ImageError:
            raise
        except Image.DecompressionBombError as error:
            raise ImageError("image_too_large", f"Pillow's own limit refuses the image. {error}") from None
        except Exception as error:  # the decoders raise a dozen types between them
            raise ImageError("corrupt_image", f"The image is damaged or incomplete: {error}") from error

    def _render(self, image: Image.Image, pixels: int) -> Image.Image:
        _check_size(image.width * image.height, self.limits.max_declared_pixels, "pixels")
        image.draft(None, reduced(image.size, pixels))
        _check_size(image.width * image.height, self.limits.max_decoded_pixels, "pixels to decode")
        with self._reserve(image.width * image.height * _PEAK_BYTES_PER_PIXEL):
            image.load()
            small = flatten(image).resize(
                reduced(image.size, pixels), Image.Resampling.BICUBIC, reducing_gap=2.0
            )
        shown = to_srgb(small, image.info.get("icc_profile"))
        shown.info = {}
        turn = upright_turn(image)
        return shown if turn is None else shown.transpose(turn)

    @contextmanager
    def _reserve(self, size: int) -> Iterator[None]:
        size = min(size, self._memory * 7 // 8)  # the rest keeps small images moving beside a huge one
        with self._freed:
            self._freed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._freed:
                self._free += size
                self._freed.notify_all()


def resized(image: Image.Image, size: tuple[int, int]) -> Pixels:
    """The whole image. Nothing is cropped: a defect may sit at an edge."""
    return np.asarray(image.resize(size, Image.Resampling.BICUBIC))


def square(image: Image.Image, size: int) -> Pixels:
    return resized(image, (size, size))


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ImageError("image_too_large", f"The image has {size:,} {unit}; the limit is {limit:,}.")


def _identify(data: bytes) -> Image.Image:
    """`Image.open`, less its size check, which can be lifted only for the whole process.

    `ImageLimits` takes its place, and tells declared from decoded pixels: a huge JPEG is decoded at an eighth.
    """
    for name in _FORMATS:
        if name in Image.OPEN:
            factory, accepts = Image.OPEN[name]
            if accepts and accepts(data[:16]) is True:
                with suppress(
                    SyntaxError, IndexError, TypeError, struct.error
                ):  # a plugin's ways to say "not mine"
                    return factory(io.BytesIO(data), "")
    raise _unidentified(data)


def _unidentified(data: bytes) -> ImageError:
    if "HEIF" not in _FORMATS and data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
        return ImageError("unsupported_format", "Reading HEIC needs the `heic` extra: fewsight[heic].")
    return ImageError(
        "unsupported_format",
        "The file is not a readable JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image.",
    )
