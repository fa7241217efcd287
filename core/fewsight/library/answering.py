"""What a fitted classifier says of other images: queries, its holdout and its pool."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain

from torch import Tensor

from fewsight.datasets.listing import Entry
from fewsight.episode.evaluation import Scored, measured_by
from fewsight.episode.fit import with_pool
from fewsight.episode.glance import at_a_glance, glance_for
from fewsight.episode.leaks import find_leaks
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.promise import Promise, promise
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError, ImageError
from fewsight.model.embedding import Embedder, Query
from fewsight.model.loaded import Model
from fewsight.model.sets import ImageSet
from fewsight.results import Options, Prediction, Role

_SCORED_AT_ONCE = 64


class Answerer:
    """Of one fitted state. The holdout is scored once for each way of deciding."""

    def __init__(
        self, model: Model, embedder: Embedder, state: FittedState, sets: Mapping[Role, ImageSet]
    ) -> None:
        self._model, self._embedder, self._state = model, embedder, state
        self._support, self._holdout, self._pool = sets["support"], sets["holdout"], sets["pool"]
        self.scored, self.promised = lru_cache(16)(self._score), lru_cache(64)(self._promise)

    def answers(
        self, entries: Iterable[Entry], options: Options, made: Promise | None
    ) -> Iterator[Prediction | ImageError]:
        state = self._pooled if options.use_pool else self._state
        windows: Iterable[Sequence[Prediction | Query | ImageError]] = (
            self._embedder.glanced(entries, partial(at_a_glance, self._model.heads, state, options=options))
            if glance_for(state, options)
            else self._embedder.queries(entries, state.inspector)
        )
        for window in [list(chain.from_iterable(windows))] if options.transductive else windows:
            predictions: Iterator[Prediction] = iter(())
            if queries := [item for item in window if isinstance(item, Query)]:
                features, readings = Query.join(queries)
                predictions = iter(
                    self._model.predict(state, features, self.patches, options, readings, made)
                )
            yield from (next(predictions) if isinstance(item, Query) else item for item in window)

    def outcomes(self, images: ImageSet, options: Options) -> Outcomes:
        state, parts = self._pooled if options.use_pool else self._state, []
        for start in range(0, len(images), _SCORED_AT_ONCE):
            span = slice(start, start + _SCORED_AT_ONCE)
            features, readings = Query.join(self._embedder.as_queries(images.images[span], state.inspector))
            decision = self._model.decide(state, features, self.patches, options, readings)
            parts.append(Outcomes.of(state, decision, images.labels[span]))
        return Outcomes.join(parts)

    def patches(self, place: int) -> Tensor:
        """Of that support image."""
        return self._support.images[place].features.patches[0]

    @cached_property
    def _pooled(self) -> FittedState:
        return with_pool(self._state, self._pool.whole.embeddings) if self._pool else self._state

    def _score(self, options: Options) -> Scored:
        if not self._holdout:
            raise FewsightError("There is no holdout to measure by. Give labelled images as `holdout`.")
        holdout = self._holdout.subset(measured_by(self._holdout.labels, self._state, options.classes))
        tested, outcomes = holdout.identified(), self.outcomes(holdout, options)
        return Scored.without(
            find_leaks(self._state, tested, self._support.identified()), tested.images, outcomes
        )

    def _promise(self, options: Options) -> Promise:
        return promise(self.scored(options.deciding).outcomes, options)
