"""The formats that are read, and what to say of those that aren't."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from fewsight.errors import ImageError


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


IMAGE_SUFFIXES = _suffixes(
    "jpg jpeg jpe jfif mpo png apng webp gif bmp dib tif tiff avif heic heif hif pbm pgm ppm pnm jp2 j2k jpf jpx"
)


class Foreign(NamedTuple):
    name: str
    advice: str
    magic: bytes  # a pattern
    suffixes: frozenset[str]

    def __str__(self) -> str:
        return f"{self.name}, which Fewsight doesn't read. {self.advice}."


CAMERA_RAW = Foreign(
    "a camera raw file (DNG, CR2, NEF, ARW or the like)",
    "Develop it to JPEG or TIFF first, with darktable or dcraw for example",
    rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|.{4}ftypcrx|II.{4}HEAPCCDR|FOVb",
    _suffixes("dng cr2 cr3 crw nef nrw arw orf rw2 raf pef srw x3f"),
)
_FOREIGN = (
    CAMERA_RAW,
    Foreign(
        "DICOM",
        "Export it as PNG or TIFF with the window that you want, with dcmj2pnm for example",
        rb".{128}DICM",
        _suffixes("dcm dicom"),
    ),
    Foreign(
        "JPEG XL", "Convert it to PNG, with djxl for example", rb"\xff\x0a|\0{3}\x0cJXL ", _suffixes("jxl")
    ),
    Foreign("OpenEXR", "Save it as TIFF", rb"v/1\x01", _suffixes("exr")),
    Foreign("FITS", "Save it as TIFF", rb"SIMPLE  =", _suffixes("fits")),
    Foreign("a Photoshop document", "Export it as PNG", rb"8BPS", _suffixes("psd")),
    Foreign("a PDF", "Export the page as PNG", rb"%PDF-", frozenset()),
)


def unsupported(kind: Foreign) -> ImageError:
    return ImageError("unsupported_format", f"This is {kind}")


def foreign_bytes(data: bytes) -> Foreign | None:
    return next((kind for kind in _FOREIGN if re.match(kind.magic, data[:132], re.DOTALL)), None)


def foreign_name(name: str) -> Foreign | None:
    return next((kind for kind in _FOREIGN if PurePosixPath(name).suffix.lower() in kind.suffixes), None)
