"""What `fit` learns of an episode: an immutable value that can be cached."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from types import UnionType
from typing import Any, Self, get_args, get_type_hints

import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor

from fewsight.datasets.listing import LayoutError
from fewsight.episode.inspector import Inspector
from fewsight.heads.calibration import Calibration
from fewsight.heads.ccmnet import Memory
from fewsight.heads.grouping import Grouping
from fewsight.heads.rejects import Rejects
from fewsight.heads.transduction import Refined
from fewsight.heads.views import Mix
from fewsight.heads.whitening import Whitening


@dataclass(frozen=True, kw_only=True)
class ClassSpace:
    """The metric that an episode learns, and its support under that metric. Rows lie class by class."""

    grouping: Grouping
    mix: Mix
    whitening: Whitening
    calibration: Calibration
    support: Tensor  # [image, channel]: mixed, whitened and of unit length
    significance: Tensor  # [image]
    votes: Tensor  # [image]: its significance, shared with its near-duplicates
    prototypes: Tensor  # [class, channel], of unit length
    leaders: Tensor  # [class, shot]: the rows that CCMNet and the local stage read, padded with -1
    leader_cosines: Tensor  # [class, shot, shot]

    def project(self, embeddings: Tensor) -> Tensor:
        """Into the space of `support` and `prototypes`."""
        return F.normalize(self.whitening(self.mix(embeddings.float())), dim=1)

    def scores(self, projected: Tensor) -> Tensor:  # [query, class]
        """Cosines to the prototypes, evened out for the classes' sizes."""
        return self.calibration.scores(projected @ self.prototypes.T)

    def logits(self, projected: Tensor) -> Tensor:  # [query, class]
        return self.calibration.logits(projected @ self.prototypes.T)

    def nearest_member(
        self, projected: Tensor, classes: Tensor, but: Tensor | None = None
    ) -> Tensor:  # [query]
        """Each query's cosine to the nearest image of its class, other than the row `but`."""
        nearest = torch.empty_like(projected[:, 0])
        for number in classes.unique().tolist():
            rows, asking = (self.grouping.index == number).nonzero()[:, 0], classes == number
            cosines = projected[asking] @ self.support[rows].float().T
            nearest[asking] = (
                cosines if but is None else cosines.masked_fill(but[asking, None] == rows, -1)
            ).amax(1)
        return nearest

    def trusted_leaders(self, number: int) -> Tensor:
        """A class's leading rows, less those that count for under half as much as the first."""
        rows = self.leaders[number]
        return rows[(rows >= 0) & (2 * self.significance[rows] >= self.significance[rows[0]])]

    def memory(self, classes: Tensor) -> Memory:
        rows = self.leaders[classes]
        weights = F.normalize(self.significance[rows] * (rows >= 0), p=1, dim=1)
        return Memory(self.support[rows].float(), self.leader_cosines[classes], weights)


@dataclass(frozen=True)
class Glance:
    space: ClassSpace  # of the support at the glance's size
    sure_from: Tensor  # []: the confidence above which it answers


@dataclass(frozen=True, kw_only=True)
class FittedState:
    """A fitted episode. Tensors of [image] follow the order in which the support was given."""

    classes: tuple[str, ...]
    """In an order that follows from their images, so that no answer depends on a name."""
    warnings: tuple[tuple[str, str], ...]
    """Each a code and a message."""
    space: ClassSpace
    temper: Tensor  # []: the factor on the whole image's logits that the support bears out
    inspector: Inspector | None  # with a normal class
    rejects: Rejects | None
    glance: Glance | None = None  # if the support shows that it is safe, and saves time
    refined: Refined | None = None  # by the pool, for the queries that ask for that
    order: Tensor  # [row of `space`]: its place in the support as given
    guesses: Tensor  # [row of `space`]: the class it gets when left out, or -1 if it can't be
    significance: Tensor  # [image]
    weight: Tensor  # [image]
    suspect: Tensor  # [image]
    doubt: Tensor  # [image]: the higher, the likelier misfiled
    rival: Tensor  # [image]: the other class that it is most like, or -1
    twins: Tensor  # [image]: the number of its group of near-duplicates

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in _flatten(self).values())

    def excluded(self, classes: Sequence[str] | None) -> Tensor:  # [class], bool
        """Those that don't compete when only `classes` do."""
        if classes is None:
            return self.order.new_zeros(len(self.classes), dtype=torch.bool)
        if unknown := (wanted := set(classes)).difference(self.classes):
            raise LayoutError(
                "class_not_found", f"`classes` names {min(unknown)[:200]!r}, and there is no such class."
            )
        return self.order.new_tensor([label not in wanted for label in self.classes], dtype=torch.bool)

    def named(self, labels: Sequence[str]) -> Self:
        """Under the labels that its support has now. Nothing else depends on them."""
        firsts = self.order[self.space.grouping.starts].tolist()
        return replace(self, classes=tuple(labels[place] for place in firsts))

    def more_like(self) -> list[str | None]:  # [image]
        return [None if number < 0 else self.classes[number] for number in self.rival.tolist()]

    def to_bytes(self) -> bytes:
        text = bytearray(json.dumps([self.classes, self.warnings]).encode())
        tensors = {
            name: tensor.cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in _flatten(self).items()
        }
        return save({**tensors, "text": torch.frombuffer(text, dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes, device: torch.device | str = "cpu") -> Self:
        tensors = load(data)
        classes, warnings = json.loads(tensors.pop("text").numpy().tobytes())
        parts = _unflatten(cls, {name: tensor.to(device) for name, tensor in tensors.items()})
        return cls(classes=tuple(classes), warnings=tuple(map(tuple, warnings)), **parts)


def _flatten(value: Any, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of nested dataclasses, under dotted names."""
    tensors = {}
    for field in fields(value):
        part = getattr(value, field.name)
        if isinstance(part, Tensor):
            tensors[prefix + field.name] = part
        elif is_dataclass(part):
            tensors |= _flatten(part, f"{prefix}{field.name}.")
    return tensors


def _unflatten(kind: type, tensors: dict[str, Tensor], prefix: str = "") -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for name, part in get_type_hints(kind).items():
        part, *optional = get_args(part) if isinstance(part, UnionType) else [part]
        if part is Tensor:
            parts[name] = tensors[prefix + name]
        elif isinstance(part, type) and is_dataclass(part):
            is_absent = optional and not any(key.startswith(f"{prefix}{name}.") for key in tensors)
            parts[name] = None if is_absent else part(**_unflatten(part, tensors, f"{prefix}{name}."))
    return parts
