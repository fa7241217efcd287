"""The interface of a task: it says which views of the support it needs, fits, and gives a module that answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from torch import Tensor

from fewsight.encoder.features import FrameTokens, PatchTokens, Scan
from fewsight.nn import Heads
from fewsight.nn.fitted import Fitted
from fewsight.nn.space import ClassSpace, SpaceFit
from fewsight.results import Box, Detail, Highlights, Options, Prediction, TaskName
from fewsight.support.order import SupportOrder

if TYPE_CHECKING:
    from PIL import Image

    from fewsight.encoder.base import Encoder
    from fewsight.images import Decoder, PictureSize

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
    def finder(self) -> "ObjectFinder | None":
        """Itself, if a query is a frame, and what it classifies is the crops of the objects in that."""
        return None

    @property
    def reads_levels(self) -> bool:
        """Whether it reads a deep image's levels itself, besides the view of them."""
        return False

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
class FramedTask(FittedTask, ABC):
    """A fitted task that sees a query in its own proportions, and so decodes it in its own way."""

    @property
    @abstractmethod
    def seen_as(self) -> tuple["PictureSize", int]:
        """The picture that a query is reduced to, and then the most pixels that are left of it."""

    @abstractmethod
    def decode(self, decoder: "Decoder", data: bytes) -> "Image.Image":
        """Decode a file or a stored picture as this task must see it."""


@dataclass(eq=False, kw_only=True)
class PatchReader(FramedTask):
    """A fitted task that also reads each query's patch tokens."""

    detail: Detail

    @property
    def reader(self) -> "PatchReader":
        return self

    @abstractmethod
    def score(self, *tensors: Tensor) -> PatchScores:
        """Reduce one image's `PatchTokens.tensors` to the little that its answer needs."""

    @abstractmethod
    def annotate(
        self, prediction: Prediction, number: int, scores: PatchScores, *, regions: bool
    ) -> Prediction:
        """Add the task's own fields to a prediction of the class `number`."""

    @abstractmethod
    def explain(self, number: int, scores: PatchScores, *, is_suspect: bool) -> Highlights:
        """Show which part of a support image of the class `number` was learned from."""


class Found(NamedTuple):
    """The objects in a frame, the likeliest first."""

    boxes: list[Box]
    scores: list[float]
    crop: Callable[[int], bytes]
    """Cuts one out, as a file that is classified as any query is."""
    views: Tensor  # [object, channel]: what follows the encoders' views in its embedding


@dataclass(eq=False, kw_only=True)
class ObjectFinder(FramedTask):
    """A fitted task that finds objects before it names them."""

    @property
    def finder(self) -> "ObjectFinder":
        return self

    @abstractmethod
    def scan(self, encoder: "Encoder", frame: "Image.Image") -> Tensor:
        """Give the patch tokens that `find` reads."""

    @abstractmethod
    def find(self, frame: "Image.Image", tokens: Tensor, options: Options) -> Found:
        """Raises ImageError if the frame holds too many objects."""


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

    name: ClassVar[TaskName]
    framed: ClassVar[bool] = False
    """Whether images are embedded in their own proportions rather than as squares.

    Only such a task can have `scans`, and it has one look: no glance, and no second encoder.
    """
    tokens: Mapping[int, PatchTokens] = field(default_factory=dict)
    """Of the images that `scans` names, in that order."""
    frames: Mapping[int, FrameTokens] = field(default_factory=dict)
    """Of those that `frames_to_scan` names, in that order."""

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

    def frames_to_scan(self) -> list[int]:
        """Name the frames whose patch tokens the fit needs, by their places among the images that hold its support."""
        return []

    def with_own_views(self, heads: Heads, embeddings: Tensor, *, are_rejects: bool = False) -> Tensor:
        """Add to the support's embeddings, or the rejects', the views that no encoder gives."""
        return embeddings

    @abstractmethod
    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit:
        """It is called for each look."""

    def completed(self, fitted: FittedTask) -> FittedTask:
        """Add to the last look's fit what all looks share."""
        return fitted
