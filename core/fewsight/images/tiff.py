"""TIFF, by tifffile. Pillow gets only what it reads right: a first page of at most 8 bits."""

import io
from contextlib import suppress
from itertools import islice

import numpy as np
from PIL import ExifTags, Image, ImageOps
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from fewsight.errors import ImageError
from fewsight.images.deep import DeepImage
from fewsight.images.formats import CAMERA_RAW, unsupported
from fewsight.images.levels import Stretch, stretch_of
from fewsight.images.tones import shown

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_MOSAICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PAGES_SEARCHED = 8

# Its decoder prints on standard error, and can't be told not to.
_JPEG_XR = (COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI)


def open_tiff(data: bytes) -> DeepImage | None:
    """The first page that is no thumbnail."""
    file = _open(data)
    first = file.pages.first
    pages = [first, *(each.aspage() for each in islice(first.pages or (), _PAGES_SEARCHED))]
    if "DNGVersion" in first.tags or any(each.photometric in _MOSAICS for each in pages):
        raise unsupported(CAMERA_RAW)
    if first.is_reduced:
        pages += [each.aspage() for each in islice(file.pages, 1, _PAGES_SEARCHED)]
    page = next((each for each in pages if not each.is_reduced), first)

    if page.compression in _JPEG_XR:
        raise ImageError(
            "unsupported_format", "This TIFF is compressed as JPEG XR. Save it with LZW or Deflate."
        )
    colours = _COLOURS.get(PHOTOMETRIC(page.photometric))
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHAS
    if colours == 1 and page.samplesperpixel > 1 + has_alpha:
        raise ImageError(
            "unsupported_format",
            f"This is a multi-band TIFF, with {page.samplesperpixel} bands and no colours assigned to them. "
            "Save the one band or the three that matter, as grey or RGB.",
        )
    is_plain = page.dtype in (np.uint8, np.bool_) and page.sampleformat == SAMPLEFORMAT.UINT
    if page is first and (not colours or (is_plain and page.samplesperpixel <= 4)):
        return None
    if not colours or page.dtype is None or page.dtype.kind not in "buif":
        raise ImageError("unsupported_format", "This TIFF's samples are not grey or RGB. Save it as either.")
    # Tiles are decoded whole, however little of them the image covers.
    bands = (
        page.samplesperpixel * page.imagedepth * -(-np.prod(page.chunks, dtype=object) // (16 * page.size))
    )
    size = page.imagewidth, page.imagelength
    return DeepImage(size, max(1, int(bands)), lambda: _read(page, colours, has_alpha=has_alpha))


def has_more_pages(data: bytes) -> bool:
    """Thumbnails, overviews and transparency masks are no pages."""
    pages = (each.aspage() for each in islice(_open(data).pages, _PAGES_SEARCHED))
    return sum(not (page.is_reduced or page.is_mask) for page in pages) > 1


def _open(data: bytes) -> TiffFile:
    return TiffFile(io.BytesIO(data), is_ome=False, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _read(page: TiffPage, colours: int, *, has_alpha: bool) -> Image.Image:
    if not all(page.databytecounts) and "GDAL_NODATA" not in page.tags:  # tifffile would fill them in
        raise ValueError("some of its strips are missing")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [plane, row, column, band]
    samples = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)[..., : colours + has_alpha]
    profile, no_data = page.iccprofile, None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof("GDAL_NODATA"))
    is_declared = page.sampleformat == SAMPLEFORMAT.UINT and (profile or page.bitspersample % 8)
    image = shown(samples, no_data=no_data, white=2**page.bitspersample - 1 if is_declared else None)
    stretch = stretch_of(image)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        image.paste(Image.merge(image.mode, [ImageOps.invert(image.getchannel(0)), *image.split()[1:]]))
        if stretch:
            top = 2**page.bitspersample - 1 if page.sampleformat == SAMPLEFORMAT.UINT else 0
            black, white, lowest, highest = (top - value for value in stretch)
            stretch = Stretch(white, black, highest, lowest)
    if has_alpha and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:
        image = Image.merge(image.mode[:-1] + "a", image.split()).convert(image.mode)
    image.info = {"icc_profile": profile, **(stretch.info if stretch else {})}
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    return image
