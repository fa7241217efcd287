"""The finder: a small convolutional head on a frame's patch tokens and colours, which learns one episode's objects.

As in FCOS (Tian et al. 2019), each patch proposes one box. Its score is learned as the box's quality, as in GFL
(Li et al. 2020), and the proposals that agree vote on the box that is kept (Gidaris and Komodakis 2015).
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.fitted import Fitted
from fewsight.tasks.objects.boxes import iou, mirrored

DILATIONS = (1, 1, 2, 4, 1)
"""Of the residual blocks. All but the first and the last work at half the resolution, to see far for little."""

CELLS = 4
"""Along a patch's side. Their colours place an edge, or a small object, more finely than tokens can."""

_CHROMA, _LEAST_CONTRAST = 3.0, 0.03
_SAME_OBJECT, _VOTES_FROM = 0.5, 0.55  # overlaps
_SOFTNESS = 0.4  # of the penalty on a box that overlaps a likelier one
_MIRRORS = ((), (0,), (1,), (0, 1))
_SUPPRESSION_ROUNDS = 6
_LARGEST_LOG_RATIO = 5.0
_EVEN_ODDS, _STEEPNESS = -0.45, 2.0  # from a quality's logit to that of the chance of an object


class Proposals(NamedTuple):
    logits: Tensor  # [frame, patch]: of each box's quality
    boxes: Tensor  # [frame, patch, 4], in patches


@dataclass(eq=False)
class Head(Fitted):
    stem: Tensor  # [width, channel, 1, 1]
    edges: Tensor  # [edge, 3, 4, 4]: these two each halve the colours' resolution
    of_edges: Tensor  # [width, edge, 4, 4]
    blocks: Tensor  # [block, width, width, 3, 3]
    biases: Tensor  # [1 + block, width]
    out: Tensor  # [5, width, 1, 1]: the quality, the offset of the centre, and the sides' logarithms
    out_bias: Tensor  # [5]
    usual_side: Tensor  # []: of the support's boxes, in patches

    def forward(self, maps: Tensor, colours: Tensor) -> Proposals:  # [frame, channel, row, column]
        def block(number: int, x: Tensor) -> Tensor:
            reach = DILATIONS[number]
            return x + F.conv2d(x, self.blocks[number], self.biases[1 + number], 1, reach, reach).relu()

        rows, columns = maps.shape[2:]
        detail = F.conv2d(F.conv2d(colours, self.edges, None, 2, 1).relu(), self.of_edges, None, 2, 1)
        fine = block(0, F.conv2d(maps, self.stem, self.biases[0]) + detail)
        coarse = F.avg_pool2d(fine, 2, ceil_mode=True)
        for number in range(1, len(DILATIONS) - 1):
            coarse = block(number, coarse)
        fine = fine + F.interpolate(coarse, scale_factor=2.0, mode="bilinear")[..., :rows, :columns]
        raw = F.conv2d(block(len(DILATIONS) - 1, fine), self.out, self.out_bias).flatten(2).mT
        half = self.usual_side / 2 * raw[..., 3:].clamp_max(_LARGEST_LOG_RATIO).exp()
        centre = patch_centres(rows, columns).to(raw.device) + raw[..., 1:3] * half.detach().clamp_min(1)
        return Proposals(raw[..., 0], torch.cat([centre - half, centre + half], -1))


@dataclass(eq=False)
class Basis(Fitted):
    """The directions in which the support's tokens vary most, partly whitened."""

    mean: Tensor  # [depth × channel]
    directions: Tensor  # [depth × channel, kept]

    def forward(self, tokens: Tensor) -> Tensor:  # [row, column, depth, channel] -> [1, kept, row, column]
        return ((unit(tokens) - self.mean) @ self.directions).permute(2, 0, 1)[None]


@dataclass(eq=False)
class Finder(Fitted):
    basis: Basis
    head: Head

    def forward(self, tokens: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Give a frame's boxes [patch, 4], in fractions, and the chance [patch] that each is an object.

        The likeliest come first. One that repeats a likelier box has a chance of 0.
        """
        maps, colours = self.basis(tokens), standardised(cells)
        upright = self._from_four_sides(maps, colours)
        across = self._from_four_sides(maps.mT, colours.mT).transpose(0, 1)
        proposals = ((upright + across[..., [1, 0, 3, 2, 4]]) / 2).flatten(0, 1)
        logits, order = proposals[:, 4].sort(descending=True, stable=True)
        boxes = proposals[order, :4].clamp(0, 1)
        overlaps = iou(boxes[:, None], boxes)
        votes = (overlaps > _VOTES_FROM) * logits.sigmoid()
        voted = votes @ boxes / votes.sum(1, keepdim=True).clamp_min(1e-30)
        is_kept = _survivors(overlaps) & (overlaps.diagonal() > 0)  # a box outside the frame has no area left
        crowding = (overlaps * is_kept[:, None]).triu(1).amax(0)
        quality = logits.sigmoid() * (-crowding.square() / _SOFTNESS).exp()  # Soft-NMS (Bodla et al. 2017)
        chances = is_kept * (_STEEPNESS * (quality.logit() - _EVEN_ODDS)).sigmoid()
        chances, order = chances.sort(descending=True, stable=True)
        return voted[order].clamp(0, 1), chances

    def _from_four_sides(self, maps: Tensor, colours: Tensor) -> Tensor:  # [row, column, box and logit]
        """Average the head over the map's mirror images, on all of which it was trained."""
        rows, columns = maps.shape[2:]
        flips = [[3 - axis for axis in axes] for axes in _MIRRORS]
        logits, boxes = self.head(*(torch.cat(list(map(each.flip, flips))) for each in (maps, colours)))
        views = []
        for axes, its_logits, its_boxes in zip(_MIRRORS, logits, boxes, strict=True):
            restored = reduce(mirrored, axes, its_boxes / boxes.new_tensor([columns, rows] * 2))
            view = torch.cat([restored, its_logits[:, None]], 1).view(rows, columns, 5)
            views.append(view.flip([1 - axis for axis in axes]))
        return torch.stack(views).mean(0)


def unit(tokens: Tensor) -> Tensor:  # [..., depth, channel] -> [..., depth × channel]
    return F.normalize(tokens.float(), dim=-1).flatten(-2)


def standardised(cells: Tensor) -> Tensor:  # [3, row, column], uint8 -> [1, 3, row, column]
    """Take out the frame's mean colour and its contrast, which follow the light."""
    colours = cells[None] / 255
    colours = colours - colours.mean((2, 3), keepdim=True)
    colours = colours.mean(1, keepdim=True).expand_as(colours).lerp(colours, _CHROMA)
    return colours / (colours.square().mean().sqrt() + _LEAST_CONTRAST)


def patch_centres(rows: int, columns: int) -> Tensor:  # [patch, 2]: x and y
    return (
        torch.stack(torch.broadcast_tensors(torch.arange(columns), torch.arange(rows)[:, None]), 2).flatten(
            0, 1
        )
        + 0.5
    )


def _survivors(overlaps: Tensor) -> Tensor:  # [box], bool
    """Suppress non-maxima by Cluster-NMS (Zheng et al. 2021), which has no loop that depends on the data."""
    beats = (overlaps > _SAME_OBJECT).float().triu(1)
    kept = torch.ones_like(beats[0])
    for _ in range(_SUPPRESSION_ROUNDS):
        kept = (kept @ beats == 0).float()
    return kept.bool()
