"""Significance for regions: which patches of a defect image its class is learned from, given only its label.

An image's patches first count by their rarity, and then also by their likeness to what its classmates' rare patches
show. A class is the direction of its patches' weighted mean, in a space whitened by all of the support's patches.
Normal images have salient patches too, their harmless blemishes, and each kind of defect is learned against those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.nn.fitted import Fitted
from fewsight.nn.whitening import shrunk_whitening
from fewsight.tasks.inspect.normality import Patches, peak

_SHRINKAGE = 0.2
_FINDING, _DESCRIBING = 1.5, 1.2  # how sharply the patches are weighed for each
_RARITY_SHARE = 2 / 3  # of a patch's salience: five examples leave a direction noisy
_AGAINST_BLEMISHES = 0.5


class Example(NamedTuple):
    """A support image that is read patch by patch."""

    patches: Patches
    rarity: Tensor  # [patch], in standard deviations of a normal patch's
    kind: int  # its place among the defect classes, or -1 if it is normal
    group: int  # of near-duplicates
    marked: Tensor | None  # [patch]: the share of it that the user's boxes cover


class Finding(NamedTuple):
    salience: Tensor  # [patch]: how defective
    strength: Tensor  # []: the same, of the image
    contrast: Tensor  # []: the best likeness, less that to the normal images' blemishes
    likeness: Tensor  # [kind]: the cosine between each kind and what is salient


@dataclass(eq=False)
class Defects(Fitted):
    whitening: Tensor  # [channel, channel]
    finders: Tensor  # [channel, kind]: the kinds' directions, with the whitening folded in
    prototypes: Tensor  # [1 + kind, channel], whitened and of unit length: the blemishes' first

    @classmethod
    def fit(cls, examples: Sequence[Example], kinds: int) -> tuple["Defects", list[Finding]]:
        """Fit the kinds of defect, and give each example's finding with its group left out."""
        uprights = (each.patches.upright.centred[0] for each in examples)
        covariance = reduce(torch.add, (each.T @ each / len(each) for each in uprights)) / len(examples)
        whitening = shrunk_whitening(covariance, _SHRINKAGE)
        group = whitening.new_tensor([each.group for each in examples])
        members = F.one_hot(group.new_tensor([1 + each.kind for each in examples]).long(), 1 + kinds).float()
        members /= (group[:, None] == group).sum(1, keepdim=True)  # a group counts as one image

        def pooled(saliences: Sequence[Tensor], sharpness: float) -> Tensor:  # [example, channel]
            pools = [
                _pool(each, sharpness * salience) for each, salience in zip(examples, saliences, strict=True)
            ]
            return torch.stack(pools) @ whitening

        def without(out: float, found: Tensor, described: Tensor) -> "Defects":
            shares = F.normalize((members * (group != out)[:, None]).T, p=1, dim=1)
            directions = F.normalize((shares[1:] - _AGAINST_BLEMISHES * shares[0]) @ found, dim=1)
            return cls(whitening, whitening @ directions.T, F.normalize(shares @ described, dim=1))

        rare, agreed = pooled([each.rarity for each in examples], _FINDING), []
        for each in examples:
            by_kind = without(each.group, rare, rare).salience(each.patches.upright.centred[0], each.rarity)
            agreed.append(by_kind.amax(1) if each.kind < 0 else by_kind[:, each.kind])
        learned = pooled(agreed, _FINDING), F.normalize(pooled(agreed, _DESCRIBING), dim=1)
        return without(-1, *learned), [
            without(each.group, *learned)(each.patches, each.rarity) for each in examples
        ]

    def salience(self, centred: Tensor, rarity: Tensor) -> Tensor:  # [patch, kind]
        return (centred @ self.finders).lerp(rarity[:, None], _RARITY_SHARE)

    def forward(self, image: Patches, rarity: Tensor) -> Finding:
        by_kind = self.salience(centred := image.upright.centred[0], rarity)
        salience = by_kind.amax(1)
        description = (_DESCRIBING * salience).softmax(0) @ centred @ self.whitening
        cosines = self.prototypes @ F.normalize(description, dim=0)
        return Finding(salience, peak(by_kind).max(), cosines[1:].max() - cosines[0], cosines[1:])


def _pool(example: Example, salience: Tensor) -> Tensor:
    """The salient patches' mean over all views. A box rules out whatever lies outside it."""
    if example.marked is not None:
        salience = salience + (example.marked / example.marked.max()).log()
    return (salience.softmax(0) @ example.patches.centred).mean(0)
