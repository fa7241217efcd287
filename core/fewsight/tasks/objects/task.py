"""Finding objects as a task. Its support is their crops, which are fitted as any classifier's images are."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_high

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.datasets.marks import MarkedSupport
from fewsight.encoder.base import Encoder
from fewsight.encoder.features import FrameTokens
from fewsight.errors import ImageError
from fewsight.images import FRAME, Decoder, PictureSize, resized
from fewsight.images.parts import object_crop
from fewsight.inference import inference
from fewsight.nn import Heads
from fewsight.nn.geometry import GEOMETRY, geometry
from fewsight.results import Box, Options
from fewsight.tasks.base import FittedTask, Found, ObjectFinder, TaskFit, WholeImageFit
from fewsight.tasks.classify.task import Classification
from fewsight.tasks.objects.boxes import as_tensor
from fewsight.tasks.objects.finder import CELLS, Finder
from fewsight.tasks.objects.training import MarkedTokens, train_finder

PATCHES = 784
MOST_FRAMES = 100
"""That the finder learns from. Its training has a fixed length, so more would teach it little."""

_TOKENS_OF_A_CROP = 64  # which take as many bytes as its features
_UNMARKED = (
    "images_without_boxes",
    "Some support images have no boxes, so each is taken as a close-up of one object of its class. If they show "
    "more than that, give them `boxes` or `objects`.",
)


@dataclass(frozen=True, kw_only=True)
class Objects(Classification):
    name = "objects"

    marked: MarkedSupport

    def token_count(self, sizes: Mapping[str, int]) -> int:
        return 2 * PATCHES * min(MOST_FRAMES, len(self.marked.frames)) + _TOKENS_OF_A_CROP * len(
            self.marked.examples
        )

    def frames_to_scan(self) -> list[int]:
        """Their order and their labels don't matter. The classes take turns, so a rare one is never left out."""
        seen: dict[str | None, int] = {}
        turns: dict[int, int] = {}
        for place, frame in sorted(self.marked.frames.items(), key=lambda each: each[1].digest):
            labels: set[str | None] = {each.label for each in frame.objects} or {None}
            turns[place] = min(seen.get(label, 0) for label in labels)
            seen |= {label: seen.get(label, 0) + 1 for label in labels}
        chosen = set(sorted(turns, key=turns.__getitem__)[:MOST_FRAMES])
        return [place for place in turns if place in chosen]

    def with_own_views(self, heads: Heads, embeddings: Tensor, *, are_rejects: bool = False) -> Tensor:
        """A reject has no box, and gets the mean of the support's views."""
        if self._has_close_ups or not heads.config.takes_any_view:
            return embeddings
        views = geometry(as_tensor(each.part for each in self.marked.examples))
        views = views.mean(0).expand(len(embeddings), -1) if are_rejects else views
        return torch.cat([embeddings, views.to(embeddings)], 1)

    def fit(self, heads: Heads, whole: WholeImageFit) -> TaskFit:
        fitted = super().fit(heads, whole)
        return fitted._replace(warnings=fitted.warnings + (_UNMARKED,) * self._has_close_ups)

    def completed(self, fitted: FittedTask) -> FittedTask:
        frames = [
            MarkedTokens(
                scan.tokens.cpu(),
                scan.cells,
                as_tensor(sorted(e.box for e in self.marked.frames[place].objects)),
            )
            for place, scan in self.frames.items()
        ]
        return FittedObjects(
            space=fitted.space,
            logit_scale=fitted.logit_scale,
            boxes=train_finder(frames).to(fitted.logit_scale.device),
            pixels=median_high(scan.pixels for scan in self.frames.values()),
        )

    @property
    def _has_close_ups(self) -> bool:
        return not all(each.box for each in self.marked.examples)


@dataclass(eq=False, kw_only=True)
class FittedObjects(ObjectFinder):
    boxes: Finder
    pixels: int  # of the support's usual picture

    @property
    def seen_as(self) -> tuple[PictureSize, int]:
        """No sharper than the support, or every crop would look unfamiliar."""
        return FRAME, self.pixels

    def decode(self, decoder: Decoder, data: bytes) -> Image.Image:
        return decoder.shrunk(data, *self.seen_as)

    def scan(self, encoder: Encoder, frame: Image.Image) -> Tensor:
        return _tokens(encoder, frame)

    @inference()
    def find(self, frame: Image.Image, tokens: Tensor, options: Options) -> Found:
        device = self.logit_scale.device
        boxes, scores = self.boxes(tokens.to(device), _cells(frame, tokens).to(device))
        if (count := int((scores >= max(options.min_score, Options.min_score)).sum())) > options.max_objects:
            raise ImageError(
                "too_many_objects", f"The frame has {count:,} objects; the limit is {options.max_objects:,}."
            )
        kept = ((scores >= options.min_score) & (scores > 0)).nonzero()[: options.max_objects, 0]
        corners: list[Box] = list(map(tuple, boxes[kept].tolist()))
        views = self.own_views(boxes[kept])
        return Found(
            corners, scores[kept].tolist(), lambda number: object_crop(frame, corners[number]), views
        )

    def own_views(self, boxes: Tensor) -> Tensor:  # [box, channel]
        return geometry(boxes)[:, : None if GEOMETRY[0].kind in self.space.mix.kinds else 0]


def scan_frame(encoder: Encoder, frame: Image.Image) -> FrameTokens:
    """Of a support frame's picture."""
    views = frame, frame.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    tokens = torch.stack([_tokens(encoder, view) for view in views])
    return FrameTokens(tokens, _cells(frame, tokens[0]), frame.width * frame.height)


def _tokens(encoder: Encoder, frame: Image.Image) -> Tensor:
    pixels = resized(frame, encoder.frame(frame.size, PATCHES))
    return encoder.scan(np.ascontiguousarray(pixels), whole=False)[0]


def _cells(frame: Image.Image, tokens: Tensor) -> Tensor:
    size = CELLS * tokens.shape[1], CELLS * tokens.shape[0]
    return torch.tensor(np.asarray(frame.resize(size, Image.Resampling.BOX))).permute(2, 0, 1).contiguous()
