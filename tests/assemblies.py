"""Drawn products under a camera, sound or with a fault that anyone can see: a board, a blister pack and a bottle."""

import math
import random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from fewsight.results import Box

SIDE = 336
FAULTS = ("part colour", "piece colour", "missing", "swapped", "reversed", "scratch")
NO_PART = ("empty", "black", "grey", "white")
_EVERYWHERE = (0, 0, 1, 1)


class Photo(NamedTuple):
    image: Image.Image
    place: Box | None  # of the fault


def _board(pen, fault, variant, rng):
    body = [(30, 112, 60), (132, 36, 40), (40, 40, 46)][variant]
    pen.rounded_rectangle((56, 76, 280, 260), 8, (36, 72, 160) if fault == "part colour" else body)
    screws = [(x, y) for x in (76, 260) for y in (96, 240)]
    gone = rng.choice(screws)
    for x, y in screws:
        if fault != "missing" or (x, y) != gone:
            angle = rng.uniform(0, math.pi)
            dx, dy = 7 * math.cos(angle), 7 * math.sin(angle)
            pen.circle((x, y), 10, (204, 204, 200))
            pen.line((x - dx, y - dy, x + dx, y + dy), (70, 70, 70), 2)
    top = 116 + 30 * variant // 2
    pen.rectangle((96, top, 156, top + 52), (18, 18, 22))
    stripe = 144 if fault == "reversed" else 98
    pen.rectangle((stripe, top + 2, stripe + 10, top + 50), (214, 214, 210))
    wires = [(206, 40, 36), (236, 212, 48), (40, 84, 216)]
    which = rng.randrange(2)
    if fault == "piece colour":
        wires[which] = rng.choice([(150, 60, 180), (238, 238, 238), (120, 80, 40)])
    if fault == "swapped":
        wires[which], wires[which + 1] = wires[which + 1], wires[which]
    for at, colour in enumerate(wires):
        x = 190 + 22 * at
        pen.line((x, 120, x + rng.uniform(-3, 3), 168, x, 216), colour, 11, "curve")
    return {
        "piece colour": (184 + 22 * which, 120, 196 + 22 * which, 216),
        "missing": (gone[0] - 10, gone[1] - 10, gone[0] + 10, gone[1] + 10),
        "swapped": (184 + 22 * which, 120, 218 + 22 * which, 216),
        "reversed": (96, top, 156, top + 52),
        "scratch": (104, 214, 164, 244),
    }.get(fault, (56, 76, 280, 260))


def _blister(pen, fault, variant, rng):
    pen.rounded_rectangle(
        (50, 84, 286, 252), 14, (206, 170, 84) if fault == "part colour" else (182, 186, 192)
    )
    upper = [(200, 48, 48), (40, 140, 90), (230, 140, 30)][variant]
    row, column, places = rng.randrange(2), rng.randrange(5), []
    for y in range(2):
        for x in range(5):
            left, top = 68 + 43 * x + rng.uniform(-1.5, 1.5), 98 + 66 * y + rng.uniform(-1.5, 1.5)
            pen.rounded_rectangle((left - 4, top - 4, left + 28, top + 58), 15, (158, 162, 170))
            own = fault if x == column and (y == row or fault == "swapped") else None
            cap = (upper, (50, 70, 170))[y ^ (own == "swapped")]
            halves = [(130, 60, 160) if own == "piece colour" else cap, (240, 238, 230)]
            if own:
                places.append((left, top, left + 24, top + 54))
            if own != "missing":
                first, second = halves[::-1] if own == "reversed" else halves
                pen.rounded_rectangle((left, top, left + 24, top + 54), 12, second)
                pen.rounded_rectangle((left, top, left + 24, top + 27), 12, first, corners=(1, 1, 0, 0))
    if fault in (None, "part colour", "scratch"):
        return (104, 226, 164, 248) if fault == "scratch" else (50, 84, 286, 252)
    return (*places[0][:2], *places[-1][2:])


def _bottle(pen, fault, variant, rng):
    glass = [(128, 74, 26), (214, 216, 220), (28, 92, 120)][variant]
    glass = (46, 110, 52) if fault == "part colour" else glass
    pen.rounded_rectangle((112, 104, 224, 288), 22, glass)
    pen.rectangle((148, 62, 188, 110), glass)
    if fault != "missing":
        pen.rectangle((142, 48, 194, 78), (40, 80, 200) if fault == "piece colour" else (204, 44, 40))
    slip = rng.uniform(-2, 2)
    pen.rectangle((116, 136 + slip, 220, 232 + slip), (236, 230, 210))

    def mark(draw, left, top, right, bottom, colour):
        if fault == "reversed":
            left, top, right, bottom = 336 - right, 368 - bottom, 336 - left, 368 - top
        draw((left, top + slip, right, bottom + slip), colour)

    disc, square = (174, 130) if fault == "swapped" else (130, 174)
    mark(pen.ellipse, disc, 144, disc + 32, 176, (30, 30, 34))
    mark(pen.rectangle, square, 146, square + 30, 174, (226, 130, 30))
    for line in range(3):
        mark(pen.rectangle, 128, 190 + 13 * line, 208 - 16 * line, 194 + 13 * line, (70, 70, 76))
    return {
        "piece colour": (142, 48, 194, 78),
        "missing": (142, 48, 194, 78),
        "swapped": (130, 144, 206, 176),
        "reversed": (116, 136, 220, 232),
        "scratch": (132, 246, 204, 276),
    }.get(fault, (112, 48, 224, 288))


PRODUCTS = {"board": _board, "blister": _blister, "bottle": _bottle}


def photo(product, fault=None, seed=0, *, variant=0, turn=0.0, light=1.0, shift=6.0):
    """`fault` is one of `FAULTS` or `NO_PART`. The part lies up to `shift` pixels and 2° from where it should."""
    rng = random.Random(f"{product}/{fault}/{seed}")
    part = Image.new("RGBA", (SIDE, SIDE))
    left, top, right, bottom = PRODUCTS[product](pen := ImageDraw.Draw(part), fault, variant, rng)
    if fault == "scratch":
        ends = rng.sample([top + 4, bottom - 4], 2)
        shade = (60, 60, 64) if part.getpixel((left, top))[1] > 150 else (222, 222, 214)
        pen.line((left + rng.uniform(0, 10), ends[0], right - rng.uniform(0, 10), ends[1]), shade, 2)
    where = Image.new("L", part.size)
    ImageDraw.Draw(where).rectangle((left, top, right, bottom), 255)
    angle, offset = turn + rng.uniform(-2, 2), (rng.uniform(-shift, shift), rng.uniform(-shift, shift))
    part, where = (each.rotate(angle, Image.Resampling.BICUBIC, translate=offset) for each in (part, where))

    level = {"black": 4, "grey": 128, "white": 250}.get(fault, 66 if product != "bottle" else 150)
    frame = Image.new("RGB", part.size, (level,) * 3)
    if fault not in NO_PART:
        frame.paste(part, mask=part)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 2.5, (SIDE, SIDE, 3))
    pixels = np.asarray(frame) * light * rng.uniform(0.97, 1.03) + noise
    place = _EVERYWHERE if fault in NO_PART else tuple(edge / SIDE for edge in where.getbbox())
    return Photo(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), place if fault else None)
