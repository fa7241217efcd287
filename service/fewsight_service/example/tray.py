"""The example of objects: trays of machine parts, with their boxes in a COCO file."""

import io
import json
import random
from collections.abc import Sequence
from functools import cache

from PIL import Image, ImageChops, ImageDraw, ImageFilter

from fewsight.datasets.formats.coco import Frame, coco_document
from fewsight.results import Annotation
from fewsight_service.example import parts

_WIDTH, _HEIGHT = 640, 480
_POSES = 16  # of each part, since drawing one takes longer than laying out a tray
_TRIES = 40  # to find a free place
_FLOORS = [(58, 92, 128), (64, 100, 132), (52, 86, 118)]
_COCO = "_annotations.coco.json"
_FRAMES = {"parts/train": 12, "parts/valid": 6, "queries": 3}

PATHS = (
    *(f"tray/{folder}/tray-{n}.jpg" for folder, count in _FRAMES.items() for n in range(1, count + 1)),
    *(f"tray/{folder}/{_COCO}" for folder in _FRAMES if folder != "queries"),
)


def draw(path: str) -> bytes:
    """The file at one of `PATHS`."""
    folder, name = path.rsplit("/", 1)
    return _coco(folder) if name == _COCO else _example(path)[0]


def tray(seed: str, sizes: Sequence[float]) -> tuple[bytes, list[Annotation]]:
    """A JPEG with a part of each size that finds room, and their boxes. Sizes are shares of the frame's width."""
    rng, objects = random.Random(seed), []
    image = Image.new("RGB", (_WIDTH, _HEIGHT), rng.choice(_FLOORS))
    pen, taken = ImageDraw.Draw(image, "RGBA"), Image.new("L", image.size)
    for x in range(rng.randrange(40), _WIDTH, 40):
        pen.line([(x, 0), (x, _HEIGHT)], (255, 255, 255, 14), 3)
    pen.rounded_rectangle((4, 4, _WIDTH - 5, _HEIGHT - 5), 24, outline=(0, 0, 0, 70), width=9)
    for size in sizes:
        part = _pose(label := rng.choice(parts.LABELS), rng.randrange(_POSES))
        scale = min(size * _WIDTH / max(part.size), _HEIGHT / part.height)
        part = part.resize((round(part.width * scale), round(part.height * scale)), reducing_gap=2)
        for _ in range(_TRIES):
            x, y = rng.randint(0, _WIDTH - part.width), rng.randint(0, _HEIGHT - part.height)
            if not taken.crop(area := (x, y, x + part.width, y + part.height)).getbbox():
                taken.paste(255, area)
                _lay(image, part, x, y)
                objects.append(
                    Annotation(label, (x / _WIDTH, y / _HEIGHT, area[2] / _WIDTH, area[3] / _HEIGHT))
                )
                break
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue(), objects


@cache
def _example(path: str) -> tuple[bytes, list[Annotation]]:
    rng = random.Random(path)
    return tray(path, [rng.uniform(0.13, 0.22) for _ in range(rng.randint(3, 6))])


@cache
def _pose(label: str, number: int) -> Image.Image:
    return parts.loose(label, random.Random(f"{label}/{number}"))


def _lay(image: Image.Image, part: Image.Image, x: int, y: int) -> None:
    outline = Image.new("L", image.size)
    outline.paste(part.getchannel("A"), (x, y))
    shadow = ImageChops.offset(outline, 2, 3).filter(ImageFilter.BoxBlur(2))
    image.paste((14, 22, 36), mask=shadow.point(lambda value: value * 0.5))
    image.paste(part, (x, y), part)


def _coco(folder: str) -> bytes:
    paths = [path for path in PATHS if path.startswith(f"{folder}/tray-")]
    frames = [Frame(path.rsplit("/", 1)[1], (_WIDTH, _HEIGHT), _example(path)[1]) for path in paths]
    return json.dumps(coco_document(frames, parts.LABELS), indent=1).encode()
