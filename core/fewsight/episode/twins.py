"""Near-duplicates within a class: copies, flips, quarter turns, other exposures, and frames of a video.

They would vouch for each other in a leave-one-out, so each group of them counts as one image. "Near" is judged against
how the class and the episode vary: under a fixed camera, different parts are as alike as copies are elsewhere.
"""

from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.heads.grouping import Grouping

# Distances are 1 − cosine. Each pair of numbers is a bound, and a bound as a share of the usual distance.
_SAME = 2e-6
_COPY_IN_EPISODE = 0.004, 0.03
_COPY_IN_CLASS = 0.015, 0.02
# A retake must look alike to the encoder too, which a turned copy needn't: the share is of the embeddings' distance.
_RETAKE = 0.22, 0.55
_POSSIBLE_RETAKE = 0.6, 0.55
_FIXED_CAMERA = (
    0.35  # a class whose usual distance is under this has no retakes: all of its images would pass
)

_CANDIDATES = 16
_SAMPLE = 64
_ROWS_AT_ONCE = 128


class _Apart(NamedTuple):
    sketch: float
    embedding: float


def find_twins(
    sketches: Tensor, embeddings: Tensor, grouping: Grouping, uniform: int | None = None
) -> tuple[Tensor, Tensor]:
    """For each row, the first row of its group of twins, and of its wider group of possible ones.

    The class `uniform` is expected to vary less than the others.
    """
    sketches = F.normalize(sketches.float().flatten(1), dim=1).view(sketches.shape)
    embeddings = F.normalize(embeddings.float(), dim=1)
    spans = enumerate(zip(grouping.starts.tolist(), grouping.sizes.tolist(), strict=True))
    classes = {number: slice(start, start + size) for number, (start, size) in spans if size > 1}
    usual = {number: _usual(sketches[rows], embeddings[rows]) for number, rows in classes.items()}
    of_episode = _bound(_COPY_IN_EPISODE, _usual(sketches, embeddings).sketch)
    of_classes = _Apart(*map(median_low, zip(*usual.values(), strict=True))) if usual else _Apart(0, 0)
    sure: list[list[int]] = []
    possible: list[list[int]] = []
    for number, rows in classes.items():
        copy = max(
            _SAME, 0 if number == uniform else of_episode, _bound(_COPY_IN_CLASS, usual[number].sketch)
        )
        # A class may hold nothing but retakes, which shows only beside the other classes.
        sketch, embedding = map(max, usual[number], of_classes)
        for pairs, turned, upright, seen in _candidates(sketches[rows], embeddings[rows]):
            for found, (bound, share) in ((sure, _RETAKE), (possible, _POSSIBLE_RETAKE)):
                is_retake = (upright < min(bound, 2 * (sketch - _FIXED_CAMERA))) & (seen < share * embedding)
                found += (rows.start + pairs[is_retake | (turned < copy)]).tolist()
    return _firsts(sure, grouping), _firsts(possible, grouping)


def sketch_distances(sketches: Tensor, others: Tensor) -> Tensor:
    """Of [..., frequency, frequency], broadcast, under each flip and quarter turn: [..., 8]. The first is neither."""
    signs = torch.ones(2, sketches.shape[-1], device=sketches.device)
    signs[1, 1::2] = -1
    cosines = [(signs @ (sketches * turned) @ signs.T).flatten(-2) for turned in (others, others.mT)]
    return 1 - torch.cat(cosines, dim=-1)


def outlines(sketches: Tensor) -> Tensor:  # [image, channel], of unit length
    """What no flip or quarter turn changes: a quick way to the few images that one may be a copy of."""
    rows, columns = torch.triu_indices(*sketches.shape[1:], device=sketches.device)
    return F.normalize((sketches.abs() + sketches.abs().mT)[:, rows, columns], dim=1)


def _candidates(sketches: Tensor, embeddings: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Pairs [..., 2], and how far apart they are: at the best turn, as they are, and to the encoder."""
    keys = outlines(sketches)
    for rows in torch.arange(len(sketches), device=sketches.device).split(_ROWS_AT_ONCE):
        nearest = (keys[rows] @ keys.T).topk(min(_CANDIDATES, len(keys))).indices
        distances = sketch_distances(sketches[rows, None], sketches[nearest])
        seen = 1 - (embeddings[rows, None] * embeddings[nearest]).sum(-1)
        yield (
            torch.stack([rows[:, None].expand_as(nearest), nearest], dim=-1),
            distances.amin(-1),
            distances[..., 0],
            seen,
        )


def _firsts(pairs: list[list[int]], grouping: Grouping) -> Tensor:
    """For each row, the first row that a chain of pairs joins it to."""
    first = list(range(len(grouping.index)))

    def root(row: int) -> int:
        while first[row] != row:
            first[row] = first[first[row]]
            row = first[row]
        return row

    for pair in pairs:
        low, high = sorted(map(root, pair))
        first[high] = low
    return grouping.sizes.new_tensor(list(map(root, range(len(first)))))


def _usual(sketches: Tensor, embeddings: Tensor) -> _Apart:
    """How far the typical image is from most others. It holds if half of those are its twins, or a few are misfiled."""
    step = len(sketches) // _SAMPLE + 1
    sketches, embeddings = sketches[::step], embeddings[::step]
    rank = min(len(sketches), 2 + int(0.7 * (len(sketches) - 2)))  # counted from 1, which is the image itself
    tables = sketch_distances(sketches[:, None], sketches).amin(-1), 1 - embeddings @ embeddings.T
    return _Apart(*(float(table.kthvalue(rank).values.median()) for table in tables))


def _bound(bounds: tuple[float, float], usual: float) -> float:
    return min(bounds[0], bounds[1] * usual)
