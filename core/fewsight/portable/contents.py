"""What goes into an export, and what comes out. Importing this doesn't load the exporter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from torch import Tensor

from fewsight.episode.decide import top_support_places
from fewsight.episode.state import FittedState
from fewsight.results import Annotation, Metadata, Options

Truth: TypeAlias = str | Sequence[Annotation]
"""An image's label, or a frame's objects."""


class Fit(NamedTuple):
    """All that is particular to an episode."""

    state: FittedState
    patches: Mapping[int, Tensor]  # of the support images that `compared` names
    options: Options


class Source(NamedTuple):
    """Where an episode comes from."""

    checkpoint: str | Path
    fingerprint: str
    task: str
    precision: str  # in which its support was embedded
    metadata: Mapping[str, Metadata]  # of its classes
    episode: str | None = None
    version: int | None = None


class HeldOut(NamedTuple):
    picture: bytes
    truth: Truth


def compared(state: FittedState) -> list[list[int]]:
    """For each class, the support images whose patches the local stage may read."""
    way = state.space.grouping.way
    return [top_support_places(state, number) for number in range(way)] if way > 1 else []
