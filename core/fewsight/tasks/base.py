"""The interface of a task: it says which views of the support it needs, fits, and gives a module that answers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from torch import Tensor

from fewsight.encoder.features import PatchTokens, Scan
from fewsight.nn import Heads
from fewsight.nn.fitted import Fitted
from fewsight.nn.space import ClassSpace, SpaceFit
from fewsight.results import Detail, Highlights, Prediction
from fewsight.support.order import SupportOrder

if TYPE_CHECKING:
    from PIL import Image

    from fewsight.images import Decoder

PatchScores: TypeAlias = Any
"""What a `PatchReader` keeps of one image's patch tokens: a tuple of tensors, which only that task reads."""

NOT_APART = (
    "Left out in turn, the support images are told apart little better than by chance, so answers are unsure."
)
WEAK_SKILL = 0.35
"""Under this share of the way from chance to perfect accuracy, an episode warns `weak_episode`."""


@dataclass(eq=False, kw_only=True)
class FittedTask(Fitted):
    """A fitted task. This one answers from the whole image alone."""

    space: ClassSpace
    logit_scale: Tensor  # []: the factor on the whole image's logits that the support bears out

    @property
    def reader(self) -> "PatchReader | None":
        """Itself, if it also needs each query's patch tokens."""
        return None

    @property
    def normal_class(self) -> int | None:
        """The number of the class whose images pass, if there is one."""
        return None

    @property
    def views(self) -> dict[str, float]:
        """Each kind of evidence, and its share of the decision."""
        return self.space.mix.by_kind()

    def forward(self, whole: Tensor, scores: Sequence[PatchScores]) -> Tensor:  # [query, class]
        """Give the task's logits, from the whole images' and each query's patch scores."""
        return self.logit_scale * whole

    def familiarity(
        self, whole: Tensor, predicted: Tensor, scores: Sequence[PatchScores]
    ) -> Tensor:  # [query]
        """Give each query's familiarity as a member of its predicted class, from the whole image's."""
        return whole


@dataclass(eq=False, kw_only=True)
class PatchReader(FittedTask, ABC):
    """A fitted task that also reads each query's patch tokens."""

    detail: Detail

    @property
    def reader(self) -> "PatchReader":
        return self

    @abstractmethod
    def decode(self, decoder: "Decoder", data: bytes) -> "Image.Image":
        """Decode a file or a stored picture as this task must see it."""

    @abstractmethod
    def score(self, *tokens: Tensor) -> PatchScores:
        """Reduce one image's patch tokens, at each scale, to the little that its answer needs."""

    @abstractmethod
    def annotate(
        self, prediction: Prediction, number: int, scores: PatchScores, *, regions: bool
    ) -> Prediction:
        """Add the task's own fields to a prediction of the class `number`."""

    @abstractmethod
    def explain(self, number: int, scores: PatchScores, *, is_suspect: bool) -> Highlights:
        """Show which part of a support image of the class `number` was learned from."""


class WholeImageFit(NamedTuple):
    """What every task starts from. It is learned from one image of each group of near-duplicates."""

    ordered: SupportOrder
    embeddings: Tensor  # [group, channel]
    fitted: SpaceFit


class TaskFit(NamedTuple):
    """A fitted task, and what it makes of each support image. The tensors are `FittedState`'s, by [row]."""

    task: FittedTask
    guesses: Tensor
    significance: Tensor
    suspect: Tensor
    doubt: Tensor
    rival: Tensor
    warnings: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A task with an episode's settings, before the fit. Images go by their places in the support as given."""

    framed: ClassVar[bool] = False
    """Whether images are embedded in their own proportions rather than as squares.

    Only such a task can have `scans`, and it has one look: no glance, and no second encoder.
    """
    tokens: Mapping[int, PatchTokens] = field(default_factory=dict)
    """Of the images that `scans` names, in that order."""

    @property
    def named_classes(self) -> tuple[str, ...]:
        """The classes that its settings name, each for a part of its own. No other label matters to a fit."""
        return ()

    def check(self, classes: Collection[str]) -> None:  # noqa: B027
        """Raise LayoutError if it can't be fitted to a support with these classes."""

    def token_count(self, sizes: Mapping[str, int]) -> int:
        """Estimate how many patch tokens its `scans` hold, for a support with so many images in each class."""
        return 0

    def order(self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None) -> SupportOrder:
        return SupportOrder.of(embeddings, labels, dct_hashes)

    def scans(
        self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None
    ) -> dict[int, list[Scan]]:
        """Name the support images whose patch tokens the fit needs, and which of their scans."""
        return {}

    @abstractmethod
    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit: ...
