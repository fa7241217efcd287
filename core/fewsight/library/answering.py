"""Drives the pipeline from memory, for one fitted state: its queries, its holdout, its pool and its regions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.datasets.listing import Entry
from fewsight.episode.fit import with_pool
from fewsight.episode.outcomes import Outcomes, Promise
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError, ImageError
from fewsight.measure.evaluation import Scored
from fewsight.measure.promise import promise
from fewsight.model.embedding import Embedder, Query
from fewsight.model.loaded import Model
from fewsight.model.sets import ImageSet
from fewsight.results import Highlights, Options, Prediction, Role

Result = TypeVar("Result")


class Answerer:
    """The holdout is scored once for each way of deciding."""

    def __init__(
        self, model: Model, embedder: Embedder, state: FittedState, sets: Mapping[Role, ImageSet]
    ) -> None:
        self._model, self._heads, self._embedder, self._state = model, model.heads, embedder, state
        self._support, self._holdout, self._pool = sets["support"], sets["holdout"], sets["pool"]
        self.scored, self.promised = lru_cache(16)(self._score), lru_cache(64)(self._promise)

    def answers(
        self, entries: Iterable[Entry], options: Options, made: Promise | None
    ) -> Iterator[Prediction | ImageError]:
        state, embedder = self._state_for(options), self._embedder

        def answer(
            window: Sequence[Any], look: Callable[[Iterable[Any]], list[Query]]
        ) -> list[Prediction | ImageError]:
            readable = [at for at, item in enumerate(window) if not isinstance(item, ImageError)]
            answers = pipeline.run(
                pipeline.answer(self._heads, state, readable, options, made),
                glances=lambda rows: embedder.glances(window[at] for at in rows),
                queries=lambda rows: Query.join(look(window[at] for at in rows)),
                seconds=lambda rows: self._model.seconds(window[at] for at in rows),
                patches=self._patches,
            )
            remaining = iter(answers)
            return [item if isinstance(item, ImageError) else next(remaining) for item in window]

        reader = (
            state.task.reader
        )  # without one, pixels are kept until their image is answered, for a closer look
        windows: Iterable[Sequence[Any]] = (
            embedder.queries(entries, reader) if reader else embedder.squares(entries)
        )
        for window in [list(chain.from_iterable(windows))] if options.transductive else windows:
            yield from answer(window, list if reader else embedder.full_looks)

    def outcomes(self, images: ImageSet, options: Options) -> Outcomes:
        """Guess at unlabelled images."""
        everyone = list(range(len(images)))
        return self._run(
            pipeline.outcomes(self._heads, self._state.for_guessing, everyone, (), options), images
        )

    def regions(self, place: int) -> Highlights:
        return self._run(
            pipeline.explain(self._state, place, self._support.entries[place].boxes), self._support
        )

    def _run(self, steps: pipeline.Steps[Result], images: ImageSet) -> Result:
        """Drive steps whose queries are these stored images."""
        reader = self._state.task.reader
        return pipeline.run(
            steps,
            queries=lambda places: self._embedder.as_queries([images.images[at] for at in places], reader),
            seconds=lambda places: self._embedder.seconds([images.images[at] for at in places]),
            patches=self._patches,
        )

    def _patches(self, places: list[int]) -> dict[int, Tensor]:
        return {at: self._support.images[at].features.patches[0] for at in places}

    def _state_for(self, options: Options) -> FittedState:
        return self._pooled if options.use_pool else self._state

    @cached_property
    def _pooled(self) -> FittedState:
        if not self._pool:
            return self._state
        seconds = [self._embedder.seconds(self._pool.images)] if self._state.second == "used" else []
        return with_pool(self._state, torch.cat([self._pool.whole.embeddings, *seconds], 1))

    def _score(self, options: Options) -> Scored:
        if not self._holdout:
            raise FewsightError("There is no holdout to measure by. Give labelled images as `holdout`.")
        holdout, support = self._holdout.identified(), self._support.identified()
        return self._run(
            pipeline.score(self._heads, self._state_for(options), holdout, support, options), self._holdout
        )

    def _promise(self, options: Options) -> Promise:
        return promise(self.scored(options.deciding).outcomes, options)
