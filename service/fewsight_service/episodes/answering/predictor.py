"""Answers queries. All of a request's answers come from one revision of the episode."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import Literal, NamedTuple

from fewsight import pipeline
from fewsight.datasets.listing import Entry
from fewsight.datasets.marks import boxes_in_picture
from fewsight.errors import ImageError
from fewsight.images import picture_size
from fewsight.results import Highlights, Notice, Prediction
from fewsight.tasks.highlights import of_boxes
from fewsight_service.compute.engine import Engine
from fewsight_service.compute.runner import drive
from fewsight_service.episodes.answering.keeper import Keeper, QueryPictures
from fewsight_service.episodes.answering.measurer import Measurer
from fewsight_service.episodes.answering.stored import StoredViews
from fewsight_service.episodes.answering.uploaded import UploadedQueries
from fewsight_service.episodes.answering.watcher import Watcher
from fewsight_service.episodes.loading.consistency import consistently
from fewsight_service.episodes.loading.reader import Asked, LoadedEpisode, Reader
from fewsight_service.episodes.planning.edits import find
from fewsight_service.problems import InvalidError, TooLargeError, unreadable
from fewsight_service.records import Address, split_id
from fewsight_service.settings import Limits
from fewsight_service.spool import Spool
from fewsight_service.tasks import Shares, each

_INTERACTIVE = 8  # a request with more images than this is bulk work
_LARGE, _LARGE_AT_ONCE = 64, 4  # a large request holds all of its features, so only so many run together

Keep = Literal["unsure", "all"]


class Classified(NamedTuple):
    episode: (
        LoadedEpisode  # the revision that answered: the current one, or a later if an image went meanwhile
    )
    answers: list[Prediction | ImageError]
    warnings: list[Notice]
    kept: dict[int, str | None]  # the pool's id for a query, by its place
    pictures: dict[int, bytes]  # as the episode would store them


class Predictor:
    def __init__(
        self,
        engine: Engine,
        reader: Reader,
        stored: StoredViews,
        measurer: Measurer,
        keeper: Keeper,
        watcher: Watcher,
        limits: Limits,
    ) -> None:
        self._engine = engine
        self._reader = reader
        self._stored = stored
        self._measurer = measurer
        self._keeper = keeper
        self._limits = limits
        self._watcher = watcher
        self._large = Shares(_LARGE_AT_ONCE)

    async def classify(
        self,
        address: Address,
        entries: Sequence[Entry],
        asked: Asked,
        version: str | None,
        keep: Keep | None,
        *,
        with_pictures: bool = False,
        is_activity: bool = True,
    ) -> Classified:
        if keep and "box" in asked:
            raise InvalidError(
                "invalid_parameter",
                "`keep` doesn't go with `box`: the pool's images must all show the episode's `crop`.",
            )
        with closing(Spool()) as spool:
            pictures = QueryPictures(self._engine.decoder, spool) if keep or with_pictures else None
            async with self._large.turn() if len(entries) > _LARGE else nullcontext():
                done = await consistently(
                    partial(self._reader.loaded, address, version),
                    partial(
                        self._answer,
                        address,
                        entries,
                        asked,
                        pictures,
                        UploadedQueries(self._engine, urgent=len(entries) <= _INTERACTIVE),
                    ),
                )
            header = done.episode.header
            answered = {
                place: each for place, each in enumerate(done.answers) if isinstance(each, Prediction)
            }
            if is_activity:
                self._watcher.count(address, header, list(answered.values()))
            if not pictures:
                return done
            places = [
                place for place, each in answered.items() if keep == "all" or (keep and _is_unsure(each))
            ]
            ids, warnings = await self._keeper.keep(address, header, [pictures[place] for place in places])
            done = done._replace(warnings=done.warnings + warnings, kept=dict(zip(places, ids, strict=True)))
            if not with_pictures:
                return done
            return done._replace(
                pictures=await asyncio.to_thread(lambda: {at: pictures[at].read() for at in answered})
            )

    async def vectors(self, entries: Sequence[Entry]) -> list[list[float] | ImageError]:
        urgent = len(entries) <= _INTERACTIVE

        async def vector(entry: Entry) -> list[float] | ImageError:
            try:
                features = await self._engine.embed(entry.read, "query", urgent=urgent)
            except ImageError as error:
                return error.detached()
            return await self._engine.predict(partial(self._engine.model.vector, features), urgent=urgent)

        async with self._large.turn() if len(entries) > _LARGE else nullcontext():
            vectors = await each(entries, vector, self._engine.window)
        if all(isinstance(item, ImageError) for item in vectors):
            raise unreadable(entries, vectors)
        return vectors

    async def regions(self, address: Address, image_id: str) -> Highlights:
        """Which part of a support image its class was learned from."""

        async def highlight(episode: LoadedEpisode) -> Highlights:
            _, image = find(episode.manifest, image_id)
            if image.objects is not None or image.boxes:
                return of_boxes(boxes_in_picture(image))
            support = episode.support.images
            return await drive(
                pipeline.explain(
                    episode.state, [split_id(each.id)[0] for each in support].index(image.id), ()
                ),
                partial(self._engine.predict, urgent=True),
                self._stored.loaders(address, episode, support, urgent=True),
            )

        return await consistently(partial(self._reader.loaded, address), highlight)

    async def _answer(
        self,
        address: Address,
        entries: Sequence[Entry],
        asked: Asked,
        pictures: QueryPictures | None,
        queries: UploadedQueries,
        episode: LoadedEpisode,
    ) -> Classified:
        options, answered = episode.options(asked, self._engine.model.methods, self._limits), 0

        def count(more: int) -> None:
            nonlocal answered
            answered += more
            if (
                scores := answered * min(options.top_k, episode.header.class_count)
            ) > self._limits.max_scores:
                raise TooLargeError(
                    "too_many_scores",
                    f"The answers would hold {scores:,} scores; the limit is {self._limits.max_scores:,}. "
                    "Send fewer images, or lower top_k.",
                )

        count(len(entries))
        state = await self._measurer.state(address, episode, options)
        promise = await self._measurer.promise(address, episode, options) if options.promises else None
        decoder, size = self._engine.decoder, picture_size(of_objects=episode.header.finds_objects)

        def read(place: int, entry: Entry) -> bytes:
            part = (
                None if entry.crop == options.box else options.box
            )  # an export's picture may be that already
            if pictures:
                return pictures.make(place, entry, size, part)
            return decoder.picture(entry.read(), size, part) if part else entry.read()

        reads = [partial(read, *each) for each in enumerate(entries)]
        answers = await queries.answer(
            reads, state, options, promise, self._stored.loaders(address, episode), count
        )
        if all(isinstance(item, ImageError) for item in answers):
            raise unreadable(entries, answers)
        return Classified(episode, answers, list(promise.warnings) if promise else [], {}, {})


def _is_unsure(prediction: Prediction) -> bool:
    return any(each.decision is None or each.stage == "local" for each in prediction.parts)
