"""Trains a finder on an episode's frames. It starts from a fixed seed, so the same frames give the same finder."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim.adamw import adamw

from fewsight.tasks.objects.boxes import centres, distance_iou, iou, mirrored, sides
from fewsight.tasks.objects.finder import (
    CELLS,
    DILATIONS,
    Basis,
    Finder,
    Head,
    Proposals,
    patch_centres,
    standardised,
    unit,
)

_SEED = 0
_CHANNELS, _TOKENS_FOR_A_BASIS, _WHITENING = 128, 8000, 0.25
_WIDTH, _EDGES = 36, 12
_STEPS, _WARM_UP, _BATCH, _RATE, _DECAY = 300, 20, 4, 5e-3, 0.05
_WINDOW = 28  # patches a side
_ZOOM, _STRETCH = 0.3, 0.15  # at most, as logarithms
_DROPOUT = 0.15
_CONTRAST, _TINT = 0.3, 0.15  # the deviations of their logarithms
_LEAST_VISIBLE = 0.3  # of a box that the window cuts
_SPREAD = 0.17  # the deviation of a box's heat, as a share of its side
_BOX_WEIGHT = 2.0
_LEAST_HEAT = 10.0  # by which a batch's loss is divided, though it hold no object
_RARE = -3.0  # the quality's logit at the start
_NOWHERE = -99.0


class MarkedTokens(NamedTuple):
    """A frame of the support."""

    tokens: Tensor  # [view, row, column, depth, channel], int8: of the frame, and of its mirror image
    cells: Tensor  # [3, row, column], uint8
    boxes: Tensor  # [box, 4], in fractions


class _Sample(NamedTuple):
    maps: Tensor  # [1, channel, row, column]
    colours: Tensor  # [1, 3, row, column], at `CELLS` times the resolution
    boxes: Tensor  # [box, 4]


def train_finder(frames: Sequence[MarkedTokens]) -> Finder:
    """At least one frame must have a box. The finder is on the CPU."""
    with _on_one_thread(), torch.inference_mode(False), torch.enable_grad():
        basis = _basis([frame.tokens for frame in frames])
        samples = [
            sample
            for (upright, mirror_image), cells, boxes in frames
            for sample in (
                _Sample(basis(upright), standardised(cells), boxes),
                _Sample(basis(mirror_image), standardised(cells.flip(2)), mirrored(boxes, 0)),
            )
        ]
        return Finder(basis, _trained_head(samples))


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Sums round by how they are shared out, and training would magnify that."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _basis(scans: Sequence[Tensor]) -> Basis:
    step = max(1, sum(scan.shape[:3].numel() for scan in scans) // _TOKENS_FOR_A_BASIS)
    tokens = unit(torch.cat([scan.flatten(0, 2)[::step] for scan in scans]))
    mean = tokens.mean(0)
    variances, directions = (part[..., -_CHANNELS:] for part in torch.linalg.eigh(tokens.T.cov()))
    variances = variances.clamp_min(1e-8)
    gains = variances**-_WHITENING
    return Basis(mean, directions * gains / (variances * gains**2).mean().sqrt())


def _trained_head(samples: Sequence[_Sample]) -> Head:
    rng, generator = random.Random(_SEED), torch.Generator().manual_seed(_SEED)

    def drawn(*shape: int) -> Tensor:
        return torch.empty(shape).uniform_(-1, 1, generator=generator) / math.sqrt(math.prod(shape[-3:]))

    channels = samples[0].maps.shape[1]
    window = min(_WINDOW, max(max(sample.maps.shape[2:]) for sample in samples))
    weights = [
        drawn(_WIDTH, channels, 1, 1),
        2 * drawn(_EDGES, 3, 4, 4),
        2 * drawn(_WIDTH, _EDGES, 4, 4),
        drawn(len(DILATIONS), _WIDTH, _WIDTH, 3, 3),
        torch.zeros(1 + len(DILATIONS), _WIDTH),
        torch.zeros(5, _WIDTH, 1, 1),
        torch.tensor([_RARE, 0, 0, 0, 0]),
    ]
    usual_side = torch.cat([sides(_in_patches(sample)) for sample in samples]).log().mean().exp()
    head = Head(*(weight.requires_grad_() for weight in weights), usual_side)  # type: ignore[call-arg]
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    for step in range(_STEPS):
        maps, colours, boxes = zip(
            *(_augmented(rng.choice(samples), window, rng) for _ in range(_BATCH)), strict=True
        )
        kept = torch.rand(_BATCH, channels, 1, 1, generator=generator) > _DROPOUT
        contrast, tint = (torch.randn(_BATCH, count, 1, 1, generator=generator) for count in (1, 3))
        batch = (
            torch.cat(maps) * (kept / (1 - _DROPOUT)),
            torch.cat(colours) * (_CONTRAST * contrast + _TINT * tint).exp(),
        )
        proposals = head(*(each.contiguous(memory_format=torch.channels_last) for each in batch))
        gradients = torch.autograd.grad(_loss(proposals, boxes, window), weights)
        clip = 1 / torch.nn.utils.get_total_norm(gradients).clamp_min(1)
        rate = _RATE * min((step + 1) / _WARM_UP, 1 - step / _STEPS)
        with torch.no_grad():  # the function, since making an `Optimizer` imports the compiler
            adamw(
                *(weights, [clip * gradient for gradient in gradients], means, squares, [], counts),
                lr=rate, beta1=0.9, beta2=0.99, weight_decay=_DECAY, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
    for weight in weights:
        weight.requires_grad_(False)
    return head


def _in_patches(sample: _Sample) -> Tensor:
    rows, columns = sample.maps.shape[2:]
    return sample.boxes * torch.tensor([columns, rows] * 2)


def _augmented(sample: _Sample, window: int, rng: random.Random) -> _Sample:
    """Zoom, turn and shift the map of tokens itself, which costs no pass of the encoder. Boxes come in patches."""
    maps, colours, boxes = sample
    zoom, stretch = (math.exp(rng.uniform(-most, most)) for most in (_ZOOM, _STRETCH))
    size = max(1, round(maps.shape[2] * zoom * stretch)), max(1, round(maps.shape[3] * zoom / stretch))
    maps = F.interpolate(maps, size, mode="bilinear")
    colours = F.interpolate(colours, (CELLS * size[0], CELLS * size[1]), mode="bilinear")
    for axis in (0, 1):
        if rng.random() < 0.5:
            maps, colours, boxes = maps.flip(3 - axis), colours.flip(3 - axis), mirrored(boxes, axis)
    if rng.random() < 0.5:
        maps, colours, boxes = maps.mT, colours.mT, boxes[:, [1, 0, 3, 2]]
    spare_y, spare_x = (window - length for length in maps.shape[2:])
    x, y = (rng.randint(min(0, spare), max(0, spare)) for spare in (spare_x, spare_y))
    boxes = _in_patches(_Sample(maps, colours, boxes)) + torch.tensor([x, y] * 2)
    visible, margins = boxes.clamp(0, window), (x, spare_x - x, y, spare_y - y)
    return _Sample(
        F.pad(maps, margins),
        F.pad(colours, [CELLS * margin for margin in margins]),
        visible[iou(visible, boxes) > _LEAST_VISIBLE],
    )


def _loss(proposals: Proposals, marked: Sequence[Tensor], window: int) -> Tensor:
    """Each patch answers for the box whose heat is highest there. A small box counts as much as a large one."""
    padded = pad_sequence([F.pad(boxes, (0, 0, 0, 1), value=_NOWHERE) for boxes in marked], True, _NOWHERE)
    offsets = patch_centres(window, window)[:, None] - centres(padded)[:, None]  # [frame, patch, box, 2]
    distances = (offsets / (_SPREAD * sides(padded)).clamp_min(0.5)[:, None]).square().sum(-1)
    heats = (-distances.clamp_max(30) / 2).exp()  # or they would be subnormal numbers, which are slow
    heat, owner = (heats / heats.amax(1, keepdim=True).clamp_min(1e-3)).max(2)  # [frame, patch]
    wanted = padded.gather(1, owner[..., None].expand(-1, -1, 4))
    mass = torch.zeros_like(padded[..., 0]).scatter_add(1, owner, heat).gather(1, owner).clamp_min(1e-3)
    objects = max(1, sum(map(len, marked)))

    quality = heat * iou(proposals.boxes.detach(), wanted)
    focus = (proposals.logits.sigmoid() - quality).abs()
    balance = 1 + heat * (heat.sum() / objects / mass - 1).relu()
    of_scores = (
        focus * balance * F.binary_cross_entropy_with_logits(proposals.logits, quality, reduction="none")
    )
    of_boxes = heat / mass * (1 - distance_iou(proposals.boxes, wanted))
    return of_scores.sum() / heat.sum().clamp_min(_LEAST_HEAT) + _BOX_WEIGHT * of_boxes.sum() / objects
