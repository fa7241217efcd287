"""Near-duplicates within a class: copies, flips, quarter turns, other exposures, and frames of a video.

They would vouch for each other in a leave-one-out, so each group of them counts as one image. "Near" is judged against
how the class and the episode vary: under a fixed camera, different parts are as alike as copies are elsewhere.
"""

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.grouping import Grouping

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

# Hashes that are mostly blank all match, as calm water does a forest, so there only the encoder can tell.
_BLANK, _UNLIKE = 0.5, 10
_ROUNDING = 1e-5  # of an embedding's cosine to itself

_CANDIDATES, _OUTSIDE_CANDIDATES = 16, 4
_SAMPLE = 64
_ROWS_AT_ONCE, _PAIRS_AT_ONCE = 128, 1024


class _Apart(NamedTuple):
    dct_hash: float
    embedding: float


class _Bounds:
    """How near two images of a class must be to be near-duplicates. The class `uniform` varies less than others."""

    def __init__(
        self, dct_hashes: Tensor, embeddings: Tensor, grouping: Grouping, uniform: int | None
    ) -> None:
        self._usual = {
            number: usual
            for numbers, rows in _stacks(grouping)
            for number, usual in zip(numbers, _usual(dct_hashes[rows], embeddings[rows]), strict=True)
        }
        self._of_episode, self._uniform = (
            _bound(_COPY_IN_EPISODE, _usual(dct_hashes[None], embeddings[None])[0].dct_hash),
            uniform,
        )
        self._of_classes = _Apart(*map(median_low, zip(*self._usual.values() or [_Apart(0, 0)], strict=True)))

    def of(self, number: int, retake: tuple[float, float]) -> tuple[float, float, float]:
        """Give the bounds for a copy's hash at its best turn, a retake's hash, and a retake's embedding."""
        own = self._usual.get(number, _Apart(0, 0))
        copy = max(
            _SAME, 0 if number == self._uniform else self._of_episode, _bound(_COPY_IN_CLASS, own.dct_hash)
        )
        # A class may hold nothing but retakes, which shows only beside the other classes.
        dct_hash, embedding = map(max, own, self._of_classes)
        return copy, min(retake[0], 2 * (dct_hash - _FIXED_CAMERA)), retake[1] * embedding


def find_near_duplicates(
    dct_hashes: Tensor, embeddings: Tensor, grouping: Grouping, uniform: int | None = None
) -> tuple[Tensor, Tensor]:
    """Find for each row the first row of its group of near-duplicates, and of its wider group of possible ones."""
    embeddings, dct_hashes = _unit(embeddings, dct_hashes)
    bounds = _Bounds(dct_hashes, embeddings, grouping, uniform)
    sure: list[list[int]] = []
    possible: list[list[int]] = []
    for numbers, rows in _stacks(grouping):
        for first, (nearest, *apart) in _within_classes(dct_hashes[rows], embeddings[rows]):
            for found, retake in ((sure, _RETAKE), (possible, _POSSIBLE_RETAKE)):
                limits = dct_hashes.new_tensor([bounds.of(number, retake) for number in numbers]).T[
                    ..., None, None
                ]
                class_, row, rank = _are_duplicates(limits.unbind(), *apart).nonzero().T
                found += torch.stack(
                    [rows[class_, first + row], rows[class_, nearest[class_, row, rank]]], dim=1
                ).tolist()
    return _firsts(sure, grouping), _firsts(possible, grouping)


def find_repeats(
    images: tuple[Tensor, Tensor], support: tuple[Tensor, Tensor], grouping: Grouping, normal: int | None
) -> Tensor:
    """Find the support row that each image repeats, or -1. Both are embeddings and DCT hashes."""
    (embeddings, dct_hashes), (known_embeddings, known) = (_unit(*each) for each in (images, support))
    bounds = _Bounds(known, known_embeddings, grouping, normal)
    table = known.new_tensor([bounds.of(number, _RETAKE) for number in range(grouping.way)])[grouping.index]
    repeats = []
    for nearest, *apart in _candidates(dct_hashes, embeddings, known, known_embeddings, _OUTSIDE_CANDIDATES):
        is_duplicate = _are_duplicates(table[nearest].unbind(-1), *apart)
        repeats.append(
            nearest.gather(1, is_duplicate.float().argmax(1, keepdim=True))[:, 0].masked_fill(
                ~is_duplicate.any(1), -1
            )
        )
    return torch.cat(repeats)


def hash_distances(dct_hashes: Tensor, others: Tensor) -> Tensor:
    """Compare DCT hashes, broadcast, under each flip and quarter turn: [..., 8]. The first is neither."""
    signs = torch.ones(2, dct_hashes.shape[-1], device=dct_hashes.device)
    signs[1, 1::2] = -1
    cosines = [(signs @ (dct_hashes * turned) @ signs.T).flatten(-2) for turned in (others, others.mT)]
    return 1 - torch.cat(cosines, dim=-1)


def outlines(dct_hashes: Tensor) -> Tensor:  # [image, channel], of unit length
    """Keep what no flip or quarter turn changes, which quickly finds the few images that one may be a copy of."""
    rows, columns = torch.triu_indices(*dct_hashes.shape[1:], device=dct_hashes.device)
    return F.normalize((dct_hashes.abs() + dct_hashes.abs().mT)[:, rows, columns], dim=1)


def _unit(embeddings: Tensor, dct_hashes: Tensor) -> tuple[Tensor, Tensor]:
    return F.normalize(embeddings.float(), dim=1), F.normalize(dct_hashes.float().flatten(1), dim=1).view(
        dct_hashes.shape
    )


def _stacks(grouping: Grouping) -> Iterator[tuple[list[int], Tensor]]:
    """Classes' numbers, and their rows as [class, image]. Small ones of a size go together, for speed."""
    for size in grouping.sizes[grouping.sizes > 1].unique().tolist():
        at_once = _PAIRS_AT_ONCE // size**2 if size <= _CANDIDATES else 1
        for numbers in (grouping.sizes == size).nonzero()[:, 0].split(at_once):
            yield numbers.tolist(), grouping.starts[numbers, None] + torch.arange(size, device=numbers.device)


def _within_classes(dct_hashes: Tensor, embeddings: Tensor) -> Iterator[tuple[int, tuple[Tensor, ...]]]:
    """Yield for a stack each chunk's first image, and what `_candidates` gives, as [class, image, candidate]."""
    classes, size = dct_hashes.shape[:2]
    if size <= _CANDIDATES:
        everyone = torch.arange(size, device=dct_hashes.device).expand(classes, size, size)
        yield (
            0,
            (everyone, *_apart(dct_hashes[:, :, None], dct_hashes[:, None], 1 - embeddings @ embeddings.mT)),
        )
        return
    members = dct_hashes[0], embeddings[0]
    for chunk, found in enumerate(_candidates(*members, *members, _CANDIDATES)):
        yield chunk * _ROWS_AT_ONCE, tuple(each[None] for each in found)


def _apart(dct_hashes: Tensor, others: Tensor, embedded: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    are_blank = dct_hashes[..., 0, 0] * others[..., 0, 0] > _BLANK
    distances = (
        hash_distances(dct_hashes, others) + (_UNLIKE * (embedded - _ROUNDING).relu() * are_blank)[..., None]
    )
    return distances.amin(-1), distances[..., 0], embedded


def _candidates(
    dct_hashes: Tensor, embeddings: Tensor, others: Tensor, their_embeddings: Tensor, count: int
) -> Iterator[tuple[Tensor, ...]]:
    """Yield chunks of [row, count]: the nearest others, and their distance at the best turn, upright, and embedded."""
    keys = outlines(others)
    for some, embedded in zip(dct_hashes.split(_ROWS_AT_ONCE), embeddings.split(_ROWS_AT_ONCE), strict=True):
        nearest = (outlines(some) @ keys.T).topk(min(count, len(keys))).indices
        apart = 1 - (their_embeddings[nearest] @ embedded[..., None])[..., 0]
        yield nearest, *_apart(some[:, None], others[nearest], apart)


def _are_duplicates(
    bounds: Sequence[float | Tensor], turned: Tensor, upright: Tensor, embedded: Tensor
) -> Tensor:
    return (turned < bounds[0]) | ((upright < bounds[1]) & (embedded < bounds[2]))


def _firsts(pairs: list[list[int]], grouping: Grouping) -> Tensor:
    """For each row, find the first row of its connected component."""
    rows, edges = len(grouping.index), np.array(pairs, int).reshape(-1, 2).T
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(edges)), shape=(rows, rows))
    _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return grouping.sizes.new_tensor(np.unique(components, return_index=True)[1][components].tolist())


def _usual(dct_hashes: Tensor, embeddings: Tensor) -> list[_Apart]:
    """For each class of a stack, how far its typical image is from most others.

    It holds if half of those are its near-duplicates, or a few are misfiled.
    """
    step = dct_hashes.shape[1] // _SAMPLE + 1
    dct_hashes, embeddings = dct_hashes[:, ::step], embeddings[:, ::step]
    size = dct_hashes.shape[1]
    rank = min(size, 2 + int(0.7 * (size - 2)))  # counted from 1, which is the image itself
    tables = (
        hash_distances(dct_hashes[:, :, None], dct_hashes[:, None]).amin(-1),
        1 - embeddings @ embeddings.mT,
    )
    return list(map(_Apart, *(table.kthvalue(rank).values.median(1).values.tolist() for table in tables)))


def _bound(bounds: tuple[float, float], usual: float) -> float:
    return min(bounds[0], bounds[1] * usual)
