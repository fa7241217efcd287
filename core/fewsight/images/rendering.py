"""From the pixels that a file stores to the pixels that a viewer shows."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms

from fewsight.images.levels import stretch_of
from fewsight.images.tones import shown

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SRGB = ImageCms.createProfile("sRGB")


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What a loaded image's EXIF orientation asks for. Bad metadata never rejects good pixels."""
    with suppress(Exception):
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def flatten(image: Image.Image) -> Image.Image:
    """An opaque 8-bit image that can be resampled: grey, RGB or CMYK. Transparency is laid on white."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _stretch(image)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        canvas = Image.new("RGB", image.size, "white")
        canvas.paste(layer, mask=layer)
        canvas.info = stretch.info if (stretch := stretch_of(image)) else {}
        return canvas
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the embedded colour profile, if it is one that fits the image."""
    if profile and image.mode != "L":
        with suppress(ImageCms.PyCMSError):
            # Building an optimised transform takes longer than applying a plain one to a reduced picture.
            flags = ImageCms.Flags.NOOPTIMIZE if image.mode == "CMYK" else ImageCms.Flags.NONE
            source = io.BytesIO(profile)
            image = ImageCms.profileToProfile(image, source, _SRGB, outputMode="RGB", flags=flags) or image
    return image if image.mode == "RGB" else image.convert("RGB")


def _stretch(image: Image.Image) -> Image.Image:
    samples = np.atleast_3d(np.asarray(image))
    if (key := image.info.get("transparency")) is not None:
        samples = np.where(samples == key, np.float32("nan"), samples)
    return shown(samples)
