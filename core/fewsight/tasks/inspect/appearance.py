"""The colours of normal images, and where they lie. Patch tokens barely see either.

An image is compared with the normal ones in two ways. As templates, they are laid over it, which finds a piece that
is missing, misplaced or of another colour wherever parts are rigid. As palettes, they are only sets of colours, which
needs no agreement on places. Both allow for more or less light, and both look each way: for what the image has and
they lack, and for what they have and it lacks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.encoder.features import Colours
from fewsight.nn.fitted import Fitted
from fewsight.tasks.inspect.normality import blemish, peak
from fewsight.tasks.inspect.registration import correlate, misfit, register, turns_of, warp

_MOST_GAIN = 1.5  # between two images, each of which may have a fifth more or less light
_TURNED = 6  # templates, the likest in shape and in colours
_COMPARED = 4  # the likest of those once they are turned: two sound ones, should two be misfiled
_ANOTHER_PART = 0.5  # the mismatch from which an image is no template turned, however well they correlate
_REACH = 1  # cells by which an edge may be out of place
_PALETTE, _VIVIDNESS = 32, 1


class Comparison(NamedTuple):
    """Differences of colour are in shares of white."""

    mismatch: Tensor  # [row, column]: with the template that fits best
    blemish: Tensor  # []: the same, unless only one template shares a small mark
    turn: Tensor  # []: the factor by which the templates fit worse if they may barely turn
    foreign: Tensor  # [row, column]: to the nearest colour of any palette
    lacking: Tensor  # []: from the likest palette's farthest colour


@dataclass(eq=False)
class Appearance(Fitted):
    levels: Tensor | None  # [2]: the usual black and white of deep images
    templates: Tensor  # [image, 3, row, column], float16, at four cells to a patch's side
    palettes: Tensor  # [image, colour, 3]

    @classmethod
    def fit(cls, images: Sequence[Colours]) -> Self:
        levels = torch.stack([image.levels for image in images]).nanmedian(0).values
        usual, size = None if levels.isnan().any() else levels, images[0].cells.shape[1:]
        templates = torch.stack([_exposed(image, usual, size) for image in images])
        return cls(usual, templates.half(), _farthest(_vivid(templates).flatten(2).mT))

    def only(self, images: Tensor) -> Self:
        return type(self)(self.levels, self.templates[images], self.palettes[images])

    def forward(self, image: Colours) -> Comparison:
        cells, templates = _exposed(image, self.levels, self.templates.shape[2:]), self.templates.float()
        blocks = _vivid(cells)
        apart = _apart_in_any_light(self.palettes, blocks.flatten(1))
        lacking = apart.amin(2).amax(1)  # [template]

        small, turns = F.avg_pool2d(templates, 4), turns_of(F.avg_pool2d(cells, 4))
        unturned = correlate(small, turns[[-1, 0, 1]]).amax((1, 2, 3))
        tried = (unturned - lacking).topk(min(_TURNED, len(templates))).indices
        correlation, transforms = register(small[tried], turns)
        likest = (correlation - lacking[tried]).topk(min(_COMPARED, len(templates))).indices
        laid = warp(templates[tried[likest]], transforms[likest])
        mismatches = F.max_pool2d(_mismatch(cells[None], self._lit(laid, cells)), 2)
        ranked = peak(mismatches.flatten(1).T).argsort()
        best, runner_up = mismatches[ranked[:1]][0], mismatches[ranked[:2][-1:]][0]
        misfit_ratio = misfit(unturned.max()) / misfit(correlation.max())
        return Comparison(
            mismatch=best,
            blemish=blemish(best.flatten(), runner_up.flatten()),
            turn=misfit_ratio ** (1 - peak(best.flatten()) / _ANOTHER_PART).relu(),
            foreign=F.max_pool2d(apart.amin((0, 1)).view_as(blocks[:1]), 2)[0],
            lacking=lacking.min(),
        )

    def _lit(self, templates: Tensor, cells: Tensor) -> Tensor:
        """Put the templates under the light of `cells`, as far as light may differ."""
        gain = cells.mean() / templates.mean((1, 2, 3), keepdim=True).clamp_min(1e-3)
        lit = templates * gain.clamp(1 / _MOST_GAIN, _MOST_GAIN)
        return lit.clamp_max(1) if self.levels is None else lit


def _vivid(cells: Tensor) -> Tensor:  # [..., 3, row / 2, column / 2]
    """Give blocks' colours with their hues set further apart, since shade and edges vary brightness more."""
    blocks = F.avg_pool2d(cells, 2)
    return blocks + _VIVIDNESS * (blocks - blocks.mean(-3, keepdim=True))


def _apart_in_any_light(palettes: Tensor, colours: Tensor) -> Tensor:  # [3, cell] -> [template, colour, cell]
    """Give the distance between each pair, with the palette's colour under the light that suits it best."""
    products, energies = palettes @ colours, palettes.square().sum(2, keepdim=True)
    gain = (products / energies.clamp_min(1e-6)).clamp(1 / _MOST_GAIN, _MOST_GAIN)
    squares: Tensor = colours.square().sum(0) + gain * (gain * energies - 2 * products)
    return squares.clamp_min(0).sqrt()


def _exposed(image: Colours, usual: Tensor | None, size: Sequence[int]) -> Tensor:  # [3, row, column]
    """Put an image on the normal images' grid and, if they are deep, on their scale.

    A thermal frame's range lies far from zero, where a share of its level would hide any fault. So that scale
    starts at most one range below the usual black.
    """
    cells = F.interpolate(image.cells[None] / 255, tuple(size), mode="bilinear")[0]
    if usual is None:
        return cells
    (black, white), (usual_black, usual_white) = image.levels.where(image.levels.isfinite(), usual), usual
    origin = (2 * usual_black - usual_white).maximum(usual_black.clamp_max(0))
    return torch.clamp((black - origin + cells * (white - black)) / (usual_white - origin), -8, 8)


def _mismatch(image: Tensor, templates: Tensor) -> Tensor:  # [template, row / 2, column / 2]
    """How far each block of cells lies outside the range that the other picture has around it, either way."""
    both = torch.cat([image, templates])
    both = torch.cat([both, both - both.roll(1, 1)], dim=1)  # the differences bound the hue
    signed = torch.cat([both, -both], dim=1).contiguous(memory_format=torch.channels_last)
    blocks, bounds = F.avg_pool2d(signed, 2), F.max_pool2d(signed, 2 + 2 * _REACH, 2, _REACH)
    return (blocks[:1] - bounds[1:]).maximum(blocks[1:] - bounds[:1]).amax(1).relu()


def _farthest(colours: Tensor) -> Tensor:  # [image, cell, 3] -> [image, colour, 3]
    """Choose colours that cover each image's, each the farthest from those before it."""
    images, chosen = torch.arange(len(colours), device=colours.device), []
    nearest = (colours - colours.mean(1, keepdim=True)).norm(dim=2) + 1e3
    for _ in range(_PALETTE):
        chosen.append(colours[images, nearest.argmax(1)])
        nearest = nearest.minimum((colours - chosen[-1][:, None]).norm(dim=2))
    return torch.stack(chosen, dim=1)
