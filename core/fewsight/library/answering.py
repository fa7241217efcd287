"""Drives the pipeline from memory, for one fitted state: its queries, its holdout, its pool and its regions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.datasets.listing import Entry
from fewsight.datasets.marks import boxes_in_picture
from fewsight.episode.fit import with_pool
from fewsight.episode.outcomes import Outcomes, Promise
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError, ImageError
from fewsight.images import picture_size
from fewsight.images.parts import into
from fewsight.measure import counting
from fewsight.measure.evaluation import Scored
from fewsight.measure.leaks import find_leaks
from fewsight.measure.promise import promise
from fewsight.model.embedding import Embedder, Query
from fewsight.model.loaded import Model
from fewsight.model.sets import ImageSet
from fewsight.portable.contents import Fit, HeldOut, compared
from fewsight.results import Box, Highlights, Options, Prediction, Role
from fewsight.tasks.base import Found, ObjectFinder

Result = TypeVar("Result")


class Answerer:
    """The holdout is scored once for each way of deciding."""

    def __init__(
        self,
        model: Model,
        embedder: Embedder,
        state: FittedState,
        sets: Mapping[Role, ImageSet],
        examples: ImageSet,
    ) -> None:
        self._model, self._heads, self._embedder, self._state = model, model.heads, embedder, state
        self._frames, self._holdout, self._pool = sets["support"], sets["holdout"], sets["pool"]
        self._support = examples
        self.scored, self.promised = lru_cache(16)(self._score), lru_cache(64)(self._promise)

    def answers(
        self, entries: Iterable[Entry], options: Options, made: Promise | None
    ) -> Iterator[Prediction | ImageError]:
        state, embedder = self._state_for(options), self._embedder
        if part := options.box:
            size = picture_size(of_objects=bool(state.task.finder))
            entries = (embedder.cut(entry, part, size) for entry in entries)
        if finder := state.task.finder:
            for found in embedder.found(entries, finder, options):
                yield (
                    found
                    if isinstance(found, ImageError)
                    else self._of_crops(
                        pipeline.answer_frame(self._heads, state, found, options, made), found
                    )
                )
            return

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

    def regions(self, place: int, box: Box | None) -> Highlights:
        """`box` is that of an object."""
        entry = self._support.entries[place]
        boxes = [into(box, entry.crop)] if box else boxes_in_picture(entry)
        return self._run(pipeline.explain(self._state, place, boxes), self._support)

    def _of_crops(self, steps: pipeline.Steps[Result], found: Found) -> Result:
        """Drive steps whose queries are these objects."""
        embedder, squares = self._embedder, partial(self._embedder.object_squares, found)
        return pipeline.run(
            steps,
            glances=lambda numbers: embedder.glances(squares(numbers)),
            queries=lambda numbers: Query.join(embedder.full_looks(squares(numbers))),
            seconds=lambda numbers: self._model.seconds(squares(numbers)),
            patches=self._patches,
        )

    def to_export(self, options: Options) -> tuple[Fit, list[HeldOut]]:
        patches = self._patches(list(chain.from_iterable(compared(self._state))))
        fit = Fit(self._state, {at: each.cpu() for at, each in patches.items()}, options)
        if not options.promises:
            return fit, []
        self._check_holdout()
        if self._state.task.finder:
            frames, known = (
                self._holdout.frames(),
                {frame.digest: frame.name for frame in self._frames.frames()},
            )
            truths: dict[int, Any] = {
                at: frames[at].objects for at in counting.frames_to_score(frames, known)
            }
        else:
            leaks = find_leaks(self._state, self._holdout.identified(), self._support.identified())
            truths = {at: label for at, label in enumerate(self._holdout.labels) if at not in leaks}
        return fit, [HeldOut(self._holdout.images[at].picture, truth) for at, truth in truths.items()]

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
        if not self._pool or self._state.task.finder:
            return self._state
        seconds = [self._embedder.seconds(self._pool.images)] if self._state.second == "used" else []
        return with_pool(self._state, torch.cat([self._pool.whole.embeddings, *seconds], 1))

    def _check_holdout(self) -> None:
        if not self._holdout:
            raise FewsightError("There is no holdout to measure by. Give labelled images as `holdout`.")

    def _score(self, options: Options) -> Scored:
        self._check_holdout()
        if finder := self._state.task.finder:
            return self._score_frames(finder, options)
        holdout, support = self._holdout.identified(), self._support.identified()
        return self._run(
            pipeline.score(self._heads, self._state_for(options), holdout, support, options), self._holdout
        )

    def _score_frames(self, finder: ObjectFinder, options: Options) -> Scored:
        holdout, known = self._holdout.frames(), {frame.digest: frame.name for frame in self._frames.frames()}
        places, scored = counting.frames_to_score(holdout, known), []
        entries = (self._holdout.entries[at] for at in places)
        for at, found in zip(
            places, self._embedder.found(entries, finder, counting.for_scoring(options)), strict=True
        ):
            if isinstance(found, ImageError):
                raise ImageError(found.code, f"{holdout[at].name}: {found.message}")
            steps = pipeline.score_frame(self._heads, self._state, holdout[at], found, options)
            scored.append(self._of_crops(steps, found))
        return counting.scored_frames(holdout, known, scored, options.min_score)

    def _promise(self, options: Options) -> Promise:
        return promise(self.scored(options.deciding).outcomes, options)
