"""Takes a request's files through the pipeline, a run of them at a time."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from fewsight import pipeline
from fewsight.episode.early import exit_for
from fewsight.episode.outcomes import Promise
from fewsight.episode.state import FittedState
from fewsight.errors import ImageError
from fewsight.model.embedding import Query
from fewsight.results import Options, Prediction
from fewsight.tasks import PatchReader
from fewsight.tasks.base import ObjectFinder
from fewsight_service.compute.engine import Engine, Glanced
from fewsight_service.compute.runner import Loaders, drive
from fewsight_service.episodes.answering.frames import FRAMES_AT_ONCE, with_crops
from fewsight_service.spool import Read
from fewsight_service.tasks import chunks, each

_SHORTEST_RUN = 16  # a run holds its pixels until it is answered, in case a glance is unsure
_RUNS_AT_ONCE = 2  # so that the encoder has work while one is decided


class UploadedQueries:
    """One request's. Full looks are kept for a next attempt, which a change of the episode can force."""

    def __init__(self, engine: Engine, *, urgent: bool) -> None:
        self._engine = engine
        self._urgent = urgent
        self._under_way = asyncio.Semaphore(engine.window)
        self._reader: PatchReader | None = None
        self._looks: dict[int, Query] = {}

    async def answer(
        self,
        reads: Sequence[Read],
        state: FittedState,
        options: Options,
        promise: Promise | None,
        stored: Loaders,
        count: Callable[[int], None],
    ) -> list[Prediction | ImageError]:
        """Answer each file, or say why it can't be read. `stored` loads the support's patches.

        `count` is told of the objects in each frame, and raises once they are too many.
        """
        if finder := state.task.finder:
            return await each(
                reads,
                partial(self._answer_frame, finder, state, options, promise, stored, count),
                FRAMES_AT_ONCE,
            )
        if state.task.reader is not self._reader:
            self._reader, self._looks = state.task.reader, {}
        length = len(reads) if options.transductive else max(_SHORTEST_RUN, self._engine.window)
        answer = partial(self._answer_run, reads, state, options, promise, stored)
        return list(chain.from_iterable(await each(chunks(range(len(reads)), length), answer, _RUNS_AT_ONCE)))

    async def _answer_frame(
        self,
        finder: ObjectFinder,
        state: FittedState,
        options: Options,
        promise: Promise | None,
        stored: Loaders,
        count: Callable[[int], None],
        read: Read,
    ) -> Prediction | ImageError:
        engine, urgent = self._engine, self._urgent
        try:
            found = await engine.find(read, finder, options, "query", urgent=urgent)
            count(len(found.boxes))
            steps = pipeline.answer_frame(engine.model.heads, state, found, options, promise)
            return await with_crops(steps, found, engine, stored, urgent=urgent)
        except ImageError as error:
            return error.detached()

    async def _answer_run(
        self,
        reads: Sequence[Read],
        state: FittedState,
        options: Options,
        promise: Promise | None,
        stored: Loaders,
        places: Sequence[int],
    ) -> list[Prediction | ImageError]:
        """Each file's first view is taken before the pipeline starts, so that only readable ones enter it."""
        engine, urgent, looks = self._engine, self._urgent, self._looks
        glances = exit_for(state, "glance", options)
        glanced: dict[int, Glanced] = {}
        answers: dict[int, Prediction | ImageError] = {}

        async def look_first(place: int) -> None:
            async with self._under_way:
                try:
                    if glances:
                        glanced[place] = await engine.glance(reads[place], urgent=urgent)
                    elif place not in looks:
                        looks[place] = await engine.query(reads[place], self._reader, urgent=urgent)
                except ImageError as error:
                    answers[place] = error.detached()

        async def look_closer(place: int) -> None:
            async with self._under_way:
                looks[place] = await engine.look_closer(glanced[place], urgent=urgent)

        def joined(some: list[int]) -> pipeline.Queries:
            return Query.join([looks[place] for place in some])

        async def full_looks(unsure: list[int]) -> Callable[[], pipeline.Queries]:
            await each([place for place in unsure if place not in looks], look_closer, engine.window)
            return partial(joined, unsure)

        async def ask_second(place: int) -> Tensor:
            async with self._under_way:
                return await engine.second(glanced.get(place, reads[place]), is_stored=False, urgent=urgent)

        async def seconds(unsure: list[int]) -> Callable[[], Tensor]:
            return partial(torch.cat, await each(unsure, ask_second, engine.window))

        await each(places, look_first, engine.window)
        readable = [place for place in places if place not in answers]
        at_hand: pipeline.Fetchers = (
            {"glances": lambda some: torch.cat([glanced[place].embedding for place in some])}
            if glances
            else {"queries": joined}
        )
        made = await drive(
            pipeline.answer(engine.model.heads, state, readable, options, promise),
            partial(engine.predict, urgent=urgent),
            {**stored, "queries": full_looks, "seconds": seconds},
            **at_hand,
        )
        answers.update(zip(readable, made, strict=True))
        return [answers[place] for place in places]
