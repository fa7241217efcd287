"""Files as cameras, scanners and scientific software save them."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from fewsight import Classifier
from fewsight.datasets.sources import as_entry
from fewsight.images import PLAIN, Decoder, ImageLimits
from fewsight.images.levels import CHUNK
from tests.core.test_images import noise, refusal, shown
from tests.drawing import draw, encode

COLOUR = np.asarray(draw("triangle").crop((0, 0, 96, 128)), dtype=int)
GREY = np.add.outer(np.arange(128), np.arange(129))[..., None]  # from 0 to 255


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples.squeeze(), **options)
    return file.getvalue()


def npy(samples):
    np.save(file := io.BytesIO(), samples)
    return file.getvalue()


def assert_shows(data, expected, where=...):
    assert np.abs(shown(data) - expected)[where].max() <= 1


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "predictor": True}, {"tile": (32, 32)}])
def test_deep_grey_of_any_type_order_and_packing(dtype, order, options):
    samples = (4 * GREY + (300 if dtype[0] == "u" else -300)).astype(dtype)
    assert_shows(tiff(samples, byteorder=order, **options), GREY)


def test_white_is_zero():
    assert_shows(tiff((257 * (255 - GREY)).astype("u2"), photometric="miniswhite"), GREY)


@pytest.mark.parametrize(
    ("dtype", "gap", "declared"),
    [
        ("f4", -9999, False),
        ("f4", -3.4e38, False),
        ("f4", 9.97e36, False),
        ("i2", -32768, False),
        ("u2", 65535, True),
    ],
)
def test_no_data_does_not_set_the_range(dtype, gap, declared):
    samples = (GREY + 100).astype(dtype)
    samples[20:110] = gap
    tags = [(42113, "s", 0, str(gap))] * declared
    assert_shows(tiff(samples, extratags=tags), GREY, np.r_[:20, 110:128])


@pytest.mark.parametrize("save", [tiff, imagecodecs.png_encode])
@pytest.mark.parametrize("faulty", [np.s_[5, 5], np.s_[5:7, 5:7], np.s_[9::23, 9::23], np.s_[30:90, 5]])
@pytest.mark.parametrize("value", [0, 65535])
def test_hot_and_dead_pixels_do_not_set_the_range(save, faulty, value):
    samples = (GREY + 2000).astype("u2")
    samples[faulty] = value
    assert_shows(save(samples), GREY, samples[..., 0] != value)


def test_a_small_bright_object_on_a_dark_field_is_no_outlier():
    samples = np.random.default_rng(0).integers(100, 110, (256, 256), "u2")
    samples[100:108, 100:108], samples[100:108, 108:116] = 30_000, 15_000
    assert shown(tiff(samples))[104, [0, 104, 112], 0].tolist() == [0, 255, 127]


def ppm(samples, white=65535):
    return b"P6 %d %d %d\n" % (*samples.shape[1::-1], white) + samples.astype(">u2").tobytes()


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(
    "save",
    [
        lambda samples: tiff(samples, photometric="rgb"),
        lambda samples: tiff(np.moveaxis(samples, 2, 0), photometric="rgb", planarconfig="separate"),
        lambda samples: imagecodecs.jpeg2k_encode(samples, level=0),
        imagecodecs.png_encode,
        ppm,
        npy,
    ],
)
def test_colour_is_scaled_by_the_bits_that_it_uses(bits, save):
    samples = np.round(COLOUR / 255 * (2**bits - 1)).astype("u2")
    samples[0, 0, 0] = 65535
    assert_shows(save(samples), COLOUR, np.s_[1:])


def test_a_dark_picture_with_a_declared_white_stays_dark():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert_shows(tiff((COLOUR // 8 * 257).astype("u2"), photometric="rgb", iccprofile=profile), COLOUR // 8)
    assert_shows(ppm(COLOUR // 8 * 16, 4080), COLOUR // 8)


def test_float_colour_alpha_and_orientation():
    assert_shows(tiff((COLOUR / 255).astype("f4"), photometric="rgb"), COLOUR)
    turned = np.rot90(COLOUR * 257).astype("u2")
    assert_shows(tiff(turned, photometric="rgb", extratags=[(274, "H", 1, 6)]), COLOUR)
    for kind in ("unassalpha", "assocalpha"):
        veil = np.full((4, 4, 4), (0, 0, 0, 13107), "u2")
        assert_shows(tiff(veil, photometric="rgb", extrasamples=[kind]), 204)


def with_a_thumbnail(samples, first=(), **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.zeros((8, 8, 3), "u1"), subfiletype=1, subifds=1, extratags=first)
        writer.write(samples, subfiletype=0, **options)
    return file.getvalue()


def test_a_thumbnail_is_never_taken_for_the_picture():
    assert_shows(with_a_thumbnail(COLOUR.astype("u1")), COLOUR)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (with_a_thumbnail(GREY[..., 0].astype("u2"), [(50706, "B", 4, (1, 4, 0, 0))]), "camera raw"),
        (with_a_thumbnail(GREY[..., 0].astype("u2"), photometric="cfa"), "camera raw"),
        (b"II*\0\x10\0\0\0CR\x02\0" + bytes(200), "camera raw"),
        (b"\0\0\0\x18ftypcrx " + bytes(200), "camera raw"),
        (bytes(128) + b"DICM" + bytes(200), "DICOM"),
        (imagecodecs.jpegxl_encode(COLOUR.astype("u1")), "JPEG XL"),
        (tiff(np.zeros((9, 9, 13), "u2"), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (tiff(np.zeros((9, 9, 5), "u1"), photometric="minisblack", planarconfig="contig"), "5 bands"),
        (npy(np.zeros((3, 20, 20))), "transpose"),
        (npy(np.array([[None]])), "not a picture"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(data, named):
    error = refusal(data)
    assert (error.code, named in error.message) == ("unsupported_format", True)


def test_deep_files_obey_the_limits_and_are_not_read_in_part():
    strict = Decoder(ImageLimits(max_decoded_pixels=1000))
    for data in (
        tiff(GREY.astype("f4")),
        npy(GREY),
        imagecodecs.png_encode(COLOUR.astype("u2")),
        ppm(COLOUR),
    ):
        assert refusal(data, strict).code == "image_too_large"
        assert refusal(data[: len(data) // 2]).code == "corrupt_image"


def test_a_png_with_megabytes_of_metadata():
    picture, text = draw("ring"), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "secret" * 500_000, zip=True)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(3 << 20)
    for data in (encode(picture, pnginfo=text), encode(picture, icc_profile=profile)):
        assert_shows(data, np.asarray(picture))
        assert len(Decoder().picture(data)) < len(data) - len(zlib.compress(bytes(2 << 20)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_more(options):
    data = encode(noise(48, 48), "JPEG", **options)
    for whole in (data[:-1], data[:-2], data[:-2] + bytes(500)):
        assert (shown(whole) == shown(data)).all()
    # A progressive file that is cut between two scans is a whole picture, if a coarser one.
    start = data.rindex(b"\xff\xda") + 20
    for cut in range(start, len(data) - 8, 3):
        assert refusal(data[:cut]).code == "corrupt_image"
    assert refusal(data[:start] + bytes(len(data) - start)).code == "corrupt_image"


def thermal(level, span=1000, seed=0):
    """A warm blob on a slope, with grain."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:120, :160] - rng.uniform(40, 80, (2, 1, 1))
    scene = np.exp(-(rows**2 + columns**2) / rng.uniform(600, 1200)) + columns / 800
    return level + span * ((scene - scene.min()) / np.ptp(scene) + rng.normal(0, 0.01, scene.shape))


@pytest.mark.parametrize(
    "save",
    [
        tiff,
        npy,
        imagecodecs.png_encode,
        lambda samples: imagecodecs.png_encode(np.dstack([samples, np.full_like(samples, 65535)])),
        lambda samples: imagecodecs.jpeg2k_encode(samples, level=0),
        lambda samples: b"P5 %d %d 65535\n" % samples.shape[::-1] + samples.astype(">u2").tobytes(),
        lambda samples: tiff(samples.astype("f4"), extratags=[(274, "H", 1, 6)]),
        lambda samples: tiff(65535 - samples, photometric="miniswhite"),
        lambda samples: as_entry(samples).read(),
        lambda samples: as_entry(Image.fromarray(samples)).read(),
    ],
)
def test_a_stretched_image_and_its_picture_say_what_black_and_white_stand_for(save):
    samples, decoder = thermal(5000).astype("u2").repeat(4, 0).repeat(4, 1), Decoder()
    picture = decoder.picture(data := save(samples))
    assert decoder.picture(picture) == picture
    for file in (data, picture):
        smaller = decoder.shrunk(file, PLAIN, 300**2)
        for image in (decoder.decode(file), decoder.as_stored(file), smaller):
            assert image.info["levels"] == (samples.min(), samples.max())


@pytest.mark.parametrize(
    "text", [{}, {"levels": "0 1", "extremes": "0 1"}, {CHUNK: "0 inf 0 1"}, {CHUNK: "?"}]
)
def test_no_other_image_has_levels(text):
    info = PngImagePlugin.PngInfo()
    for item in text.items():
        info.add_text(*item)
    for data in (encode(draw("ring").convert("L"), pnginfo=info), ppm(COLOUR * 257)):
        assert Decoder().decode(data).info == Decoder().decode(Decoder().picture(data)).info == {}


@pytest.mark.parametrize(
    ("side", "value", "dtype"),
    [
        (4, 65535, "u2"),
        (40, 65535, "u2"),
        (40, 16383, "u2"),
        (40, 0, "u2"),
        (10, 40_000, "u2"),
        (6, 1e6, "f4"),
    ],
)
def test_a_glint_a_hot_spot_or_a_dead_patch_stands_out_and_leaves_the_rest_its_tones(side, value, dtype):
    samples = thermal(9000, 300).astype(dtype)
    samples[:side, :side] = value
    seen = shown(tiff(samples))[..., 0]
    rest = seen[samples != value]
    assert np.ptp(rest) > 120
    assert np.abs(rest - seen[0, 0]).min() > 100


def test_a_glint_does_not_flatten_grain_or_float_colour():
    grain = np.random.default_rng(0).integers(100, 200, (64, 64), "u2")
    colour = (COLOUR / 255).astype("f4")
    grain[:5, :5], colour[:5, :5] = 65535, 1000
    assert np.ptp(shown(tiff(grain))[5:]) > 120
    assert shown(tiff(colour, photometric="rgb"))[5:].mean() > 0.45 * COLOUR[5:].mean()


def frames(level, span, seeds):
    return [tiff(thermal(level, span, seed).astype("u2")) for seed in seeds]


@pytest.mark.parametrize(
    ("other", "shots"), [((50_000, 1000), 1), ((5000, 8000), 3)], ids=["by level", "by range"]
)
def test_deep_frames_that_stretch_to_one_picture_are_told_apart(other, shots):
    support = {"first": frames(5000, 1000, range(shots)), "other": frames(*other, range(5, 5 + shots))}
    answers = Classifier.from_images(support).classify_many(
        frames(5000, 1000, [5, 11]) + frames(*other, [0, 12])
    )
    assert [each.label for each in answers] == ["first", "first", "other", "other"]


@pytest.mark.parametrize("old", [("blob", "ring"), ("blob",)], ids=["all", "one class"])
def test_levels_have_no_say_while_some_of_the_support_lacks_them(old):
    def as_before(data):
        return encode(Image.fromarray(shown(data).astype("u1")))

    rings = [tiff(np.asarray(draw("ring", seed).convert("L")).astype("u2") + 5000) for seed in range(3)]
    support = {"blob": frames(5000, 1000, range(3)), "ring": rings}
    classifier = Classifier.from_images(
        support | {label: list(map(as_before, support[label])) for label in old}
    )
    deep, plain = classifier.classify_many([*(query := frames(5000, 1000, [9])), as_before(query[0])])
    assert (deep.label, deep.familiarity) == ("blob", pytest.approx(plain.familiarity, abs=1e-4))
