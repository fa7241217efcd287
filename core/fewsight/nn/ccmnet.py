"""CCMNet, IPN's class-contextualised memory network: a query is compared with each support image in the
context of that image's classmates, which two gated recurrences read, one in each direction.

With dense gates (`paper`) it memorises its training classes on a frozen backbone. In the `general` variant all
channels share their gates, so every state is a mix of the query and the supports, and the recurrence needs only
their cosines. Its pair scores then correct the calibrated cosine classifier instead of replacing it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewsight.config import CcmnetConfig
from fewsight.nn.layers import centred, columns, mlp

Cell = Callable[[int, Tensor], Tensor]
"""The state after reading support k, given the memory."""


class Memory(NamedTuple):
    """The support side of some classes: each one's most significant images, in that order."""

    support: Tensor  # [class, shot, channel], unit vectors
    cosines: Tensor  # [class, shot, shot], between them
    weights: Tensor  # [class, shot], summing to 1; zero where a class has fewer images


def _skip_link(last: Tensor, before_last: Tensor, query: Tensor) -> Tensor:
    return (last + before_last) / 2


class Ccmnet(nn.Module):
    def __init__(self, config: CcmnetConfig) -> None:
        super().__init__()
        self.config = config
        self.carry: Callable[[Tensor, Tensor, Tensor], Tensor] = _skip_link

    def forward(self, queries: Tensor, memory: Memory, scale: Tensor) -> Tensor:
        """Unit queries [query, channel] to the pair scores' logits [query, class, shot]."""
        raise NotImplementedError

    def class_logits(self, pairs: Tensor, memory: Memory, cosine_logits: Tensor) -> Tensor:  # [query, class]
        raise NotImplementedError

    def read(self, cell: Cell, query: Tensor, memory: Memory, *, reverse: bool) -> Tensor:
        """h_k = cell(g_k, (h_{k-1} + h_{k-2}) / 2), from h_0 = h_{-1} = q. Gives [query, class, shot, state]."""
        present = memory.weights[..., None] > 0
        shots = range(memory.weights.shape[-1])
        last = before_last = query
        states = {}
        for k in reversed(shots) if reverse else shots:
            states[k] = cell(k, self.carry(last, before_last, query))
            before_last = torch.where(present[..., k, :], last, before_last)
            last = torch.where(present[..., k, :], states[k], last)
        return torch.stack([states[k] for k in shots], dim=-2)


class SharedGateCcmnet(Ccmnet):
    def __init__(self, config: CcmnetConfig) -> None:
        super().__init__(config)
        self.forwards, self.backwards = nn.Linear(3, 1), nn.Linear(3, 1)
        self.relate = mlp(8, 32, 1)

    def forward(self, queries: Tensor, memory: Memory, scale: Tensor) -> Tensor:
        direct = torch.einsum("qd,nkd->qnk", queries, memory.support)
        # A vector is held as its products with the query and with each support: [query, class, 1 + shot].
        query = F.pad(direct, (1, 0), value=1.0)
        support = torch.cat([direct[..., None], memory.cosines.expand(len(queries), -1, -1, -1)], dim=-1)
        weights = memory.weights.expand_as(direct)

        def cell(gate: nn.Module) -> Cell:
            def step(k: int, state: Tensor) -> Tensor:
                products = columns(state=state[..., 1 + k], query=direct[..., k], weight=weights[..., k])
                return state.lerp(support[..., k, :], gate(products).sigmoid())

            return step

        forwards = self.read(cell(self.forwards), query, memory, reverse=False)
        backwards = self.read(cell(self.backwards), query, memory, reverse=True)
        inputs = columns(
            query_to_image=direct,
            query_to_class=(direct * weights).sum(-1, keepdim=True),
            forwards_to_query=forwards[..., 0],
            forwards_to_image=forwards[..., 1:].diagonal(dim1=-2, dim2=-1),
            backwards_to_query=backwards[..., 0],
            backwards_to_image=backwards[..., 1:].diagonal(dim1=-2, dim2=-1),
            image_to_class=(memory.cosines @ memory.weights[..., None])[..., 0],
            weight=weights,
        )
        pairs: Tensor = self.relate(centred(inputs))[..., 0] * scale / 10  # 10 is where the scale starts
        return pairs

    def class_logits(self, pairs: Tensor, memory: Memory, cosine_logits: Tensor) -> Tensor:
        return cosine_logits + (pairs * memory.weights).sum(-1)
