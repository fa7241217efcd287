"""What normal looks like, patch by patch, and how rare each patch of another image is.

Each image's patches are first centred on their own mean, which takes out its exposure and its layout. A patch is then
rare by three measures, multiplied: far from the nearest normal patch (as in AnomalyDINO), far out in the normal
patches' covariance, and unlike the rest of its own image. Nothing is trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewsight.nn.fitted import Fitted
from fewsight.nn.whitening import shrunk_whitening

MEMORY = 2560
"""The most normal patches that are kept, which bounds a query's cost: ten images' worth."""
_EXPONENTS = (4 / 9, 4 / 9, 1 / 9)
_SHRINKAGE = 1.0
_BROAD = 0.05
_NEIGHBOURHOOD = 1 / 8  # of the image's side: a defect's own patches, which can't vouch for each other


class Patches(NamedTuple):
    """One image at one scale. Its tokens stay int8, as a fit may hold a thousand images'."""

    tokens: Tensor  # [view, patch, depth, channel]
    gain: Tensor  # [view, patch, depth, 1]: what gives each token unit length
    means: Tensor  # [view, 1, depth, channel]: of those unit tokens
    isolation: Tensor  # [patch]: its distance from the likest patch that isn't near it
    grid: tuple[int, int]

    @classmethod
    def of(cls, tokens: Tensor) -> Self:  # [view, row, column, depth, channel]
        grid, tokens = (tokens.shape[1], tokens.shape[2]), tokens.flatten(1, 2)
        floats = tokens.float()
        gain = floats.norm(dim=-1, keepdim=True).clamp_min(1e-12).reciprocal()
        unit = floats * gain
        deepest = unit[0, :, -1]
        likest = (deepest @ deepest.T).masked_fill_(_neighbours(grid, tokens.device), 0).amax(1)
        return cls(tokens, gain, unit.mean(1, keepdim=True), (2 - 2 * likest).clamp_min(1e-4).sqrt(), grid)

    @property
    def mean(self) -> Tensor:  # [depth × channel], of the upright view
        return self.means[0].flatten()

    @property
    def centred(self) -> Tensor:  # [view, patch, depth × channel]
        return torch.addcmul(-self.means, self.tokens.float(), self.gain).flatten(2)

    @property
    def deepest(self) -> Tensor:  # [patch, channel], centred
        return torch.addcmul(-self.means[0, :, -1], self.tokens[0, :, -1].float(), self.gain[0, :, -1])

    @property
    def upright(self) -> "Patches":
        return self._replace(tokens=self.tokens[:1], gain=self.gain[:1], means=self.means[:1])


def _neighbours(grid: tuple[int, int], device: torch.device) -> Tensor:  # [patch, patch], bool
    reach = (_NEIGHBOURHOOD * torch.scalar_tensor(grid[0] * grid[1], device=device).sqrt()).round()
    places = (torch.arange(side, device=device) for side in grid)
    rows, columns = ((each[:, None] - each).abs() <= reach for each in places)
    return (rows[:, None, :, None] & columns[:, None]).flatten(0, 1).flatten(1)


def peak(maps: Tensor) -> Tensor:  # [patch, ...] -> [...]
    """An image's score: the mean of its top 1% of patches."""
    return maps.topk(max(1, (maps.shape[0] + 49) // 100), dim=0).values.mean(0)


def blemish(first: Tensor, second: Tensor) -> Tensor:  # [patch], [patch] -> []
    """Give an image's peak by its `second` likest image, so far as that departs from the `first` in a small place only.

    Two images that alone share a small mark are probably misfiled. Two that alone share much are another product.
    """
    broadly = (each.topk(max(1, round(_BROAD * len(each)))).values[-1] for each in (second, first))
    return peak(first).maximum(peak(second) - torch.sub(*broadly))


@dataclass(eq=False)
class Normality(Fitted):
    memory: Tensor  # [patch, channel]
    half_energy: Tensor  # [patch]: half of each one's squared length
    whitening: Tensor  # [channel, channel]

    @classmethod
    def fit(cls, images: Sequence[Patches], groups: Sequence[int]) -> tuple["Normality", list[Tensor]]:
        """Fit, and give each image's rarity with its group left out. A sole group is left out by halves.

        The rarities are [2, patch]: by the nearest of the other groups, and by the next nearest.
        """
        owners = [
            torch.full_like(image.isolation, group) for image, group in zip(images, groups, strict=True)
        ]
        if len(set(groups)) == 1:
            owners = [
                (2 * torch.arange(len(each), device=each.device) // len(each)).float() for each in owners
            ]
        patches, owner = torch.cat([image.deepest for image in images]), torch.cat(owners)
        isolation = torch.cat([image.isolation for image in images])
        kept, scatter = _remember(patches, [len(each) for each in owners]), patches.T @ patches

        def without(out: Tensor) -> "Normality":
            memory = patches[kept & ~out]
            covariance = (scatter - patches[out].T @ patches[out]) / (~out).sum()
            return cls(memory, memory.square().sum(1) / 2, shrunk_whitening(covariance, _SHRINKAGE))

        left_out = owner.new_empty(2, len(owner))
        for group in owner.unique():
            others = without(out := owner == group)
            apart = torch.cdist(patches[out], others.memory)
            nearest, by = apart.min(1)
            its_group = owner[kept & ~out] == owner[kept & ~out][by, None]
            second = apart.masked_fill(its_group, torch.inf).amin(1)
            both = torch.stack([nearest, second.where(second.isfinite(), nearest)])
            left_out[:, out] = others._rarity(patches[out], both, isolation[out])
        return without(torch.zeros_like(kept)), list(left_out.split([len(each) for each in owners], dim=1))

    def forward(self, image: Patches) -> Tensor:  # [patch], positive
        patches = image.deepest
        return self._rarity(patches, _distance(patches, self.memory, self.half_energy), image.isolation)

    def _rarity(self, patches: Tensor, nearest: Tensor, isolation: Tensor) -> Tensor:
        measures = torch.broadcast_tensors(nearest, (patches @ self.whitening).norm(dim=1), isolation)
        return (torch.stack(measures, dim=-1).clamp_min(1e-3).log() @ patches.new_tensor(_EXPONENTS)).exp()


def _distance(patches: Tensor, memory: Tensor, half_energy: Tensor) -> Tensor:
    nearest = torch.addmm(half_energy, patches, memory.T, beta=-1).amax(1)
    return (patches.square().sum(1) - 2 * nearest).clamp_min(0).sqrt()


def _remember(patches: Tensor, sizes: list[int]) -> Tensor:  # [patch], bool
    """Sample the memory bank, equally from each image: half at random, and half the least like those kept so far."""
    kept = torch.full((len(patches),), len(patches) <= MEMORY, device=patches.device)
    if kept.all():
        return kept
    images, half = torch.arange(len(patches), device=patches.device).split(sizes), MEMORY // len(sizes) // 2
    generator = torch.Generator().manual_seed(0)
    for rows in images:
        kept[rows[torch.randperm(len(rows), generator=generator)[:half]]] = True
    for rows in images:
        memory = patches[kept]
        novelty = _distance(patches[rows], memory, memory.square().sum(1) / 2)
        kept[rows[novelty.topk(min(half, len(rows))).indices]] = True
    return kept
