"""How inspection looks at an image: in its own proportions, at one scale or two, and from several sides."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.encoder.base import Encoder
from fewsight.encoder.features import Colours, Features, PatchTokens, Scan
from fewsight.images import Pixels, is_plain_jpeg, resized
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


def scan_to_keep(encoder: Encoder, image: Image.Image, picture: bytes, kind: Scan) -> dict[str, Tensor]:
    """Scan a stored `picture`, decoded as `image`. The upright scan also carries all that isn't tokens."""
    kept = {"tokens": scan(encoder, image, kind)}
    if kind == "upright":
        kept |= colours(image)._asdict()
        kept["picture"] = torch.tensor([image.width * image.height, is_plain_jpeg(picture)])
    return kept


def joined(scans: Mapping[Scan, Mapping[str, Tensor]]) -> PatchTokens:
    upright, tokens = scans["upright"], {kind: kept["tokens"] for kind, kept in scans.items()}
    coarse = torch.cat([tokens["upright"], tokens["turned"]]) if "turned" in scans else tokens["upright"]
    pixels, is_plain = upright["picture"].tolist()
    return PatchTokens(
        coarse, tokens.get("fine"), Colours(upright["cells"], upright["levels"]), pixels, bool(is_plain)
    )


def look(encoder: Encoder, image: Image.Image, detail: Detail = "standard") -> tuple[Features, PatchTokens]:
    """All that a query needs. At `standard` detail that is one pass, as for any query."""
    tokens, features = encoder.scan(_framed(encoder, image, "standard"), whole=True)
    assert features is not None
    fine = scan(encoder, image, "fine") if detail == "high" else None
    return features, PatchTokens(tokens[None], fine, colours(image), image.width * image.height)


def colours(image: Image.Image) -> Colours:
    """Average the image over square cells, four to the side of a standard patch."""
    rows = max(1, round(math.sqrt(PATCHES["standard"] * image.height / image.width)))
    size = 4 * max(1, round(PATCHES["standard"] / rows)), 4 * min(rows, PATCHES["standard"])
    cells = torch.tensor(np.asarray(image.resize(size, Image.Resampling.BOX))).permute(2, 0, 1)
    return Colours(cells.contiguous(), torch.tensor(image.info.get("levels", (math.nan,) * 2)).float())


def _framed(encoder: Encoder, image: Image.Image, detail: Detail) -> Pixels:
    return resized(image, encoder.frame(image.size, PATCHES[detail]))
