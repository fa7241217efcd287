"""Significance for regions: which patches of a defect image its class is learned from, given only its label.

An image's patches first count by their rarity, and then also by their likeness to what its classmates' rare patches
show. A class is the direction of its patches' weighted mean, in a space whitened by all of the support's patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.heads.normality import Patches, peak
from fewsight.heads.whitening import shrunk_whitening

_SHRINKAGE = 0.1
_SHARPNESS = 1.5  # of the weights that a class's direction is learned with; a description's have 1


class Example(NamedTuple):
    """A studied support image."""

    patches: Patches
    rarity: Tensor  # [patch], in standard deviations of a normal patch's
    kind: int  # its place among the defect classes, or -1 if it is normal
    group: int  # of near-duplicates
    marked: Tensor | None  # [patch]: the share of it that the user's boxes cover


class Finding(NamedTuple):
    salience: Tensor  # [patch]: how defective
    strength: Tensor  # []: the same, of the image
    likeness: Tensor  # [kind]: the cosine between each kind and what is salient


@dataclass(frozen=True)
class Defects:
    whitening: Tensor  # [channel, channel]
    finders: Tensor  # [channel, kind]: the kinds' directions, with the whitening folded in
    prototypes: Tensor  # [kind, channel], whitened and of unit length

    @classmethod
    def fit(cls, examples: Sequence[Example], kinds: int) -> tuple["Defects", list[Finding]]:
        """Also gives each example's finding with its group left out."""
        upright = torch.cat([_joined(each.patches)[0] for each in examples])
        whitening = shrunk_whitening(upright.T @ upright / len(upright), _SHRINKAGE)
        shown = [each for each in examples if each.kind >= 0]
        group = upright.new_tensor([each.group for each in shown])
        members = F.one_hot(group.new_tensor([each.kind for each in shown]).long(), kinds).float()
        members /= (group[:, None] == group).sum(1, keepdim=True)  # a group counts as one image

        def pooled(saliences: Sequence[Tensor], sharpness: float) -> Tensor:  # [shown, channel]
            pairs = zip(shown, saliences, strict=True)
            return (
                torch.stack(
                    [_pool(each.patches, sharpness * salience, each.marked) for each, salience in pairs]
                )
                @ whitening
            )

        def without(out: float, found: Tensor, described: Tensor) -> "Defects":
            shares = (members * (group != out)[:, None]).T
            directions, prototypes = (F.normalize(shares @ each, dim=1) for each in (found, described))
            return cls(whitening, whitening @ directions.T, prototypes)

        rare = pooled([each.rarity for each in shown], _SHARPNESS)
        agreed = [
            without(each.group, rare, rare).salience(each.patches, each.rarity)[:, each.kind]
            for each in shown
        ]
        learned = pooled(agreed, _SHARPNESS), F.normalize(pooled(agreed, 1), dim=1)
        return without(-1, *learned), [
            without(each.group, *learned)(each.patches, each.rarity) for each in examples
        ]

    def salience(self, image: Patches, rarity: Tensor) -> Tensor:  # [patch, kind]
        return (_joined(image)[0] @ self.finders + rarity[:, None]) / 2

    def __call__(self, image: Patches, rarity: Tensor) -> Finding:
        by_kind = self.salience(image, rarity)
        salience = by_kind.amax(1)
        description = salience.softmax(0) @ _joined(image)[0] @ self.whitening
        return Finding(salience, peak(by_kind).max(), self.prototypes @ F.normalize(description, dim=0))


def _joined(image: Patches) -> Tensor:  # [view, patch, depth × channel]
    return image.centred.flatten(2)


def _pool(image: Patches, salience: Tensor, marked: Tensor | None) -> Tensor:
    """The salient patches' mean over all views. A box rules out whatever lies outside it."""
    if marked is not None:
        salience = salience + (marked / marked.max()).log()
    return (salience.softmax(0) @ _joined(image)).mean(0)
