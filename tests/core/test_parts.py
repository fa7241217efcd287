"""`box` and `crop` are cut from the upright original, at its full resolution."""

import io

import numpy as np
import pytest
from PIL import Image

from fewsight import Classifier
from fewsight.images import Decoder
from tests.drawing import draw, encode
from tests.rounding import close
from tests.service.helpers import write_checkpoint

PART = (0.5, 0.25, 0.52, 0.29)  # 64 pixels a side


def on_a_large_canvas(image):
    canvas = Image.new("RGB", (3200, 1600), "grey")
    canvas.paste(image, (1600, 400))
    return canvas


@pytest.mark.parametrize("file_format", ["TIFF", "JPEG"])
def test_a_part_keeps_every_pixel_of_a_photo_that_is_stored_sideways(file_format):
    stripes = Image.fromarray(np.tile(np.array([0, 255], np.uint8), (64, 32))).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    sideways = on_a_large_canvas(stripes).transpose(Image.Transpose.ROTATE_90)
    sideways.save(
        file := io.BytesIO(), file_format, exif=exif, **({"quality": 100} if file_format == "JPEG" else {})
    )
    part = Image.open(io.BytesIO(Decoder().picture(file.getvalue(), part=PART))).convert("RGB")
    assert np.abs(np.asarray(part, int) - np.asarray(stripes)).max() < 8


def test_a_crop_and_a_box_answer_as_crops_made_by_hand(tmp_path):
    checkpoint = write_checkpoint(tmp_path / "tiny.safetensors")
    small = {shape: [draw(shape, seed, 64) for seed in range(2)] for shape in ("ring", "cross")}
    large = {
        shape: [encode(on_a_large_canvas(each), "BMP") for each in some] for shape, some in small.items()
    }
    by_hand, query = Classifier.from_images(small, checkpoint=checkpoint), draw("ring", 9, 64)
    expected, query = by_hand.classify(query), encode(on_a_large_canvas(query), "BMP")
    assert by_hand.classify(query, box=PART) == close(expected)
    cropping = Classifier.from_images(large, crop=PART, checkpoint=checkpoint)
    assert cropping.classify(query) == close(expected)
    x0, y0, x1, y1 = cropping.classify(query, regions=True).regions[0].box
    assert (PART[0] <= x0 < x1 <= PART[2], PART[1] <= y0 < y1 <= PART[3]) == (True, True)
