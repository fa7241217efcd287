"""What `fit` learns of an episode: an immutable value that can be cached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from fewsight.datasets.listing import LayoutError
from fewsight.nn.fitted import Fitted
from fewsight.nn.rejects import Rejects
from fewsight.nn.space import ClassSpace
from fewsight.nn.transduction import Refined
from fewsight.tasks import FittedTask


@dataclass(eq=False)
class Glance(Fitted):
    task: FittedTask  # of the support at the glance's size
    sure_from: Tensor  # []: the confidence above which it answers


@dataclass(eq=False, kw_only=True)
class FittedState(Fitted):
    """A fitted episode. Tensors of [image] follow the order in which the support was given."""

    classes: tuple[str, ...]
    """In an order that follows from their images, so that no answer depends on a name."""
    warnings: tuple[tuple[str, str], ...]
    """Each a code and a message."""
    task: FittedTask
    rejects: Rejects | None
    glance: Glance | None  # if the support shows that it is safe, and saves time
    refined: Refined | None  # by the pool, for the queries that ask for that
    order: Tensor  # [row of `space`]: its place in the support as given
    guesses: Tensor  # [row of `space`]: the class it gets when left out, or -1 if it can't be
    significance: Tensor  # [image]: the chance that its label is right, as its task judges that
    weight: Tensor  # [image]
    suspect: Tensor  # [image]
    doubt: Tensor  # [image]: the higher, the likelier misfiled
    rival: Tensor  # [image]: the other class that it is most like, or -1
    near_duplicates: Tensor  # [image]: the number of its group of near-duplicates

    @property
    def space(self) -> ClassSpace:
        return self.task.space

    def at_a_glance(self) -> Self:
        """Give the same episode with the glance's classifier in place of its own."""
        assert self.glance
        return replace(self, task=self.glance.task)

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raises LayoutError for a class that the episode lacks."""
        if unknown := set(classes).difference(self.classes):
            raise LayoutError(
                "class_not_found", f"`classes` names {min(unknown)[:200]!r}, and there is no such class."
            )

    def excluded(self, classes: Sequence[str] | None) -> Tensor:  # [class], bool
        """Mark the classes that don't compete when only `classes` do."""
        if classes is None:
            return self.order.new_zeros(len(self.classes), dtype=torch.bool)
        self.check_classes(classes)
        wanted = set(classes)
        return self.order.new_tensor([label not in wanted for label in self.classes], dtype=torch.bool)

    def named(self, labels: Sequence[str]) -> Self:
        """Rename its classes to the labels that its support has now. Nothing else depends on them."""
        firsts = self.order[self.space.grouping.starts].tolist()
        return replace(self, classes=tuple(labels[place] for place in firsts))

    def more_like(self) -> list[str | None]:  # [image]
        return [None if number < 0 else self.classes[number] for number in self.rival.tolist()]
