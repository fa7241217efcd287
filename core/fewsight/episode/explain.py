"""Which part of a support image its class was learned from."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fewsight.episode.decide import leading_places
from fewsight.episode.highlights import highlights, of_favour
from fewsight.episode.inspector import Reading
from fewsight.episode.state import FittedState
from fewsight.heads.dn4 import favour
from fewsight.inference import inference
from fewsight.results import Highlights


def against_normal(state: FittedState, place: int, reading: Reading) -> Highlights:
    """With a normal class: what is wrong in it."""
    assert state.inspector is not None
    is_normal = _class_of(state, place) == int(state.inspector.classes[0])
    heat = state.inspector.heat(reading)
    return highlights(heat, has_regions=not is_normal or bool(state.suspect[place]))


@inference()
def sides_for(state: FittedState, place: int) -> list[list[int]]:
    """Without one: the images to compare it with, of its own class and of the nearest other."""
    own = _class_of(state, place)
    scores = state.space.scores(state.space.support[state.order == place].float())[0]
    scores[own] = torch.inf
    first, *second = (
        leading_places(state, number) for number in scores.topk(min(2, len(scores))).indices.tolist()
    )
    return [[other for other in first if state.twins[other] != state.twins[place]] or first, *second]


@inference()
def against_rival(place: int, sides: Sequence[Sequence[int]], patches: Mapping[int, Tensor]) -> Highlights:
    return of_favour(favour(patches[place], [torch.stack([patches[at] for at in side]) for side in sides]))


def _class_of(state: FittedState, place: int) -> int:
    return int(state.space.grouping.index[state.order == place])
