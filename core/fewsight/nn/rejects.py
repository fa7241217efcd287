"""Examples of what is none of the classes. A query that is nearer one of them than its class's images is unknown."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fewsight.nn.fitted import Fitted

_AT_A_TIE = torch.tensor(0.05).logit().item()  # the familiarity at which an answer is unknown by default
_STEEPNESS = 60
_MEMBERS_KEPT = 0.96


@dataclass(eq=False)
class Rejects(Fitted):
    images: Tensor  # [reject, channel]: in the episode's space, float16
    allowance: Tensor  # []: by how much a reject must be the nearer

    @classmethod
    def fit(cls, rejects: Tensor, members: Tensor, to_classmate: Tensor) -> Self:
        """Set the margin so that rejects which lie among the classes' own `members` don't turn those away."""
        margins = (members @ rejects.T).amax(1) - to_classmate
        allowance = (
            margins.quantile(_MEMBERS_KEPT, interpolation="lower").relu()
            if len(margins)
            else rejects.new_zeros(())
        )
        return cls(rejects.half(), allowance)

    def familiarity(self, queries: Tensor, to_member: Tensor) -> Tensor:  # [query]
        margins = (queries @ self.images.float().T).amax(1) - to_member - self.allowance
        return (_AT_A_TIE - _STEEPNESS * margins).sigmoid()
