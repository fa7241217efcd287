"""What `fit` learns of an episode: an immutable value that can be cached."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from fewsight.datasets.listing import LayoutError
from fewsight.nn.fitted import Fitted
from fewsight.nn.rejects import Rejects
from fewsight.nn.space import ClassSpace
from fewsight.nn.transduction import Refined
from fewsight.nn.words import Words
from fewsight.tasks import FittedTask


@dataclass(eq=False)
class EarlyExit(Fitted):
    """The classifier of a look that may answer before the last one."""

    task: FittedTask
    rejects: Rejects | None
    sure_from: Tensor  # []: the confidence above which it answers


@dataclass(eq=False, kw_only=True)
class FittedState(Fitted):
    """A fitted episode. Tensors of [image] follow the order in which the support was given."""

    classes: tuple[str, ...]
    """In an order that follows from their images, so that no answer depends on a name. Any without come last."""
    warnings: tuple[tuple[str, str], ...]
    """Each a code and a message."""
    task: FittedTask
    rejects: Rejects | None
    words: Words | None
    second: Literal["unused", "wanted", "used"]  # the second encoder
    first: EarlyExit | None  # without that encoder, if it is used
    glance: EarlyExit | None  # if the support shows that it is safe, and saves time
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

    @property
    def has_all_images(self) -> bool:
        """Whether no class has only words."""
        return self.space.grouping.way == len(self.classes)

    @property
    def views(self) -> dict[str, float]:
        """Each kind of evidence with its share of the decision, the largest first."""
        of_words = float(self.words.share) if self.words else 0
        shares = {kind: (1 - of_words) * share for kind, share in self.task.views.items()} | {
            "words": of_words
        }
        ranked = sorted(shares.items(), key=lambda pair: -pair[1])
        return {kind: rounded for kind, share in ranked if (rounded := round(share, 4))}

    @property
    def for_guessing(self) -> Self:
        """The same without the second encoder, which would cost too much on a whole pool, unless words need it."""
        return self.by(self.first) if self.first and not self.words else self

    def by(self, early: EarlyExit) -> Self:
        """Give the same episode with an earlier look's classifier in place of its own."""
        return replace(self, task=early.task, rejects=early.rejects, words=None, second="unused")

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
        """Rename the classes that have images to the labels that those have now."""
        firsts = self.order[self.space.grouping.starts].tolist()
        return replace(self, classes=(*(labels[place] for place in firsts), *self.classes[len(firsts) :]))

    def more_like(self) -> list[str | None]:  # [image]
        return [None if number < 0 else self.classes[number] for number in self.rival.tolist()]
