"""The heads as the papers print them, and the papers' ablations. No shipped checkpoint uses them.

They are imported only for a checkpoint that names one. They stay in the core so that such a checkpoint can be served.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.config import AirnConfig, CcmnetConfig
from fewsight.nn.airn import MIN_SIGNIFICANCE, Airn
from fewsight.nn.ccmnet import Ccmnet, Cell, Memory, SharedGateCcmnet
from fewsight.nn.cosine import Prototypes
from fewsight.nn.dn4 import dn4, patch_cosines
from fewsight.nn.grouping import Grouping
from fewsight.nn.views import Mix, ViewMixer


class SingleView(ViewMixer):
    """The embedding as it is."""

    def forward(self, embeddings: Tensor, grouping: Grouping, unrelated: Tensor | slice = slice(None)) -> Mix:
        return self.unfitted(embeddings)


class PaperAirn(Airn):
    """a = sigmoid(W₄ ReLU(W₃ v)). Classes of another size than it was trained for get equal weights."""

    def __init__(self, shots: int) -> None:
        super().__init__()
        self.shots = shots
        self.revalue = nn.Sequential(nn.Linear(shots, 4 * shots), nn.ReLU(), nn.Linear(4 * shots, shots))

    def forward(self, prototypes: Prototypes) -> Tensor:
        grouping, summary = prototypes.grouping, prototypes.support.mean(1)
        significance = torch.ones_like(summary)
        # Read in sorted order, so that the order of upload doesn't matter.
        rows = grouping.ranked(summary, self.shots)[grouping.sizes == self.shots]
        if not len(rows):
            return significance
        return significance.index_put(
            (rows,), self.revalue(summary[rows]).sigmoid().clamp_min(MIN_SIGNIFICANCE)
        )

    def warnings(self, grouping: Grouping) -> tuple[tuple[str, str], ...]:
        if not ((grouping.sizes != self.shots) & (grouping.sizes > 1)).any():
            return ()
        message = (
            f"This checkpoint weighs classes of exactly {self.shots} images; the others get equal weights."
        )
        return (("equal_weights", message),)


class SimilarityAirn(Airn):
    """The paper's first ablation: weights from the cosine to the class's mean."""

    def forward(self, prototypes: Prototypes) -> Tensor:
        means = prototypes.directions[prototypes.grouping.index]
        return ((prototypes.support * means).sum(1) - 1).exp()


class AttentionAirn(Airn):
    """The paper's second ablation: each image scores itself."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.score = nn.Linear(channels, 1)

    def forward(self, prototypes: Prototypes) -> Tensor:
        significance: Tensor = self.score(prototypes.support)[:, 0].sigmoid().clamp_min(MIN_SIGNIFICANCE)
        return significance


class Gru(nn.Module):
    """A GRU whose input is projected once, however many queries it is read for."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(channels, 3 * channels)
        self.from_memory = nn.Linear(channels, 3 * channels)

    def cell(self, support: Tensor) -> Cell:
        inputs = self.from_input(support)

        def step(k: int, memory: Tensor) -> Tensor:
            reset, keep, new = inputs[..., k, :].chunk(3, dim=-1)
            memory_reset, memory_keep, memory_new = self.from_memory(memory).chunk(3, dim=-1)
            candidate = (new + (reset + memory_reset).sigmoid() * memory_new).tanh()
            state: Tensor = candidate + (keep + memory_keep).sigmoid() * (memory - candidate)
            return state

        return step


class DenseCcmnet(Ccmnet):
    mean: Tensor
    variance: Tensor

    def __init__(self, config: CcmnetConfig, channels: int) -> None:
        super().__init__(config)
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.tensor(1 / channels))
        self.forwards, self.backwards = Gru(channels), Gru(channels)
        self.relate = nn.Sequential(
            nn.Linear(2 * channels, channels), nn.ReLU(), nn.Linear(channels, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, queries: Tensor, memory: Memory, scale: Tensor) -> Tensor:
        if self.training:  # running statistics only: an episode's own would let its queries see each other
            self.mean.lerp_(queries.mean(0), 0.01)
            self.variance.lerp_((queries - self.mean).square().mean(), 0.01)
        query, support = ((x - self.mean) * self.variance.rsqrt() for x in (queries, memory.support))
        query = query.unsqueeze(-2)
        states = [
            self.read(gru.cell(support), query, memory, reverse=gru is self.backwards)
            for gru in (self.forwards, self.backwards)
        ]
        pairs: Tensor = self.relate(torch.cat(states, dim=-1))[..., 0]
        return pairs

    def class_logits(self, pairs: Tensor, memory: Memory, cosine_logits: Tensor) -> Tensor:
        """log S, with S the mean pair score. The probabilities' ratio is then the paper's τ."""
        present = memory.weights > 0
        return (F.logsigmoid(pairs) + (present / present.sum(-1, keepdim=True)).log()).logsumexp(-1)


class LocalStage(nn.Module):
    """DN4 decides alone."""

    def forward(self, query: Tensor, first: Tensor, second: Tensor, margin: Tensor, scale: Tensor) -> Tensor:
        group = min(first.shape[0], second.shape[0])
        ahead, behind = (
            dn4(patch_cosines(query.float(), support.float()), group) for support in (first, second)
        )
        return scale * (ahead - behind)


def make_airn(config: AirnConfig, channels: int) -> Airn:
    match config.variant:
        case "paper":
            return PaperAirn(config.shots)
        case "similarity":
            return SimilarityAirn()
        case "attention":
            return AttentionAirn(channels)
        case _:
            return Airn()


def make_ccmnet(config: CcmnetConfig, channels: int) -> Ccmnet:
    ccmnet = SharedGateCcmnet(config) if config.variant == "general" else DenseCcmnet(config, channels)
    if not config.context:
        ccmnet.carry = _without_context
    elif not config.skip_link:
        ccmnet.carry = _without_skip_link
    return ccmnet


def _without_context(last: Tensor, before_last: Tensor, query: Tensor) -> Tensor:
    return query


def _without_skip_link(last: Tensor, before_last: Tensor, query: Tensor) -> Tensor:
    return last
