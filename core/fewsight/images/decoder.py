"""Bytes to upright RGB: the only decoder, for serving and training alike."""

import io
import math
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewsight.errors import ImageError
from fewsight.images import mending, tiff
from fewsight.images.deep import ARRAY_MAGIC, DeepImage, as_deep, open_array
from fewsight.images.formats import foreign_bytes, unsupported
from fewsight.images.levels import StretchedPixels, stretch_of
from fewsight.images.masks import marked
from fewsight.images.parts import area, in_pixels
from fewsight.images.pictures import DETAILED, PictureSize, compress, is_bare, reduced, round_trip
from fewsight.images.quiet import silence_decoders
from fewsight.images.rendering import flatten, to_srgb, upright_turn
from fewsight.images.shapes import Shape
from fewsight.results import Box

Pixels = NDArray[np.uint8]  # [row, column, 3]

_PEAK_BYTES_PER_PIXEL = 12  # the decoder's buffer, Pillow's image and one converted copy
_PEAK_BYTES_PER_SAMPLE = 20  # of a deep image, whose range is found in floats
_NEAR_ENOUGH = (
    0.9  # of the pixels wanted: a JPEG that decodes to so many at a fraction of its size needs no resizing
)
_JPEG_MAGIC = b"\xff\xd8"
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

_FORMATS = ["JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000"]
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
        silence_decoders()

    def decode(self, data: bytes, pixels: int = DETAILED.pixels) -> Image.Image:
        """The first frame as a viewer shows it, reduced to so many pixels at most."""
        with self._open(data) as image:
            return self._render(image, data, pixels)

    def picture(self, data: bytes, size: PictureSize = DETAILED, part: Box | None = None) -> bytes:
        """The copy of an image that is stored, or of a part of it, which is cut before anything is reduced.

        A file that already is such a copy comes back unchanged, so that an export imports to the same bytes.
        """
        if part:
            with self._open(data) as image:
                return compress(self._render(image, data, size.pixels, part), size, was_lossy=False)
        shown, is_picture = self._reduce(data, size)
        return data if is_picture else compress(shown, size, was_lossy=data.startswith(_JPEG_MAGIC))

    def as_stored(self, data: bytes, size: PictureSize = DETAILED) -> Image.Image:
        """The pixels of `picture(data, size)`, which are the same for a file and for its picture.

        The model sees nothing else, so a file gets the same answer as a query and as a holdout image.
        """
        shown, is_picture = self._reduce(data, size)
        return shown if is_picture else round_trip(shown, size, was_lossy=data.startswith(_JPEG_MAGIC))

    def shrunk(self, data: bytes, size: PictureSize, pixels: int) -> Image.Image:
        """`as_stored`, reduced to so many pixels at most."""
        return _shrunk(self.as_stored(data, size), pixels)

    def pixels(self, data: bytes, size: int) -> Pixels:
        """The square that the encoder takes, of a file or of its picture."""
        return square(self.as_stored(data), size)

    def shape(self, data: bytes) -> Shape:
        """What boxes that are given in a file's pixels are measured against."""
        with self._open(data) as image:
            size = image.size
            with self._decoded(image, data, 1) as image:
                return Shape.of(size, upright_turn(image))

    def mask(self, data: bytes) -> NDArray[np.bool_]:
        """Which pixels of the upright image a mask marks, at its full size."""
        with self._open(data) as image, self._decoded(image, data, math.prod(image.size)) as mask:
            turn = upright_turn(mask)
            return marked(mask if turn is None else mask.transpose(turn), is_lossy=mask.format == "JPEG")

    def _reduce(self, data: bytes, size: PictureSize) -> tuple[Image.Image, bool]:
        """Decode to a picture's size, and say whether the file already is a picture."""
        with self._open(data) as image:
            declared = image.size
            shown = self._render(image, data, size.pixels)
            fits = shown.size == declared and len(data) <= size.bytes
            return shown, fits and not isinstance(image, DeepImage) and is_bare(image, data)

    @contextmanager
    def _open(self, data: bytes) -> Iterator[Image.Image | DeepImage]:
        if not data:
            raise ImageError("empty_file", "The file is empty.")
        _check_size(len(data), self.limits.max_bytes, "bytes")
        try:
            yield _identify(data)
        except ImageError:
            raise
        except Image.DecompressionBombError as error:
            raise ImageError("image_too_large", f"Pillow's own limit refuses the image. {error}") from None
        except Exception as error:  # the decoders raise a dozen types between them
            raise ImageError("corrupt_image", f"The image is damaged or incomplete: {error}") from error

    @contextmanager
    def _decoded(
        self, image: Image.Image | DeepImage, data: bytes, pixels: int, part: Box | None = None
    ) -> Iterator[Image.Image]:
        """With at least so many pixels in all, or in that part, if it has them. Its memory is reserved meanwhile."""
        _check_size(math.prod(image.size), self.limits.max_declared_pixels, "pixels")
        wanted = reduced(image.size, pixels)
        if part:
            scale = min(1, math.sqrt(pixels / (area(part) * math.prod(image.size))))
            wanted = math.ceil(scale * image.size[0]), math.ceil(scale * image.size[1])
        if isinstance(image, DeepImage):
            decoded = math.prod(image.size) * max(3, image.bands) // 3
            peak = math.prod(image.size) * image.bands * _PEAK_BYTES_PER_SAMPLE
        else:
            image.draft(None, wanted)
            decoded = math.prod(image.size)
            peak = decoded * _PEAK_BYTES_PER_PIXEL
        _check_size(decoded, self.limits.max_decoded_pixels, "pixels to decode")
        with self._reserve(peak):
            yield image.read() if isinstance(image, DeepImage) else _loaded(image, data, wanted)

    def _render(
        self, image: Image.Image | DeepImage, data: bytes, pixels: int, part: Box | None = None
    ) -> Image.Image:
        with self._decoded(image, data, math.ceil(_NEAR_ENOUGH * pixels), part) as image:
            flat, turn = flatten(image), upright_turn(image)
            if part:  # which is given in the upright image
                flat, turn = flat if turn is None else flat.transpose(turn), None
                flat = flat.crop(in_pixels(part, flat.size))
            small = _shrunk(flat, pixels)
        shown = to_srgb(small, image.info.get("icc_profile"))
        shown.info = stretch.info if (stretch := stretch_of(small)) else {}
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


def has_more_frames(data: bytes) -> bool:
    """Whether it is an animation or has several pages. A photo's thumbnails and depth maps are neither."""
    with suppress(Exception):  # decoding it will say what is wrong
        if data.startswith(tiff.MAGICS):
            return tiff.has_more_pages(data)
        if data.startswith(mending.PNG_MAGIC):
            return bool(getattr(mending.open_png(data), "is_animated", False))
        return not data.startswith(_JPEG_MAGIC) and getattr(_identify(data), "is_animated", False)
    return False


def resized(image: Image.Image, size: tuple[int, int]) -> Pixels:
    """The whole image. Nothing is cropped: a defect may sit at an edge."""
    across = image.resize(
        (size[0], image.height), Image.Resampling.BICUBIC
    )  # first, in any release of Pillow
    pixels = np.asarray(across.resize(size, Image.Resampling.BICUBIC))
    if not (stretch := stretch_of(image)):
        return pixels
    stretched = pixels.view(StretchedPixels)
    stretched.stretch = stretch
    return stretched


def _shrunk(image: Image.Image, pixels: int) -> Image.Image:
    """Reduce to so many pixels at most, in the same proportions."""
    return image.resize(reduced(image.size, pixels), Image.Resampling.BICUBIC, reducing_gap=2.0)


def square(image: Image.Image, size: int) -> Pixels:
    return resized(image, (size, size))


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ImageError("image_too_large", f"The image has {size:,} {unit}; the limit is {limit:,}.")


def _loaded(image: Image.Image, data: bytes, size: tuple[int, int]) -> Image.Image:
    if image.format in ("JPEG", "MPO") and mending.lacks_its_end(data):
        return mending.without_its_end(data, size)
    image.load()
    return image


def _identify(data: bytes) -> Image.Image | DeepImage:
    """`Image.open`, less its size check, which can be lifted only for the whole process.

    `ImageLimits` takes its place, and tells declared from decoded pixels: a huge JPEG is decoded at an eighth.
    """
    if data.startswith(ARRAY_MAGIC):
        return open_array(data)
    if data.startswith(mending.PNG_MAGIC):
        return as_deep(png := mending.open_png(data), data) or png
    if data.startswith(tiff.MAGICS):
        if kind := foreign_bytes(data):  # which begins as a TIFF does
            raise unsupported(kind)
        if deep := tiff.open_tiff(data):
            return deep
    for name in _FORMATS:
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and accepts and accepts(data[:16]) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # a plugin's "not mine"
                return as_deep(image := factory(io.BytesIO(data), ""), data) or image
    raise _unidentified(data)


def _unidentified(data: bytes) -> ImageError:
    if kind := foreign_bytes(data):
        return unsupported(kind)
    if "HEIF" not in _FORMATS and data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
        return ImageError("unsupported_format", "Reading HEIC needs the `heic` extra: fewsight[heic].")
    return ImageError(
        "unsupported_format",
        "The file is not a readable JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF, HEIC, PNM or JPEG 2000 image.",
    )
