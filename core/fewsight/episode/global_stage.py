"""The global stage, as one module from tensors to tensors. It serves, and `torch.export` takes it for one query."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError
from fewsight.nn import Heads
from fewsight.nn.calibration import LEVELS
from fewsight.nn.ccmnet import Ccmnet
from fewsight.nn.fitted import Fitted
from fewsight.nn.rejects import Rejects
from fewsight.nn.transduction import Refined, transduce
from fewsight.nn.words import Words
from fewsight.results import Options
from fewsight.tasks.base import FittedTask, PatchScores

SHORTLIST = 8
"""CCMNet reads this many classes for a query, the nearest by cosine."""
_CHUNK = 16
_OUT = -1e4  # the logit of a class that doesn't compete, while it must be finite
_UNSEEN = LEVELS.index(0.1)  # a class of only words scores as a true member does at this level


class GlobalOutput(NamedTuple):
    logits: Tensor  # [query, class]
    probabilities: Tensor  # [query, class]
    familiarity: Tensor  # [query]: as a member of its most probable class
    whole_familiarity: Tensor  # [query]: of the whole image alone, whichever class it gets
    projected: Tensor  # [query, channel]


@dataclass(eq=False, kw_only=True)
class GlobalStage(Fitted):
    """A fitted task under some options. It isn't stored, since CCMNet's weights are the checkpoint's."""

    task: FittedTask
    rejects: Rejects | None
    refined: Refined | None
    words: Words | None
    ccmnet: Ccmnet | None  # for `ipn`
    excluded: Tensor  # [class], bool
    competing: int  # the classes that aren't
    transductive: bool

    @classmethod
    def of(cls, heads: Heads, state: FittedState, options: Options) -> Self:
        ccmnet = None
        if options.method == "ipn":
            if heads.ccmnet is None:
                raise FewsightError(
                    "This checkpoint has no head for the ipn method; `fewsight-train ipn` adds one."
                )
            # With one shot, no image has a context to be read in, and the correction would only flatten the logits.
            if heads.ccmnet.config.variant != "general" or state.space.top_support.shape[1] > 1:
                ccmnet = heads.ccmnet
        return cls(
            task=state.task,
            rejects=state.rejects,
            refined=state.refined,
            words=state.words,
            ccmnet=ccmnet,
            excluded=state.excluded(options.classes),
            competing=len(set(options.classes)) if options.classes else len(state.classes),
            transductive=options.transductive and state.has_all_images,
        )

    def forward(
        self, embeddings: Tensor, *tokens: Tensor, scores: Sequence[PatchScores] = ()
    ) -> GlobalOutput:
        """A task with a reader also takes one query's `PatchTokens.tensors`, or each query's `scores` of its own."""
        space, reader = self.task.space, self.task.reader
        if reader and not scores:
            scores = [reader.score(*tokens)]
        projected = space.project(embeddings)
        cosines = space.scores(projected)
        way, unseen = cosines.shape[1], len(self.excluded) - cosines.shape[1]
        best = F.pad(cosines.masked_fill(self.excluded[:way], -1), (0, 1), value=-1).amax(1)
        whole = space.calibration.familiarity(best)
        logits = self.refined.logits(projected) if self.refined else space.calibration.scale * cosines
        if self.transductive:
            logits = transduce(
                projected, space.prototypes, space.grouping.sum(space.votes), space.calibration
            )
        if self.ccmnet:
            logits = logits.masked_fill(self.excluded[:way], _OUT)
            chunks = zip(projected.split(_CHUNK), logits.split(_CHUNK), strict=True)
            logits = torch.cat([self._in_context(self.ccmnet, *chunk) for chunk in chunks])
        if unseen:
            neutral = space.calibration.scale * space.calibration.quantiles[_UNSEEN]
            logits = torch.cat([logits, neutral.expand(len(logits), unseen)], 1)
        logits = self.task(logits, scores)
        logits = (self.words(logits, embeddings) if self.words else logits).masked_fill(
            self.excluded, -math.inf
        )
        probabilities = logits.softmax(1)
        if self.words and unseen:
            predicted = probabilities.argmax(1, keepdim=True)
            by_words = self.words.familiarity(self.words.cosines(embeddings).gather(1, predicted)[:, 0])
            whole = torch.where(predicted[:, 0] < way, whole, by_words)
        familiarity = self.familiarity(probabilities, whole, projected, scores)
        return GlobalOutput(logits, probabilities, familiarity, whole, projected)

    def familiarity(
        self, probabilities: Tensor, whole: Tensor, projected: Tensor, scores: Sequence[PatchScores]
    ) -> Tensor:  # [query]
        """Give each query's familiarity as a member of its most probable class."""
        predicted = probabilities.argmax(1)
        familiarity = self.task.familiarity(whole, predicted, scores)
        if self.rejects:
            nearest = self.task.space.nearest_member(projected, predicted)
            with_rejects = familiarity.minimum(self.rejects.familiarity(projected, nearest))
            familiarity = torch.where(predicted < self.task.space.grouping.way, with_rejects, familiarity)
        return familiarity

    def _in_context(self, ccmnet: Ccmnet, queries: Tensor, cosine_logits: Tensor) -> Tensor:
        space = self.task.space
        nearest, shortlist = cosine_logits.topk(min(SHORTLIST, self.competing, cosine_logits.shape[1]))
        if len(queries) == 1:  # with no shape that depends on the data, so that it exports
            classes, places = shortlist[0], torch.arange(shortlist.shape[1], device=shortlist.device)[None]
        else:
            classes, places = shortlist.unique(return_inverse=True)
        memory = space.memory(classes)
        pairs = ccmnet(queries, memory, space.calibration.scale)
        read = ccmnet.class_logits(pairs, memory, cosine_logits[:, classes]).gather(1, places)
        # The other classes stay behind the shortlist, by as much as their cosines are.
        behind = cosine_logits - nearest[:, -1:] + read.amin(1, keepdim=True)
        return behind.scatter(1, shortlist, read)
