"""What `fit` learns of an episode: an immutable value that can be cached."""

import json
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, Self, get_type_hints

import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor

from fewsight.heads.calibration import Calibration
from fewsight.heads.ccmnet import Memory
from fewsight.heads.grouping import Grouping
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
    prototypes: Tensor  # [class, channel], of unit length
    leaders: Tensor  # [class, shot]: the rows that CCMNet and the local stage read, padded with -1
    leader_cosines: Tensor  # [class, shot, shot]

    @cached_property
    def weight(self) -> Tensor:  # [image]
        return self.grouping.shares(self.significance)

    def project(self, embeddings: Tensor) -> Tensor:
        """Into the space of `support` and `prototypes`."""
        return F.normalize(self.whitening(self.mix(embeddings.float())), dim=1)

    def scores(self, projected: Tensor) -> Tensor:  # [query, class]
        """Cosines to the prototypes, evened out for the classes' sizes."""
        return self.calibration.scores(projected @ self.prototypes.T)

    def logits(self, projected: Tensor) -> Tensor:  # [query, class]
        return self.calibration.logits(projected @ self.prototypes.T)

    def trusted_leaders(self, number: int) -> Tensor:
        """A class's leading rows, less those that count for under half as much as the first."""
        rows = self.leaders[number]
        return rows[(rows >= 0) & (2 * self.significance[rows] >= self.significance[rows[0]])]

    def memory(self, classes: Tensor) -> Memory:
        rows = self.leaders[classes]
        weights = F.normalize(self.significance[rows] * (rows >= 0), p=1, dim=1)
        return Memory(self.support[rows].float(), self.leader_cosines[classes], weights)


@dataclass(frozen=True, kw_only=True)
class FittedState:
    """A fitted episode. `significance`, `weight` and `suspect` follow the order in which the support was given."""

    classes: tuple[str, ...]
    """In an order that follows from their images, so that no answer depends on a name."""
    warnings: tuple[tuple[str, str], ...]
    """Each a code and a message."""
    space: ClassSpace
    order: Tensor  # [row of `space`]: its place in the support as given
    suspect: Tensor  # [image]
    guesses: Tensor  # [row of `space`]: the class it gets when left out

    @cached_property
    def significance(self) -> Tensor:
        return self.space.significance[self.order.argsort()]

    @cached_property
    def weight(self) -> Tensor:
        return self.space.weight[self.order.argsort()]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in _flatten(self).values())

    def to_bytes(self) -> bytes:
        text = bytearray(json.dumps([self.classes, self.warnings]).encode())
        tensors = {name: tensor.cpu().contiguous() for name, tensor in _flatten(self).items()}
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
        if part is Tensor:
            parts[name] = tensors[prefix + name]
        elif isinstance(part, type) and is_dataclass(part):
            parts[name] = part(**_unflatten(part, tensors, f"{prefix}{name}."))
    return parts
