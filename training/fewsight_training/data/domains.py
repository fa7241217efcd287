"""Other domains made from the same pictures, so that heads trained on photos also meet what isn't one."""

import random
from collections.abc import Callable
from typing import Literal

import torch
from PIL import Image, ImageFilter, ImageOps

from fewsight.backbones import Activations

Look = Literal["photo", "texture", "sketch"]


def _texture(image: Image.Image, rng: random.Random) -> Image.Image:
    """A small, turned crop: colour and grain without an object, like a surface or a satellite tile."""
    side = max(8, round(min(image.size) * rng.uniform(0.15, 0.3)))
    left, top = (round((extent - side) * rng.uniform(0.35, 0.65)) for extent in image.size)
    return image.crop((left, top, left + side, top + side)).rotate(90 * rng.randrange(4))


def _sketch(image: Image.Image, rng: random.Random) -> Image.Image:
    """Dark edges on white: shape without colour."""
    grey = image.convert("L").resize((112, 112)).filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 1.2)))
    edges = ImageOps.crop(grey.filter(ImageFilter.FIND_EDGES), 1)
    return ImageOps.invert(ImageOps.autocontrast(edges, cutoff=(60, 3))).convert("RGB")


LOOKS: dict[Look, Callable[[Image.Image, random.Random], Image.Image]] = {
    "photo": lambda image, _: image,
    "texture": _texture,
    "sketch": _sketch,
}


def cluttered(subjects: Activations, backgrounds: Activations, share: float, token_width: int) -> Activations:
    """As if `share` of each picture were background: it fills the patches, and the class token sees past it."""
    count = int(share * subjects.patches.shape[1])
    patches = torch.cat([backgrounds.patches[:, :count], subjects.patches[:, count:]], dim=1)
    pooled = subjects.summaries.lerp(backgrounds.summaries, share)[:, token_width:]
    return Activations(patches, torch.cat([subjects.summaries[:, :token_width], pooled], dim=1))
