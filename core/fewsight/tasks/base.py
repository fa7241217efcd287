"""The interface of a task: it says which views of the support it needs, fits, and gives a module that answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from torch import Tensor

from fewsight.encoder.features import PatchTokens, Scan
from fewsight.nn import Heads
from fewsight.nn.cosine import Prototypes
from fewsight.nn.fitted import Fitted
from fewsight.nn.space import ClassSpace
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

    def forward(self, embeddings: Tensor, *tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Give probabilities [query, class] and familiarities [query]: the global stage of `icrl`, without rejects.

        A reader takes one query, and its `PatchTokens`' tensors as `tokens`.
        """
        scores = [self.reader.score(*tokens)] if self.reader else []
        cosines = self.space.scores(self.space.project(embeddings))
        logits = self.logits(self.space.calibration.scale * cosines, scores)
        familiarity = self.space.calibration.familiarity(cosines.amax(1))
        return logits.softmax(1), self.familiarity(familiarity, logits.argmax(1), scores)

    def logits(self, whole: Tensor, scores: Sequence[PatchScores]) -> Tensor:  # [query, class]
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
    space: ClassSpace
    prototypes: Prototypes


class TaskFit(NamedTuple):
    """A fitted task, and what it makes of each support image. The tensors are `FittedState`'s, by [row]."""

    task: FittedTask
    guesses: Tensor
    significance: Tensor
    suspect: Tensor
    doubt: Tensor
    rival: Tensor
    warnings: tuple[tuple[str, str], ...]
    may_glance: bool = False


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A task with an episode's settings, before the fit. Images go by their places in the support as given."""

    framed: ClassVar[bool] = False
    """Whether images are embedded in their own proportions, from detailed pictures, rather than as squares."""
    tokens: Mapping[int, PatchTokens] = field(default_factory=dict)
    """Of the images that `scans` names, in that order."""

    def order(self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None) -> SupportOrder:
        return SupportOrder.of(embeddings, labels, dct_hashes)

    def scans(
        self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None
    ) -> dict[int, list[Scan]]:
        """Name the support images whose patch tokens the fit needs, and which of their scans."""
        return {}

    @abstractmethod
    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit: ...
