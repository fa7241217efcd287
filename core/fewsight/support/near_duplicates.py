"""Near-duplicates within a class: copies, flips, quarter turns, light crops, other exposures, and frames of a video.

They would vouch for each other in a leave-one-out, so each group of them counts as one image. Under a fixed camera,
different parts have the same shapes, so there two images must share their grain. Elsewhere the shapes are enough.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.grouping import Grouping
from fewsight.support.hash_distances import (
    aligned_distances,
    grain_of,
    grainy_share,
    hash_distances,
    outlines,
    rim_distances,
    shapes_of,
)

# Distances are 1 − cosine.
_SAME_SHAPES, _SAME_GRAIN = 0.015, 0.05
# Parts share more or less of their grain, so these are a bound, and a bound as a share of the class's spacing.
_ALIGNED_GRAIN = 0.2, 0.4
_WORN_SHAPES, _WORN_GRAIN = (0.001, 0.05), (0.7, 0.85)  # compression wears grain away, and leaves the shapes
_GRAINY = 0.98  # with less of it, two drawings of one shape would pass for an image and its crop

_FIXED_CAMERA = 0.35  # a class has one if the usual distance of its shapes is under this
_LONE_SHAPES = 0.003  # without one, shapes that are this near are a copy's
# A retake's shapes are within these, and within twice the usual distance's excess over a fixed camera's.
_RETAKE, _POSSIBLE_RETAKE = 0.22, 0.6
_RETAKE_EMBEDDING = 0.55  # of the usual distance
_MOVED_RIM = 0.003  # its camera has moved, which tells it from another part in a class of several products

# Hashes that are mostly blank all match, as calm water does a forest, so there only the encoder can tell.
_BLANK, _UNLIKE = 0.5, 10
_ROUNDING = 1e-5  # of an embedding's cosine to itself

_CANDIDATES, _OUTSIDE_CANDIDATES = 16, 4
_SAMPLE = 64
_ROWS_AT_ONCE, _PAIRS_AT_ONCE, _ALIGNED_AT_ONCE = 128, 1024, 64


class _Images(NamedTuple):
    shapes: Tensor  # [..., frequency, frequency], of unit length
    dct_hashes: Tensor  # [..., frequency, frequency], as given
    embeddings: Tensor  # [..., channel], of unit length

    @classmethod
    def of(cls, embeddings: Tensor, dct_hashes: Tensor) -> "_Images":
        return cls(shapes_of(dct_hashes), dct_hashes, F.normalize(embeddings.float(), dim=1))

    def at(self, rows: Tensor) -> "_Images":
        return _Images(*(each[rows] for each in self))


class _Pairs(NamedTuple):
    """How far apart the two images of each pair are. Each tensor is [pair]."""

    turned: Tensor  # the shapes, at the best flip or quarter turn
    grain: Tensor  # likewise
    aligned: Tensor  # the farther of the two, at the best flip, quarter turn or crop
    upright: Tensor
    rim: Tensor
    embedded: Tensor
    are_grainy: Tensor

    @classmethod
    def at(cls, rows: Tensor, images: _Images, others: _Images) -> "_Pairs":  # [pair, 2]
        chunks = (
            cls.of(images.at(some[:, 0]), others.at(some[:, 1])) for some in rows.split(_ALIGNED_AT_ONCE)
        )
        return cls(*map(torch.cat, zip(*chunks, strict=True)))

    @classmethod
    def of(cls, images: _Images, others: _Images) -> "_Pairs":
        embedded = 1 - (images.embeddings * others.embeddings).sum(1)
        are_blank = images.shapes[:, 0, 0] * others.shapes[:, 0, 0] > _BLANK
        unlike = _UNLIKE * (embedded - _ROUNDING).relu() * are_blank
        shapes = hash_distances(images.shapes, others.shapes) + unlike[:, None]
        grain = hash_distances(grain_of(images.dct_hashes), grain_of(others.dct_hashes)).amin(-1)
        cropped = aligned_distances(images.dct_hashes, others.dct_hashes) + unlike
        aligned = cropped.minimum(grain.maximum(shapes.amin(-1)))
        rim = rim_distances(images.shapes, others.shapes)
        are_grainy = grainy_share(images.dct_hashes).minimum(grainy_share(others.dct_hashes)) > _GRAINY
        return cls(shapes.amin(-1), grain, aligned, shapes[:, 0], rim, embedded, are_grainy)

    def are_copies(self, spacing: Tensor) -> Tensor:
        """`spacing` is [pair, 2]: what `_spacing` gives for the pair's class."""

        def within(distances: Tensor, bounds: tuple[float, float], spacing: Tensor) -> Tensor:
            return distances < (bounds[1] * spacing).clamp_max(bounds[0])

        shapes, grain = spacing.T
        is_exact = (self.turned < _SAME_SHAPES) & (self.grain < _SAME_GRAIN)
        has_other_grain = self.are_grainy & ~within(self.aligned, _WORN_GRAIN, grain)
        is_worn = within(self.turned, _WORN_SHAPES, shapes) & ~has_other_grain
        return is_exact | is_worn | (self.are_grainy & within(self.aligned, _ALIGNED_GRAIN, grain))

    def are_retakes(self, usual: Tensor, bound: float) -> Tensor:
        """`usual` is [pair, 2]: what `_usual` gives for the pair's class."""
        shapes, embedded = usual.T
        room: Tensor = 2 * (shapes - _FIXED_CAMERA)
        looks_alike: Tensor = (self.upright < room.clamp_max(bound)) & (
            self.embedded < _RETAKE_EMBEDDING * embedded
        )
        has_same_shapes = self.turned < room.clamp_max(_LONE_SHAPES)
        return has_same_shapes | (looks_alike & (self.rim > _MOVED_RIM))


def find_near_duplicates(
    dct_hashes: Tensor, embeddings: Tensor, grouping: Grouping, *, fixed_camera: bool = False
) -> tuple[Tensor, Tensor]:
    """Find for each row the first row of its group of near-duplicates, and of its wider group of possible ones.

    With `fixed_camera`, every class is taken to have one, however much it varies.
    """
    images = _Images.of(embeddings, dct_hashes)
    rows, pairs = _within_classes(images, grouping)
    are_copies = pairs.are_copies(_spacing(rows, pairs, grouping)[rows[:, 0]])
    usual = _usual(images, grouping, fixed_camera)[rows[:, 0]]
    sure, possible = (
        _firsts(rows[are_copies | pairs.are_retakes(usual, bound)].tolist(), grouping)
        for bound in (_RETAKE, _POSSIBLE_RETAKE)
    )
    return sure, possible


def find_repeats(
    images: tuple[Tensor, Tensor], support: tuple[Tensor, Tensor], grouping: Grouping, *, fixed_camera: bool
) -> Tensor:
    """Find the support row that each image repeats, or -1. Both are embeddings and DCT hashes."""
    new, known = _Images.of(*images), _Images.of(*support)
    nearest = _nearest(new.shapes, known.shapes, _OUTSIDE_CANDIDATES)
    rows = _worth_comparing(_paired(nearest), new.shapes, known.shapes)
    pairs = _Pairs.at(rows, new, known)
    spacing, usual = (
        _spacing(*_within_classes(known, grouping), grouping),
        _usual(known, grouping, fixed_camera),
    )
    found = rows[pairs.are_copies(spacing[rows[:, 1]]) | pairs.are_retakes(usual[rows[:, 1]], _RETAKE)]
    repeated = dict(reversed(found.tolist()))  # so the nearest stands
    return nearest.new_tensor([repeated.get(row, -1) for row in range(len(nearest))])


def _stacks(grouping: Grouping) -> Iterator[Tensor]:
    """Yield classes' rows as [class, image]. Small ones of a size go together, for speed."""
    for size in grouping.sizes[grouping.sizes > 1].unique().tolist():
        at_once = _PAIRS_AT_ONCE // size**2 if size <= _CANDIDATES else 1
        for numbers in (grouping.sizes == size).nonzero()[:, 0].split(at_once):
            yield grouping.starts[numbers, None] + torch.arange(size, device=numbers.device)


def _within_classes(images: _Images, grouping: Grouping) -> tuple[Tensor, _Pairs]:  # [pair, 2]
    """Compare the rows of each class that may be near-duplicates."""
    shapes, candidates = images.shapes, [grouping.index.new_zeros(0, 2)]
    for rows in _stacks(grouping):
        if (size := rows.shape[1]) <= _CANDIDATES:
            places = torch.triu_indices(size, size, 1, device=rows.device).T
        else:
            places = _paired(_nearest(shapes[rows[0]], shapes[rows[0]], _CANDIDATES))
            places = places[places[:, 0] != places[:, 1]].sort().values.unique(dim=0)
        candidates.append(rows[:, places].flatten(0, 1))
    rows = _worth_comparing(torch.cat(candidates), shapes, shapes)
    return rows, _Pairs.at(rows, images, images)


def _worth_comparing(rows: Tensor, shapes: Tensor, others: Tensor) -> Tensor:  # [pair, 2]
    distances = torch.cat(
        [hash_distances(shapes[some[:, 0]], others[some[:, 1]]) for some in rows.split(_PAIRS_AT_ONCE)]
    )
    return rows[(distances.amin(-1) < _SAME_SHAPES) | (distances[:, 0] < _POSSIBLE_RETAKE)]


def _nearest(shapes: Tensor, others: Tensor, count: int) -> Tensor:  # [row, count]
    keys, count = outlines(others), min(count, len(others))
    return torch.cat([(outlines(some) @ keys.T).topk(count).indices for some in shapes.split(_ROWS_AT_ONCE)])


def _paired(nearest: Tensor) -> Tensor:  # [row, count] -> [pair, 2]
    rows = torch.arange(len(nearest), device=nearest.device)[:, None].expand_as(nearest)
    return torch.stack([rows, nearest], dim=2).flatten(0, 1)


def _firsts(pairs: list[list[int]], grouping: Grouping) -> Tensor:
    """For each row, find the first row of its connected component."""
    rows, edges = len(grouping.index), np.array(pairs, int).reshape(-1, 2).T
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(edges)), shape=(rows, rows))
    _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return grouping.sizes.new_tensor(np.unique(components, return_index=True)[1][components].tolist())


def _spacing(rows: Tensor, pairs: _Pairs, grouping: Grouping) -> Tensor:  # [row, 2]
    """Measure how far an image of each row's class is from its nearest, by shapes and by grain.

    It is the upper quartile, which holds while a quarter of the images have no copy.
    """
    distances = torch.stack([pairs.turned, pairs.aligned], 1).repeat_interleave(2, 0)
    spacing = distances.new_ones(len(grouping.index), 2)
    spacing.scatter_reduce_(0, rows.reshape(-1, 1).expand(-1, 2), distances, "amin")
    for members in _stacks(grouping):
        spacing[members] = spacing[members].quantile(0.75, 1, keepdim=True, interpolation="higher")
    return spacing


def _usual(images: _Images, grouping: Grouping, fixed_camera: bool) -> Tensor:  # [row, 2]
    """Measure how far the typical image of each row's class is from most others, by shapes and by embedding.

    It holds if half of those are its near-duplicates, or a few are misfiled. A fixed camera's is 0.
    """
    usual = images.shapes.new_zeros(len(grouping.index), 2)
    for rows in () if fixed_camera else _stacks(grouping):
        shapes, _, embeddings = images.at(rows[:, :: rows.shape[1] // _SAMPLE + 1])
        most = 2 + int(0.7 * (shapes.shape[1] - 2))  # counted from 1, which is the image itself
        tables = hash_distances(shapes[:, :, None], shapes[:, None]).amin(-1), 1 - embeddings @ embeddings.mT
        usual[rows] = torch.stack(tables, dim=3).kthvalue(most, 2).values.median(1, keepdim=True).values
    return usual
