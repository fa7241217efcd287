"""The example: machine parts on an inspection mat, drawn as reliefs and then lit like metal.

One support image is misfiled on purpose, and one query belongs to no class.
"""

import io
import math
import random
from collections.abc import Callable
from functools import cache
from itertools import cycle

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

_SEED = 3  # one that draws each query at an angle that its class also shows
_SIZE = 256
_CANVAS = 2 * _SIZE  # drawn at twice the size, for smooth edges
_METALS = [(222, 228, 236), (240, 198, 110), (200, 212, 226), (236, 168, 128), (214, 216, 214)]
_MATS = [(226, 233, 240), (232, 236, 232), (236, 233, 227), (222, 230, 236)]

Point = tuple[float, float]


class _Relief:
    """A height map, 0 for the mat and up to 255, drawn on in coordinates from -1 to 1."""

    def __init__(self, rng: random.Random) -> None:
        self.image = Image.new("L", (_CANVAS, _CANVAS))
        self._pen = ImageDraw.Draw(self.image)
        self._scale = _CANVAS * rng.uniform(0.35, 0.42)
        self._turn = complex(math.cos(angle := rng.uniform(0, math.tau)), math.sin(angle))
        self._centre = complex(*(_CANVAS * rng.uniform(0.47, 0.53) for _ in range(2)))

    def polygon(self, points: list[Point], height: int) -> None:
        self._pen.polygon([self._place(point) for point in points], fill=height)

    def disc(self, radius: float, height: int, centre: Point = (0, 0)) -> None:
        self._pen.circle(self._place(centre), radius * self._scale, fill=height)

    def bar(self, left: float, right: float, radius: float, height: int) -> None:
        self.polygon([(left, -radius), (right, -radius), (right, radius), (left, radius)], height)

    def wire(self, start: Point, end: Point, radius: float, height: int) -> None:
        self._pen.line([self._place(start), self._place(end)], height, round(2 * radius * self._scale))
        self.disc(radius, height, start)
        self.disc(radius, height, end)

    def _place(self, point: Point) -> Point:
        placed = self._centre + complex(*point) * self._turn * self._scale
        return placed.real, placed.imag


def _polar(radius: float, turns: float) -> Point:
    return radius * math.cos(turns * math.tau), radius * math.sin(turns * math.tau)


def _gear(relief: _Relief, rng: random.Random) -> None:
    teeth, holes = rng.randint(11, 18), rng.randint(4, 6)
    profile = [(0.8, 0.0), (0.98, 0.17), (0.98, 0.43), (0.8, 0.6)]
    relief.polygon(
        [_polar(r, (tooth + along) / teeth) for tooth in range(teeth) for r, along in profile], 230
    )
    relief.disc(0.66, 130)
    relief.disc(0.27, 255)
    relief.disc(0.14, 0)
    for hole in range(holes):
        relief.disc(0.11, 0, _polar(0.46, hole / holes))


def _nut(relief: _Relief, rng: random.Random) -> None:
    bore = rng.uniform(0.4, 0.47)
    relief.polygon([_polar(0.9, corner / 6) for corner in range(6)], 190)
    relief.disc(0.73, 255)
    for step, height in enumerate((150, 200, 100, 0)):
        relief.disc(bore + 0.07 - 0.04 * step, height)


def _bolt(relief: _Relief, rng: random.Random) -> None:
    radius, thread = rng.uniform(0.16, 0.21), rng.uniform(-0.4, -0.1)
    for step in range(12):  # a cylinder, as ever narrower and higher bars
        relief.bar(-0.7, 0.98, radius * 0.9 * math.cos(step / 8), int(70 + 120 * math.sin(step / 8)))
    for x in np.arange(thread, 0.94, 0.1):
        relief.wire((x, -radius), (x + 0.05, radius), 0.024, 235)
    relief.bar(-0.7, -0.63, radius * 2.2, 170)
    relief.bar(-0.98, -0.7, radius * 1.9, 160)
    relief.bar(-0.98, -0.7, radius * 0.95, 255)


def _spring(relief: _Relief, rng: random.Random) -> None:
    coils, radius = rng.randint(6, 8), rng.uniform(0.3, 0.38)
    pitch = 1.75 / coils
    for x in np.arange(coils) * pitch - 0.88:
        relief.wire((x + pitch / 2, radius), (x + pitch, -radius), 0.04, 110)
    for x in np.arange(coils + 1) * pitch - 0.88:
        relief.wire((x, -radius), (min(x + pitch / 2, 0.88), radius), 0.045, 255)


def _key(relief: _Relief, rng: random.Random) -> None:
    cuts = [(-0.1 + 0.11 * cut, 0.19 - cut % 2 * rng.uniform(0.08, 0.16)) for cut in range(9)]
    relief.polygon([(-0.3, -0.13), (0.88, -0.13), (1.0, 0.0), *reversed(cuts), (-0.3, 0.19)], 190)
    relief.bar(-0.1, 0.9, 0.02, 90)
    relief.disc(0.42, 240, (-0.58, 0))
    relief.disc(0.1, 0, (-0.78, 0))


_CLASSES = {"bolt": _bolt, "gear": _gear, "nut": _nut, "spring": _spring}
LABELS = tuple(_CLASSES)
_PARTS: dict[str, Callable[[_Relief, random.Random], None]] = {
    **{f"support/{label}/{label}-{n}.png": part for label, part in _CLASSES.items() for n in range(1, 6)},
    "support/nut/misfiled.png": _spring,
    **{f"queries/{label}.png": part for label, part in _CLASSES.items()},
    "queries/stranger.png": _key,
}
PATHS = tuple(sorted(_PARTS))


@cache
def draw(path: str) -> bytes:
    """The PNG at one of `PATHS`."""
    return _picture(path, _PARTS[path])


def photos(count: int) -> dict[str, bytes]:
    """A pile to label, by path. Only its name tells what each one shows."""
    parts = zip(range(1, count + 1), cycle(_CLASSES.items()))
    paths = {f"photos/{label}-{number}.png": part for number, (label, part) in parts}
    return {path: _picture(path, part) for path, part in paths.items()}


def loose(label: str, rng: random.Random) -> Image.Image:
    """One part of a class, on a transparent ground that it just fills."""
    relief = _Relief(rng)
    _CLASSES[label](relief, rng)
    part = _light(relief.image, rng)
    part.putalpha(relief.image.point(lambda height: 255 if height else 0))
    return part.crop(part.getbbox())


def _picture(seed: str, part: Callable[[_Relief, random.Random], None]) -> bytes:
    rng = random.Random(f"{_SEED}/{seed}")
    relief = _Relief(rng)
    part(relief, rng)
    outline = relief.image.point(lambda height: 255 if height else 0)

    image = Image.new("RGB", outline.size, rng.choice(_MATS))
    shadow = ImageChops.offset(outline, 8, 11).filter(ImageFilter.GaussianBlur(9))
    image.paste((40, 48, 62), mask=shadow.point(lambda value: value * 0.45))
    image.paste(_light(relief.image, rng), mask=outline)

    buffer = io.BytesIO()
    image.reduce(_CANVAS // _SIZE).save(buffer, "PNG")
    return buffer.getvalue()


def _light(relief: Image.Image, rng: random.Random) -> Image.Image:
    """Metal under a lamp at the upper left."""
    height = np.asarray(relief.filter(ImageFilter.GaussianBlur(2.5)), dtype=np.float32) / 255
    down, across = np.gradient(height)
    y, x = np.mgrid[0 : 1 : _CANVAS * 1j, 0 : 1 : _CANVAS * 1j]
    facing = np.tanh(9 * (across + down))
    sheen = np.sin(9 * (x + 0.6 * y) + rng.uniform(0, math.tau))
    brightness = 0.5 + 0.33 * height + 0.36 * facing + 0.09 * sheen - 2.2 * np.hypot(across, down)
    colour = brightness[..., None] * rng.choice(_METALS) + 110 * np.maximum(facing, 0)[..., None] ** 3
    return Image.fromarray(colour.clip(0, 255).astype(np.uint8))
