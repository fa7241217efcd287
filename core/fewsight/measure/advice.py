"""The order in which to label a pool, so that each label buys the most.

An image is worth labelling by how many others it would be the best example of: greedy facility location, as in
MaxHerding (Bae et al. 2024). What is labelled already counts as covered, so every prefix of the order is a varied
batch, and what is unlike every class comes early. With classes, an image counts for more the less sure its answer is.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.nn import Heads

_SHARPNESS = 2
_SURE_WEIGHT = 0.5  # what an image with a sure answer counts for, of an unsure one's 1
_TARGETS = 1024  # coverage is measured on a sample, which keeps the cost linear in the pool
_RANKED = 256  # past this many labels the order is out of date anyway, and goes by doubt alone
_SHORTLIST = 64
_ROWS_AT_ONCE = 2048


@inference()
def labelling_order(heads: Heads, pool: Tensor, labelled: Tensor, state: FittedState | None) -> list[int]:
    """Give the pool's places in the order to label them. `pool` and `labelled` are embeddings."""
    pool = pool.to(state.order.device) if state else pool
    doubt = _doubt(state, pool)
    everyone = torch.cat([pool, labelled.to(pool)]).float()
    points = heads.summary(everyone - everyone.mean(0))
    sample = torch.linspace(0, len(pool) - 1, min(_TARGETS, len(pool)), device=pool.device).long()
    likeness = torch.cat(
        [(some @ points[sample].T).relu() ** _SHARPNESS for some in points.split(_ROWS_AT_ONCE)]
    )
    likeness *= _SURE_WEIGHT + (1 - _SURE_WEIGHT) * doubt[sample]
    covered, likeness = F.pad(likeness[len(pool) :], (0, 0, 0, 1)).amax(0), likeness[: len(pool)]

    gains = (likeness - covered).relu().sum(1)
    order: list[int] = []
    while len(order) < min(_RANKED, len(pool)):
        # Gains only fall, so it is enough to bring the highest up to date, until one of those still leads.
        highest = gains.topk(min(_SHORTLIST, len(pool) - len(order))).indices
        gains[highest] = (likeness[highest] - covered).relu().sum(1)
        if (best := int(gains.argmax())) in highest:
            order.append(best)
            covered, gains[best] = covered.maximum(likeness[best]), -1
    chosen = set(order)
    return order + [
        place for place in doubt.argsort(descending=True, stable=True).tolist() if place not in chosen
    ]


def _doubt(state: FittedState | None, pool: Tensor) -> Tensor:  # [image], from 0 to 1
    """It is the first encoder's, since the second would cost too much on a whole pool."""
    if state is None or not state.space.grouping.way:
        return pool.new_ones(len(pool), dtype=torch.float32)
    task = (state.first or state).task
    space, doubts = task.space, []
    for some in pool.split(_ROWS_AT_ONCE):
        scores = space.scores(space.project(some))
        confidence = (task.logit_scale * space.calibration.scale * scores).softmax(1).amax(1)
        doubts.append(1 - confidence * (4 * space.calibration.familiarity(scores.amax(1))).clamp_max(1))
    return torch.cat(doubts)
