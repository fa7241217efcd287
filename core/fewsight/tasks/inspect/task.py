"""Inspection as a task: what it needs, and what its fit says of the support."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import torch
from torch import Tensor

from fewsight.datasets.listing import LayoutError, LayoutLimitError
from fewsight.encoder.features import Scan, scans_for
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.results import NORMAL_SHARE, PATCHES, Box, Detail
from fewsight.support.order import SupportOrder
from fewsight.tasks.base import NOT_APART, Task, TaskFit, WholeImageFit
from fewsight.tasks.inspect.fit import PatchSupport, fit_inspector
from fewsight.tasks.inspect.selection import read_counts, select, turned_count
from fewsight.tasks.inspect.vetting import SUSPECT_BELOW

MOST_CLASSES = 100
_WEAK = (
    "weak_episode",
    f"{NOT_APART} Check the labels, add images, mark the defects with `boxes`, or set `detail` to high.",
)
_ONE_NORMAL = (
    "weak_episode",
    "One normal image can't show how normal images vary, so `anomaly` is a guess. Add more.",
)
_PIXELS_OF_A_PATCH = 14 * 14


@dataclass(frozen=True, kw_only=True)
class Inspection(Task):
    name = "inspect"
    framed = True

    normal: str
    detail: Detail
    boxes: Mapping[int, Sequence[Box]]
    normal_share: float | None

    @property
    def named_classes(self) -> tuple[str, ...]:
        return (self.normal,)

    def check(self, classes: Collection[str]) -> None:
        if self.normal not in classes:
            raise LayoutError("class_not_found", f"`normal` is {self.normal!r}, and there is no such class.")
        if len(classes) > MOST_CLASSES:
            raise LayoutLimitError(
                "too_many_classes",
                f"There are {len(classes):,} classes; with `normal` the limit is {MOST_CLASSES}.",
            )

    def token_count(self, sizes: Mapping[str, int]) -> int:
        counts = read_counts(sizes, self.normal, self.detail)
        turned = sum(min(counts[label], turned_count(len(sizes))) for label in sizes if label != self.normal)
        upright = PATCHES["standard"] + (PATCHES["high"] if self.detail == "high" else 0)
        return sum(counts.values()) * upright + 3 * turned * PATCHES["standard"]

    def order(self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None) -> SupportOrder:
        return SupportOrder.of(embeddings, labels, dct_hashes, fixed_camera=True)

    @inference()
    def scans(
        self, embeddings: Tensor, labels: Sequence[str], dct_hashes: Tensor | None
    ) -> dict[int, list[Scan]]:
        self.check(sizes := Counter(labels))
        counts, turned = read_counts(sizes, self.normal, self.detail), turned_count(len(sizes))
        selected = select(self.order(embeddings, labels, dct_hashes), embeddings, counts, self.boxes)
        return {
            place: scans_for(self.detail, turned=label != self.normal and rank < turned)
            for label, places in selected.items()
            for rank, place in enumerate(places)
        }

    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit:
        """An image that isn't read patch by patch is judged as a whole, as in a classification."""
        ordered, embeddings, (space, *_) = whole
        _, prototypes = heads.cosine(space.unweighted(embeddings))
        inspector, rows, of_rows, guessed, is_weak = fit_inspector(
            ordered,
            PatchSupport(
                self.normal, self.normal_share or NORMAL_SHARE, self.detail, self.boxes, self.tokens
            ),
            space,
            space.calibration.logits(prototypes.left_out(ordered.group)),
        )
        significance = space.significance[ordered.group].index_put((rows,), of_rows)
        guesses = torch.full_like(ordered.group, -1).index_put((rows,), guessed)
        is_misread = (guesses >= 0) & (guesses != ordered.grouping.index)
        weak = _WEAK if space.grouping.way > 1 else _ONE_NORMAL
        return TaskFit(
            inspector,
            guesses=guesses,
            significance=significance,
            suspect=significance < SUSPECT_BELOW,
            doubt=1 - significance,
            rival=torch.where(is_misread, guesses, space.left_out(prototypes).rival[ordered.group]),
            warnings=(weak,) * is_weak + self._of_small_pictures(),
        )

    def _of_small_pictures(self) -> tuple[tuple[str, str], ...]:
        held = round(median(each.pixels for each in self.tokens.values()))
        if held >= 0.75 * (wanted := PATCHES[self.detail] * _PIXELS_OF_A_PATCH):
            return ()
        message = (
            f"The pictures are too small for {self.detail} detail: they have about {held:,} pixels, and are enlarged "
            f"to {wanted:,}. If the originals are larger, add the same files to their classes again: each "
            "replaces its small picture, and keeps its boxes."
        )
        return (("small_pictures", message),)
