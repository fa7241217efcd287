"""Pictures for tests, drawn on the spot."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("circle", "triangle", "cross", "stripes", "square", "dots", "ring", "grid")


def draw(shape, seed=0, size=128):
    """One of SHAPES, with a position, size and tint that vary with the seed."""
    rng = random.Random(f"{shape}/{seed}")
    image = Image.new("RGB", (size, size), tuple(rng.randint(225, 255) for _ in range(3)))
    pen = ImageDraw.Draw(image)
    ink = tuple(rng.randint(0, 90) for _ in range(3))
    x, y = (size * rng.uniform(0.44, 0.56) for _ in range(2))
    r = size * rng.uniform(0.28, 0.38)
    box = (x - r, y - r, x + r, y + r)
    steps = [r * step / 2 for step in range(-2, 3)]
    width = max(1, size // 24)
    if shape == "circle":
        pen.ellipse(box, fill=ink)
    if shape == "ring":
        pen.ellipse(box, outline=ink, width=width)
    if shape == "square":
        pen.rectangle(box, fill=ink)
    if shape == "triangle":
        pen.regular_polygon((x, y, r), 3, fill=ink)
    if shape == "cross":
        pen.line(box, ink, 2 * width)
        pen.line((x - r, y + r, x + r, y - r), ink, 2 * width)
    for step in steps:
        if shape in ("stripes", "grid"):
            pen.line((x - r, y + step, x + r, y + step), ink, width)
        if shape == "grid":
            pen.line((x + step, y - r, x + step, y + r), ink, width)
        if shape == "dots":
            for other in steps:
                pen.circle((x + step, y + other), width, fill=ink)
    return image


def halfway(shape, other, seed=0):
    """A PNG of one shape showing through another, of which no classifier is sure."""
    return encode(Image.blend(draw(shape, seed), draw(other, seed), 0.3))


def grainy(strength, seed, size=224):
    """Grey with fine noise of that standard deviation, which a JPEG changes."""
    rng = np.random.default_rng([round(100 * strength), seed])
    samples = rng.uniform(100, 150) + rng.normal(0, strength, (size, size, 3))
    return Image.fromarray(samples.clip(0, 255).astype(np.uint8))


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png(shape, seed=0, size=128):
    return encode(draw(shape, seed, size))


def write_classes(root: Path, shapes=SHAPES[:3], count=5, size=128):
    """A folder of class folders: root/<shape>/<seed>.png."""
    for shape in shapes:
        (root / shape).mkdir(parents=True)
        for seed in range(count):
            (root / shape / f"{seed}.png").write_bytes(png(shape, seed, size))
    return root
