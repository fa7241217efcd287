import io
import logging
import random
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from fewsight.errors import ImageError
from fewsight.images import DETAILED, IMAGE_SUFFIXES, PLAIN, Decoder, ImageLimits, media_type
from fewsight.images import decoder as images
from tests.drawing import draw, encode

decoder = Decoder()
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF"]


def shown(data):
    return np.asarray(Decoder().decode(data), dtype=int)


def refusal(data, using=decoder):
    with pytest.raises(ImageError) as caught:
        using.decode(data)
    return caught.value


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(0).randbytes(width * height * 3))


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_shows_the_same_picture(file_format):
    picture = draw("triangle")
    assert np.abs(shown(encode(picture, file_format)) - np.asarray(picture)).mean() < 3


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    {
        1: lambda a: a,
        2: np.fliplr,
        3: lambda a: np.rot90(a, 2),
        4: np.flipud,
        5: lambda a: a.swapaxes(0, 1),
        6: np.rot90,
        7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
        8: lambda a: np.rot90(a, -1),
    }.items(),
)
def test_each_orientation_comes_out_upright(file_format, orientation, stored):
    upright = np.asarray(draw("triangle").crop((0, 0, 80, 112)))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(Image.fromarray(stored(upright)), file_format, exif=exif)
    assert np.abs(shown(data) - upright).mean() < 3


def test_transparency_is_laid_on_white():
    assert shown(encode(Image.new("RGBA", (2, 2), (0, 0, 0, 0))))[0, 0].tolist() == [255, 255, 255]
    assert shown(encode(Image.new("LA", (2, 2), (0, 51))))[0, 0].tolist() == [204, 204, 204]
    assert shown(encode(Image.new("P", (2, 2)), "GIF", transparency=0))[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize(
    ("dtype", "file_format"), [(np.uint16, "PNG"), (np.int32, "TIFF"), (np.float32, "TIFF")]
)
def test_deep_grey_is_stretched_over_its_own_range(dtype, file_format):
    data = encode(Image.fromarray(np.array([[300, 400, 800]], dtype)), file_format)
    assert shown(data)[0, :, 0].tolist() == [0, 51, 255]


def test_deep_grey_without_a_range_or_with_gaps_is_still_shown():
    assert shown(encode(Image.fromarray(np.full((1, 1), 32896, np.uint16))))[0, 0, 0] == 128
    gaps = Image.fromarray(np.array([[1, np.nan, 3]], np.float32))
    assert shown(encode(gaps, "TIFF"))[0, :, 0].tolist() == [0, 255, 255]


def test_cmyk_becomes_rgb():
    assert shown(encode(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF"))[0, 0].tolist() == [0, 255, 255]


def test_an_animation_shows_its_first_frame():
    first, second = Image.new("RGB", (8, 8), "red"), Image.new("RGB", (8, 8), "blue")
    assert shown(encode(first, "GIF", save_all=True, append_images=[second]))[0, 0].tolist() == [255, 0, 0]


def test_bad_metadata_does_not_reject_good_pixels():
    picture = draw("ring")
    wrong_kind = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    clean = shown(encode(picture, "JPEG"))
    for metadata in (
        {"exif": b"Exif\0\0II*\0\xff\xff\xff\x7f"},
        {"icc_profile": b"junk"},
        {"icc_profile": wrong_kind},
    ):
        assert (shown(encode(picture, "JPEG", **metadata)) == clean).all()


@pytest.mark.parametrize("size", [(1, 1), (1, 9000), (60000, 2)])
def test_odd_shapes_fill_the_square(size):
    pixels = decoder.pixels(encode(Image.new("RGB", size, (9, 99, 199))), 32)
    assert pixels.shape == (32, 32, 3)
    assert (pixels == (9, 99, 199)).all()


def test_what_is_not_an_image_is_refused_by_name():
    assert refusal(b"").code == "empty_file"
    assert refusal(b"<svg/>").code == "unsupported_format"
    assert refusal(encode(draw("ring"), "TGA")).code == "unsupported_format"
    assert refusal(encode(noise(64, 64), "JPEG")[:1500]).code == "corrupt_image"


def test_heic_without_the_extra_names_the_extra(monkeypatch):
    data = encode(draw("ring"), "HEIF")
    monkeypatch.setattr(images, "_FORMATS", ["JPEG"])
    assert "`heic` extra" in refusal(data).message


def test_a_declared_size_is_refused_before_decoding():
    data = bytearray(encode(Image.new("L", (1, 1))))
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert refusal(bytes(data)).message == "The image has 2,500,000,000 pixels; the limit is 256,000,000."


def test_a_jpeg_is_limited_by_what_is_decoded_and_not_by_its_size():
    strict = Decoder(ImageLimits(max_decoded_pixels=1_000_000), memory=1000)
    large = Image.new("RGB", (3200, 3200))
    assert strict.decode(encode(large, "JPEG")).size == (447, 447)
    assert refusal(encode(large), strict).code == "image_too_large"


@given(st.sampled_from(FORMATS[:8]), st.integers(0, 2**32))
def test_a_damaged_file_is_read_or_refused(file_format, seed):
    rng, data = random.Random(seed), bytearray(encode(draw("dots", size=32), file_format))
    for _ in range(4):
        data[rng.randrange(min(len(data), 200))] = rng.randrange(256)
    try:
        outcome = decoder.pixels(bytes(data), 16).shape
    except ImageError as error:
        outcome = error.code
    assert outcome in ((16, 16, 3), "corrupt_image", "unsupported_format", "image_too_large")


def deep_tiff(compression):
    tifffile.imwrite(
        file := io.BytesIO(), np.asarray(draw("dots", size=32)).astype("u2") * 257, compression=compression
    )
    return file.getvalue()


def test_an_image_that_misleads_the_estimate_of_its_size_still_has_its_pictures_pixels():
    samples = np.array(noise(440, 440))
    samples[(np.arange(440) + 32) % 64 < 8] = (200, 0, 0)  # just the rows that the estimate reads
    picture = decoder.picture(data := encode(Image.fromarray(samples), "BMP"), DETAILED)
    assert decoder.as_stored(data, DETAILED) == decoder.as_stored(picture, DETAILED)
    assert decoder.picture(picture, DETAILED) == picture


def test_no_decoder_prints_about_a_damaged_file(capfd, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])  # as in a program that sets up no log
    image, rng = draw("dots", size=32), random.Random(0)
    files = [
        *(encode(image, name) for name in FORMATS),
        *(
            encode(image, "TIFF", compression=name)
            for name in ("tiff_lzw", "tiff_adobe_deflate", "jpeg", "zstd")
        ),
        encode(image.convert("1"), "TIFF", compression="group4"),
        *map(deep_tiff, ("lzw", "zlib", "jpeg2000", "png", "jpegxl", "lerc", "jpegxr")),
        imagecodecs.png_encode(np.asarray(image).astype("u2") * 257),
    ]
    refused = 0
    for data in map(bytearray, files * 12):
        for _ in range(2):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            Decoder().decode(bytes(data))
        except ImageError:
            refused += 1
    assert refused > 50
    assert capfd.readouterr() == ("", "")
    assert "JPEG XR" in refusal(deep_tiff("jpegxr")).message


@pytest.mark.parametrize("size", [PLAIN, DETAILED], ids=["plain", "detailed"])
@pytest.mark.parametrize(
    ("side", "grain", "mode", "file_format"),
    [
        (100, 0.5, "RGB", "BMP"),
        (224, 0.1, "RGB", "JPEG"),
        (224, 0.1, "RGB", "PNG"),
        (440, 0.5, "L", "TIFF"),
        # As a PNG these are under the detailed limit, near it, and far over it.
        (440, 0, "RGB", "BMP"),
        (300, 0.3, "RGB", "BMP"),
        (440, 0.1, "RGB", "BMP"),
        (1000, 0.3, "RGB", "JPEG"),
    ],
)
def test_the_model_sees_the_same_pixels_of_a_file_and_of_its_picture(size, side, grain, mode, file_format):
    data = encode(Image.blend(draw("ring", size=side), noise(side, side), grain).convert(mode), file_format)
    picture = decoder.picture(data, size)
    with Image.open(io.BytesIO(picture)) as stored:
        for seen in (decoder.as_stored(data, size), decoder.as_stored(picture, size)):
            assert np.array_equal(seen, stored.convert("RGB"))


@pytest.mark.parametrize(
    "size", [(1, 1), (128, 128), (1, 2048), (8, 2048), (129, 129), (1000, 700), (9000, 30)]
)
def test_a_picture_is_small_and_is_its_own_picture(size):
    picture = decoder.picture(encode(noise(*size), "BMP"))
    assert len(picture) <= DETAILED.bytes
    assert decoder.picture(picture) == picture
    with Image.open(io.BytesIO(picture)) as image:
        assert image.width * image.height <= DETAILED.pixels
        assert media_type(picture) == image.get_format_mimetype()


def test_a_picture_keeps_no_metadata():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    image = draw("ring", size=200)
    files = [
        encode(image, "JPEG", exif=exif),
        encode(image, "JPEG", comment="secret"),
        encode(image, exif=exif),
    ]
    for data in [*files, encode(image, "JPEG") + b"secret"]:
        assert b"secret" in data
        assert b"secret" not in decoder.picture(data)


def test_every_public_sample_is_read_and_none_is_blank(shared_data):
    paths = [path for path in (shared_data / "formats").glob("*/*") if path.suffix in IMAGE_SUFFIXES]
    assert len(paths) > 80
    for path in paths:
        pixels = shown(decoder.picture(path.read_bytes()))
        assert pixels.size == 3 or np.ptp(pixels) > 100, path.name


@pytest.mark.parametrize(
    ("first", "others"),
    [
        ("exif-orientation/Portrait_1.jpg", "exif-orientation/*.jpg"),
        ("avif/kimono.jpg", "avif/kimono*.avif"),
        ("pillow/hopper.png", "pillow/hopper.*"),
        ("pillow/tiff_16bit_RGB_target.png", "pillow/tiff_16bit_RGB.tiff"),
        ("pngsuite/tp1n3p08.png", "pngsuite/tb??[23]*.png"),
        ("pngsuite/tbbn0g04.png", "pngsuite/tbwn0g16.png"),
    ],
)
def test_public_samples_of_one_picture_look_alike(shared_data, first, others):
    formats = shared_data / "formats"
    expected = decoder.pixels((formats / first).read_bytes(), 32).astype(int)
    differences = {
        p.name: np.abs(decoder.pixels(p.read_bytes(), 32) - expected).mean() for p in formats.glob(others)
    }
    assert max(differences.values()) < 8, differences


def test_pillows_own_guard_stays_on_for_the_host_and_does_not_limit_a_jpeg(monkeypatch):
    code = "from PIL import Image; guard = Image.MAX_IMAGE_PIXELS; import fewsight.images; "
    subprocess.run([sys.executable, "-c", f"{code}assert Image.MAX_IMAGE_PIXELS == guard"], check=True)
    jpeg, tiff = (
        encode(Image.new("RGB", (64, 64)), name, compression="tiff_lzw") for name in ("JPEG", "TIFF")
    )
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert Decoder().decode(jpeg).size == (64, 64)
    assert refusal(tiff).code == "image_too_large"
