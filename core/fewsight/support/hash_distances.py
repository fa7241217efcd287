"""How far apart two DCT hashes are, whatever flip, quarter turn or light crop lies between them: 1 − cosine."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.dct_hash import SHAPES

_ZOOMS = (1.0, 0.925, 0.95, 0.975, 1.025, 1.05, 1.08)
_SHIFTS = tuple(step / 200 for step in sorted(range(-6, 7), key=abs))  # of a side
_RIM = 2  # its width, in the hash's pixels


def shapes_of(dct_hashes: Tensor) -> Tensor:  # [image, frequency, frequency], of unit length
    return _unit(dct_hashes[:, :SHAPES, :SHAPES].float())


def grain_of(dct_hashes: Tensor) -> Tensor:  # [image, frequency, frequency], of unit length
    return _unit(_without_shapes(dct_hashes))


def grainy_share(dct_hashes: Tensor) -> Tensor:  # [image]
    return _without_shapes(dct_hashes).square().sum((1, 2)).sqrt()


def hash_distances(dct_hashes: Tensor, others: Tensor) -> Tensor:
    """Compare shapes or grains, broadcast, under each flip and quarter turn: [..., 8]. The first is neither."""
    signs = torch.ones(2, dct_hashes.shape[-1], device=dct_hashes.device)
    signs[1, 1::2] = -1
    cosines = [(signs @ (dct_hashes * turned) @ signs.T).flatten(-2) for turned in (others, others.mT)]
    return 1 - torch.cat(cosines, dim=-1)


def aligned_distances(dct_hashes: Tensor, others: Tensor) -> Tensor:  # [pair]
    """Align each pair by the grain in its middle, and give the farther of that grain and of the shapes."""
    grains, theirs, side = grain_of(dct_hashes), grain_of(others), dct_hashes.shape[-1]
    bases = _crops(side, side // 4, others.device)
    shifts, still = bases[:, 0], bases[0, 0]
    seen = still @ grains @ still.T
    moved = torch.einsum("spf,nfg->nspg", shifts, theirs), torch.einsum("npq,sqg->nspg", seen, shifts)
    best = (moved[0].flatten(2) @ moved[1].flatten(2).mT).flatten(1).argmax(1)
    down, across = best // len(_SHIFTS), best % len(_SHIFTS)
    grain, zoom = _cosine(seen[:, None], bases[down] @ theirs[:, None] @ bases[across].mT).max(1)

    bases = _crops(SHAPES, 1, others.device)
    seen = bases[0, 0] @ shapes_of(dct_hashes) @ bases[0, 0].T
    return 1 - grain.minimum(_cosine(seen, bases[down, zoom] @ shapes_of(others) @ bases[across, zoom].mT))


def rim_distances(shapes: Tensor, others: Tensor) -> Tensor:  # [pair]
    """Measure the part of a distance that lies along the frame's edges, which a fixed camera keeps still."""
    basis = _crops(SHAPES, 0, shapes.device)[0, 0]
    seen = basis @ (shapes - others) @ basis.T
    edges = torch.cat([each[:, [*range(-_RIM, _RIM)]] for each in (seen, seen.mT)], 1).flatten(1)
    return (edges - edges.mean(1, keepdim=True)).square().sum(1) / 2


def outlines(shapes: Tensor) -> Tensor:  # [image, channel], of unit length
    """Keep what no flip or quarter turn changes, which quickly finds the few images that one may be a copy of."""
    rows, columns = torch.triu_indices(*shapes.shape[1:], device=shapes.device)
    return F.normalize((shapes.abs() + shapes.abs().mT)[:, rows, columns], dim=1)


def _unit(dct_hashes: Tensor) -> Tensor:
    return F.normalize(dct_hashes.flatten(1), dim=1).view(dct_hashes.shape)


def _without_shapes(dct_hashes: Tensor) -> Tensor:
    grain = dct_hashes.to(torch.float32, copy=True)
    grain[:, :SHAPES, :SHAPES] = 0
    return grain


def _cosine(first: Tensor, second: Tensor) -> Tensor:
    return F.cosine_similarity(first.flatten(-2), second.flatten(-2), dim=-1)


def _crops(side: int, margin: int, device: torch.device) -> Tensor:  # [shift, zoom, pixel, frequency]
    """Give the orthonormal inverse DCT along a side, less a margin, for each crop. The first is no crop."""
    frequencies = torch.arange(side, device=device)
    centres = (frequencies[margin : side - margin] + 0.5) / side - 0.5
    places = 0.5 + centres.new_tensor(_ZOOMS)[:, None] * centres + centres.new_tensor(_SHIFTS)[:, None, None]
    return (torch.pi * places[..., None] * frequencies).cos() * ((1 + (frequencies > 0)) / side).sqrt()
