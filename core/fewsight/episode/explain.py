"""Which part of a support image its class was learned from."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fewsight.episode.decide import top_support_places
from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.nn.dn4 import favour
from fewsight.results import Highlights
from fewsight.tasks.base import PatchScores
from fewsight.tasks.highlights import of_favour


@inference()
def by_reader(state: FittedState, place: int, scores: PatchScores) -> Highlights:
    """Ask a task that reads patch tokens."""
    assert state.task.reader
    return state.task.reader.explain(_class_of(state, place), scores, is_suspect=bool(state.suspect[place]))


@inference()
def sides_for(state: FittedState, place: int) -> list[list[int]]:
    """Name the images to compare it with: of its own class and of the nearest other."""
    own = _class_of(state, place)
    scores = state.space.scores(state.space.support[state.order == place].float())[0]
    scores[own] = torch.inf
    first, *second = (
        top_support_places(state, number) for number in scores.topk(min(2, len(scores))).indices.tolist()
    )
    return [
        [other for other in first if state.near_duplicates[other] != state.near_duplicates[place]] or first,
        *second,
    ]


@inference()
def against_rival(place: int, sides: Sequence[Sequence[int]], patches: Mapping[int, Tensor]) -> Highlights:
    return of_favour(favour(patches[place], [torch.stack([patches[at] for at in side]) for side in sides]))


def _class_of(state: FittedState, place: int) -> int:
    return int(state.space.grouping.index[state.order == place])
