"""Holdout images that repeat a support image, and so would measure memory."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from fewsight.episode.state import FittedState
from fewsight.inference import inference
from fewsight.measure.evaluation import Labelled
from fewsight.results import Leak
from fewsight.support.near_duplicates import find_repeats


class Identified(NamedTuple):
    images: Sequence[Labelled]
    digests: Sequence[str]
    embeddings: Tensor
    dct_hashes: Tensor

    def subset(self, places: list[int]) -> "Identified":
        """Keep these places, which ascend."""
        if len(places) == len(self.images):
            return self
        images, digests = [self.images[at] for at in places], [self.digests[at] for at in places]
        return Identified(images, digests, self.embeddings[places], self.dct_hashes[places])


@inference()
def find_leaks(state: FittedState, holdout: Identified, support: Identified) -> dict[int, Leak]:
    """Find leaks, by place in the holdout. A near repeat under another label is none: it may differ by a defect."""
    if not support.images:
        return {}
    device, order, known = state.order.device, state.order.tolist(), support.images
    rows = find_repeats(
        (holdout.embeddings.to(device), holdout.dct_hashes.to(device)),
        (support.embeddings[order].to(device), support.dct_hashes[order].to(device)),
        state.space.grouping,
        fixed_camera=state.task.normal_class is not None,
    )
    by_digest, leaks = dict(zip(support.digests, known, strict=True)), {}
    for place, (image, digest, row) in enumerate(
        zip(holdout.images, holdout.digests, rows.tolist(), strict=True)
    ):
        near = known[order[row]] if row >= 0 and known[order[row]].label == image.label else None
        if repeated := by_digest.get(digest, near):
            leaks[place] = Leak(*image, repeated.name)
    return leaks
