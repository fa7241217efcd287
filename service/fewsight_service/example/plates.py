"""The inspection example: brushed plates with two holes, some of them with a small defect.

The support shows scratches and pits. One query has a stain, a kind that it never shows.
"""

import io
import math
import random
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fewsight.results import Box

_WIDTH, _HEIGHT = 560, 360

Defect = Callable[[Image.Image, float, float, random.Random], None]


def _scratch(image: Image.Image, x: float, y: float, rng: random.Random) -> None:
    angle, pen = rng.uniform(0.5, math.pi - 0.5), ImageDraw.Draw(image)
    dx, dy = (rng.uniform(20, 28) * along(angle) for along in (math.cos, math.sin))
    pen.line((x - dx, y - dy, x + rng.uniform(-2, 2), y, x + dx, y + dy), (236, 238, 242), 3)


def _pit(image: Image.Image, x: float, y: float, rng: random.Random) -> None:
    radius, pen = rng.uniform(5, 7.5), ImageDraw.Draw(image)
    pen.circle((x + 1.5, y + 1.5), radius, (205, 208, 214))
    pen.circle((x, y), radius, (48, 50, 56))


def _stain(image: Image.Image, x: float, y: float, rng: random.Random) -> None:
    mask = Image.new("L", image.size)
    for _ in range(14):
        ImageDraw.Draw(mask).circle(
            (x + rng.uniform(-18, 18), y + rng.uniform(-18, 18)), rng.uniform(4, 10), 215
        )
    image.paste((150, 78, 24), mask=mask.filter(ImageFilter.GaussianBlur(2)))


_DEFECTS: dict[str, Defect] = {"scratch": _scratch, "pit": _pit, "stain": _stain}
_PLATES = {
    **{f"inspection/support/good/good-{n}.png": "good" for n in range(1, 9)},
    **{f"inspection/support/{kind}/{kind}-{n}.png": kind for kind in ("scratch", "pit") for n in range(1, 5)},
    **{f"inspection/queries/{kind}.png": kind for kind in ("good", *_DEFECTS)},
}
PATHS = tuple(sorted(_PLATES))


def plate(kind: str, seed: object) -> tuple[Image.Image, Box]:
    """A plate that is `good`, or has a `scratch`, a `pit` or a `stain`; and the box that holds such a defect."""
    rng = random.Random(f"{kind}/{seed}")
    noise = np.random.default_rng(rng.getrandbits(32))

    def streaks(columns: int, rows: int) -> np.ndarray:
        field = Image.fromarray(noise.standard_normal((rows, columns), np.float32))
        return np.asarray(field.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))

    grey = rng.uniform(140, 165) + 9 * streaks(3, 2) + 5 * streaks(6, 120) + 3 * streaks(40, _HEIGHT)
    image = Image.fromarray((grey[..., None] * (0.98, 1, 1.04)).clip(0, 255).astype(np.uint8))
    pen, shift = ImageDraw.Draw(image), (rng.uniform(-6, 6), rng.uniform(-6, 6))
    for x in (0.12, 0.88):
        centre = x * _WIDTH + shift[0], _HEIGHT / 2 + shift[1]
        pen.circle(centre, 34, (198, 202, 208))
        pen.circle(centre, 27, (28, 30, 34))
    x, y = rng.uniform(0.28, 0.72) * _WIDTH, rng.uniform(0.15, 0.85) * _HEIGHT
    if kind != "good":
        _DEFECTS[kind](image, x, y, rng)
    box = (x - 30) / _WIDTH, (y - 30) / _HEIGHT, (x + 30) / _WIDTH, (y + 30) / _HEIGHT
    return image.filter(ImageFilter.GaussianBlur(0.7)), box


@cache
def draw(path: str) -> bytes:
    """The PNG at one of `PATHS`."""
    plate(_PLATES[path], path)[0].save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
