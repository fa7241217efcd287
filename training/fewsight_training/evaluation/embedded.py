"""A data set that has been embedded once, and episodes of its rows, which are fitted and asked as they are served."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from fewsight import pipeline
from fewsight.encoder.dct_hash import dct_hash
from fewsight.encoder.features import Features
from fewsight.episode.fit import Support
from fewsight.episode.state import FittedState
from fewsight.model import Model
from fewsight.nn import Heads
from fewsight.results import Options
from fewsight_training.data.folders import ClassFolders
from fewsight_training.data.pools import embed, embed_again

Rows = list[int] | Tensor


class Answers(NamedTuple):
    """Each is [query]."""

    classes: Tensor  # its label, which is a number
    confidence: Tensor
    familiarity: Tensor
    close: Tensor
    glanced: Tensor
    seconded: Tensor  # whether the second encoder was asked


@dataclass(frozen=True)
class Embedded:
    members: list[Tensor]
    features: Features
    seconds: Tensor | None
    plain: Tensor
    """For the baselines: the class token or, without one, the mean of the feature map."""

    @classmethod
    @torch.no_grad()
    def of(cls, data: ClassFolders, model: Model, backbone_fingerprint: str) -> Self:
        encoder, extractor, widths = model.encoder, model.encoder.extractor, model.encoder.backbone.widths
        pool = embed(data, encoder, backbone_fingerprint)
        glanced = embed(data, encoder, backbone_fingerprint, glance=True) if encoder.glance_size else None
        classes, plain = [], []
        for label, rows in zip(data.classes, pool.members, strict=True):
            pixels = list(data.pixels(label, encoder.size))
            patches, summaries = activations = pool.activations(rows, random.Random(0))
            features, glances = extractor.features(activations), None
            if glanced:
                glances = extractor.with_colours(
                    extractor(glanced.activations(rows, random.Random(0))), pixels
                ).half()
            embeddings = extractor.with_colours(features.embeddings, pixels)
            dct_hashes = torch.stack(list(map(dct_hash, pixels))).to(pool.device)
            classes.append(replace(features, embeddings=embeddings, dct_hashes=dct_hashes, glances=glances))
            plain.append(summaries[:, : widths[0]] if widths else patches.mean(1))
        seconds = embed_again(data, model) if model.second else None
        return cls(pool.members, Features.join(classes), seconds, F.normalize(torch.cat(plain), dim=1))

    def followed_by(self, other: Self) -> Self:
        return type(self)(
            self.members + [rows + len(self.plain) for rows in other.members],
            Features.join([self.features, other.features]),
            None
            if self.seconds is None or other.seconds is None
            else torch.cat([self.seconds, other.seconds]),
            torch.cat([self.plain, other.plain]),
        )

    def fit(
        self,
        heads: Heads,
        rows: Rows,
        labels: Sequence[str],
        rejects: Sequence[int] = (),
        texts: Mapping[str, Tensor] | None = None,
    ) -> FittedState:
        """The second encoder's embeddings are at hand, and a fit passes over them if it has no need."""
        images = self.features[rows]
        support = Support(
            images.embeddings,
            labels,
            images.dct_hashes,
            rejects=self.features.embeddings[list(rejects)] if rejects else None,
            glances=images.glances,
            seconds=None if self.seconds is None else self.seconds[[*map(int, rows), *rejects]],
            described=list(texts or ()),
            texts=torch.stack(list(texts.values())) if texts else None,
        )
        return pipeline.run(pipeline.fit(heads, support))

    def seen_by(self, state: FittedState, rows: Rows) -> Tensor:
        """Give these rows' embeddings, with every view that the episode uses."""
        seconds = [self.seconds[rows]] if self.seconds is not None and state.second == "used" else []
        return torch.cat([self.features.embeddings[rows], *seconds], 1)

    def fetchers(self, support: Rows) -> pipeline.Fetchers:
        """For queries that go by their rows."""
        return {
            "glances": lambda rows: cast(Tensor, self.features.glances)[rows],
            "queries": lambda rows: (self.features[rows], []),
            "seconds": lambda rows: cast(Tensor, self.seconds)[rows],
            "patches": lambda places: {at: self.features.patches[support[at]] for at in places},
        }

    def ask(
        self, heads: Heads, state: FittedState, support: Rows, queries: Tensor, options: Options
    ) -> Answers:
        """No row may be among the `queries` twice."""
        steps = pipeline.decide(heads, state, queries.tolist(), options)
        parts = pipeline.run(steps, **self.fetchers(support))
        numbers, columns = state.order.new_tensor(list(map(int, state.classes))), []
        for _, effort, seen, decision in parts:
            confidence, best = decision.probabilities.max(1)
            looks = (
                torch.full_like(decision.close, each) for each in (effort == "glance", seen.second == "used")
            )
            columns.append((numbers[best], confidence, decision.familiarity, decision.close, *looks))
        places = {row: place for place, row in enumerate(row for part in parts for row in part.images)}
        as_given = [places[row] for row in queries.tolist()]
        return Answers(*(torch.cat(column)[as_given] for column in zip(*columns, strict=True)))
