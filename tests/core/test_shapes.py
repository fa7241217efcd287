"""What annotations need to know of an image: its upright size, a mask's pixels, and whether it has more frames."""

import io

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from fewsight.errors import ImageError
from fewsight.images import Decoder, has_more_frames
from tests.drawing import encode


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_stored_box_follows_its_pixels_upright(orientation, file_format):
    image, exif = Image.new("L", (160, 80)), Image.Exif()
    image.paste(255, (16, 8, 48, 32))
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(image, file_format, exif=exif)
    shape, shown = Decoder().shape(data), Decoder().decode(data)
    assert shape[:2] == shown.size
    box = np.array(shape.upright((0.1, 0.1, 0.3, 0.4))) * (shown.size * 2)
    assert box == pytest.approx(shown.point(lambda level: 255 * (level > 127)).getbbox())


@pytest.mark.parametrize(
    ("mode", "ink", "file_format"),
    [
        ("1", 1, "BMP"),
        ("L", 1, "PNG"),
        ("L", 255, "JPEG"),
        ("P", 2, "PNG"),
        ("I;16", 3, "PNG"),
        ("RGB", (0, 0, 1), "PNG"),
        ("RGBA", (0, 0, 0, 255), "PNG"),
    ],
)
def test_a_mask_marks_what_is_not_blank(mode, ink, file_format):
    mask = Image.new(mode, (64, 48))
    if mode == "P":
        mask.putpalette(bytes(range(256)) * 3)
        mask.paste(255, (8, 8, 32, 32))
    mask.paste(Image.new(mode, (11, 9), ink), (10, 20))
    expected = np.zeros((48, 64), bool)
    expected[20:29, 10:21] = True
    assert np.array_equal(Decoder().mask(encode(mask, file_format)), expected)


def test_a_photograph_is_no_mask():
    with pytest.raises(ImageError, match="photograph"):
        Decoder().mask(encode(Image.linear_gradient("L")))


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_further_frames_are_noticed_but_not_a_photos_second_view(file_format):
    first, second = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
    assert not has_more_frames(encode(first, file_format))
    several = encode(first, file_format, save_all=True, append_images=[second])
    assert has_more_frames(several) == (file_format != "MPO")


def test_a_thumbnail_is_no_page():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.zeros((32, 32), np.uint16))
        writer.write(np.zeros((8, 8), np.uint16), subfiletype=1)
    assert not has_more_frames(file.getvalue())
    assert not has_more_frames(b"GIF89a")
