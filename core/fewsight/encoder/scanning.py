"""How inspection looks at an image: in its own proportions, at one scale or two, and from several sides."""

from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.encoder.base import Encoder
from fewsight.encoder.features import Features, PatchTokens, Scan
from fewsight.images import Pixels, resized
from fewsight.results import PATCHES, Detail

# Whether to reverse both axes, and whether to swap them. Each undoes itself. Five examples of a defect
# show it at five angles, and with these at twenty.
_TURNS = ((True, False), (False, True), (True, True))


def scan(encoder: Encoder, image: Image.Image, kind: Scan) -> Tensor:  # [view, row, column, depth, channel]
    pixels = _framed(encoder, image, "high" if kind == "fine" else "standard")
    views = []
    for reverse, swap in _TURNS if kind == "turned" else [(False, False)]:
        turned = pixels[::-1, ::-1] if reverse else pixels
        tokens, _ = encoder.scan(np.ascontiguousarray(turned.swapaxes(0, 1) if swap else turned), whole=False)
        tokens = tokens.flip(0, 1) if reverse else tokens
        views.append(tokens.transpose(0, 1) if swap else tokens)
    return torch.stack(views)


def joined(scans: Mapping[Scan, Tensor], pixels: int, *, is_plain_jpeg: bool) -> PatchTokens:
    coarse = torch.cat([scans["upright"], scans["turned"]]) if "turned" in scans else scans["upright"]
    return PatchTokens(coarse, scans.get("fine"), pixels, is_plain_jpeg)


def look(encoder: Encoder, image: Image.Image, detail: Detail = "standard") -> tuple[Features, PatchTokens]:
    """All that a query needs. At `standard` detail that is one pass, as for any query."""
    tokens, features = encoder.scan(_framed(encoder, image, "standard"), whole=True)
    assert features is not None
    fine = scan(encoder, image, "fine") if detail == "high" else None
    return features, PatchTokens(tokens[None], fine, image.width * image.height)


def _framed(encoder: Encoder, image: Image.Image, detail: Detail) -> Pixels:
    return resized(image, encoder.frame(image.size, PATCHES[detail]))
