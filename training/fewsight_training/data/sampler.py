"""Episodes drawn from a data set: the papers' tidy ones, and the untidy ones that users send."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt
from torch import Tensor

from fewsight.nn.grouping import Grouping
from fewsight_training.data.config import Config
from fewsight_training.data.folders import ClassFolders, DataError

_from_one_number = BeforeValidator(lambda value: (value, value) if isinstance(value, int) else value)
_ordered = AfterValidator(lambda bounds: (min(bounds), max(bounds)))
Range = Annotated[tuple[PositiveInt, PositiveInt], _from_one_number, _ordered]


class Shape(Config):
    """A kind of episode. A range is one number, or its two ends; it is cut to what the data has."""

    way: Range = (5, 5)
    shot: Range = (5, 5)
    queries: PositiveInt = 15
    """For each class, at most."""
    unequal: bool = False
    """Each class draws its own number of shots."""
    wrong: Annotated[tuple[NonNegativeInt, NonNegativeInt], _from_one_number, _ordered] = (0, 0)
    """How many of each class's shots belong to another class. They stay a minority."""
    foreign: float = Field(0, ge=0, le=1)
    """The share of those that come from outside the episode."""
    two_looks: float = Field(0, ge=0, le=1)
    """The chance that a class is two of the data's classes under one label."""
    strangers: NonNegativeInt = 0
    """Queries from one more class, which the episode lacks."""
    dirichlet: float | None = Field(None, gt=0)
    """Draws the classes' shares of the queries with this concentration, instead of equally."""
    weight: float = Field(1, gt=0)
    """How often this kind is drawn, against the others."""

    def shortfall(self, data: ClassFolders) -> str | None:
        """Why the data is too small for such episodes, if it is."""
        classes = self.way[0] * (2 if self.two_looks else 1) + bool(self.strangers or self.foreign)
        if len(data.classes) < classes:
            return f"it has {len(data.classes)} classes, and these episodes need {classes}"
        for label, entries in data.classes.items():
            if len(entries) <= (shot := self.shot[0]):
                return (
                    f"its class {label} has {len(entries)} images, and {shot}-shot episodes need {shot + 1}"
                )
        return None

    def check(self, data: ClassFolders) -> None:
        if reason := self.shortfall(data):
            raise DataError(f"{data.name} is too small: {reason}.")


@dataclass(frozen=True)
class SampledEpisode:
    """Rows of a data set."""

    support: Tensor  # [image], class by class
    grouping: Grouping
    clean: Tensor  # [image]: whether its label is right
    queries: Tensor  # [query]
    truth: Tensor  # [query]
    strangers: Tensor  # [stranger]


def sample(
    shape: Shape, members: Sequence[Tensor], rng: random.Random, device: torch.device
) -> SampledEpisode:
    """`members` holds each class's rows. No image is drawn twice."""
    spare = rng.sample(members, len(members))

    def shuffled() -> list[int]:
        rows: list[int] = spare.pop().tolist()
        return rng.sample(rows, len(rows))

    outsiders = shuffled() if shape.strangers or shape.foreign else []
    way = _draw(shape.way, len(spare) // (2 if shape.two_looks else 1), rng)
    stacks = [
        _interleave(shuffled(), shuffled()) if rng.random() < shape.two_looks else shuffled()
        for _ in range(way)
    ]
    shots = [_draw(shape.shot, 3 * len(stack) // 4, rng) for stack in stacks]
    if not shape.unequal:
        shots = [min(shots[0], *(len(stack) - 1 for stack in stacks))] * way

    wrong = [min(rng.randint(*shape.wrong), (shot - 1) // 2) for shot in shots]
    support = [[stack.pop() for _ in range(k - w)] for stack, k, w in zip(stacks, shots, wrong, strict=True)]
    clean = []
    for own, rows, count in zip(stacks, support, wrong, strict=True):
        clean += [True] * len(rows)
        for _ in range(count):
            sources = [outsiders] if rng.random() < shape.foreign else stacks
            if donors := [stack for stack in sources if stack is not own and len(stack) > 1]:
                rows.append(rng.choice(donors).pop())
                clean.append(False)

    queries = [
        stack[::-1][:count] for stack, count in zip(stacks, _query_counts(shape, way, rng), strict=True)
    ]
    return SampledEpisode(
        support=torch.tensor([row for rows in support for row in rows]),
        grouping=Grouping(torch.tensor([len(rows) for rows in support], device=device)),
        clean=torch.tensor(clean, device=device),
        queries=torch.tensor([row for rows in queries for row in rows]),
        truth=torch.tensor([number for number, rows in enumerate(queries) for _ in rows], device=device),
        strangers=torch.tensor(outsiders[: shape.strangers], dtype=torch.long),
    )


def _draw(bounds: tuple[int, int], most: int, rng: random.Random) -> int:
    """Log-uniform: the step from 1 to 2 matters as much as that from 10 to 20."""
    low, high = bounds[0], max(bounds[0], min(bounds[1], most))
    return min(high, max(low, int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))))


def _interleave(first: list[int], second: list[int]) -> list[int]:
    return [row for pair in zip(first, second, strict=False) for row in pair]


def _query_counts(shape: Shape, way: int, rng: random.Random) -> list[int]:
    if shape.dirichlet is None:
        return [shape.queries] * way
    shares = [rng.gammavariate(shape.dirichlet, 1) for _ in range(way)]
    drawn = rng.choices(range(way), shares, k=shape.queries * way)
    return [drawn.count(number) for number in range(way)]
