"""Runs the two stages, with the patches fetched between them, so that no computing thread waits for the store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.episode.decide import Decision, global_stage
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError
from fewsight.model.embedding import Query
from fewsight.results import Options
from fewsight_service.compute.engine import Engine
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, view_of
from fewsight_service.episodes.loading.reader import LoadedEpisode
from fewsight_service.problems import ConflictError, InvalidError
from fewsight_service.records import Address, Header, StoredImage
from fewsight_service.store import Store, tensors
from fewsight_service.tasks import chunks, each

Result = TypeVar("Result")

_CHUNK = 64  # queries per call of the global stage
_STORED_AT_ONCE = 512


class Stages:
    def __init__(self, store: Store, engine: Engine, features: SupportFeatures) -> None:
        self._store = store
        self._engine = engine
        self._features = features

    def options_for(self, episode: LoadedEpisode, options: Options) -> Options:
        """The options under the episode's method. Raises if the episode can't answer with them."""
        method = episode.header.method
        if episode.state and method not in self._engine.model.methods:
            raise ConflictError(
                "method_unavailable", f"This checkpoint has no heads for the method {method}."
            )
        if options.classes:
            episode.state.check_classes(options.classes)  # an unknown one is told before any image is read
        try:
            return replace(options, method=method)
        except FewsightError as error:
            raise InvalidError("invalid_parameter", str(error)) from None

    async def run(
        self,
        address: Address,
        episode: LoadedEpisode,
        state: FittedState,
        queries: Sequence[Query],
        options: Options,
        conclude: Callable[[Decision], Result],
        *,
        urgent: bool = False,
    ) -> list[Result]:
        """What `conclude` makes of each run of the queries, in order."""
        results = []
        for some in chunks(queries, len(queries) if options.transductive else _CHUNK):
            for part in await self._engine.global_stage(state, some, options, conclude, urgent=urgent):
                if isinstance(part, Decision):
                    patches = await self.patches(address, episode, part.wanted)
                    part = await self._engine.local_stage(
                        state, part, patches, options, conclude, urgent=urgent
                    )
                results.append(part)
        return results

    async def patches(self, address: Address, episode: LoadedEpisode, places: list[int]) -> dict[int, Tensor]:
        images = [episode.support.images[place] for place in places]
        return dict(
            zip(places, await self._features.patches(address, images, view_of(episode.header)), strict=True)
        )

    async def whole(
        self, address: Address, header: Header, images: Sequence[StoredImage]
    ) -> tuple[Tensor, Tensor]:
        """Stored images' embeddings and DCT hashes."""
        view, gathered = view_of(header), Gathered()
        await self._features.gather(address, [image.id for image in images], view, gathered, patient=True)
        blobs = [gathered[view][image.id] for image in images]
        return await self._engine.run_in_fit_pool(partial(tensors.embeddings_and_hashes, blobs))

    async def outcomes(
        self,
        address: Address,
        episode: LoadedEpisode,
        state: FittedState,
        images: Sequence[StoredImage],
        labels: Sequence[str],
        embeddings: Tensor,
        options: Options,
    ) -> Outcomes:
        """Of stored images. Unless the episode inspects, only the close calls need more than their embeddings."""
        engine, parts = self._engine, []
        for rows in chunks(range(len(images)), _CHUNK if state.task.reader else _STORED_AT_ONCE):
            span = slice(rows[0], rows[-1] + 1)
            if state.task.reader:
                pictures = await self._store.episodes.pictures(address, [image.id for image in images[span]])
                queries = await each(
                    pictures,
                    lambda data: engine.query(lambda: data, state.task.reader, "study", urgent=False),
                    engine.window,
                )
            else:
                queries = [await engine.predict(partial(_without_patches, embeddings, span), urgent=False)]
            decision, close = await engine.run_in_fit_pool(
                partial(self._global_stage, state, queries, options)
            )
            if close and not state.task.reader:
                own = await self._features.patches(
                    address, [images[span][row] for row in close], view_of(episode.header)
                )
                decision = await engine.predict(partial(decision.with_patches, close, own), urgent=False)
            patches = await self.patches(address, episode, decision.wanted)
            conclude = partial(Outcomes.of, state, labels=labels[span])
            parts.append(await engine.local_stage(state, decision, patches, options, conclude, urgent=False))
        return await engine.predict(partial(Outcomes.join, parts), urgent=False)

    def _global_stage(
        self, state: FittedState, queries: Sequence[Query], options: Options
    ) -> tuple[Decision, list[int]]:
        """The decision, and the rows of its close calls."""
        features, patch_scores = Query.join(queries)
        decision = global_stage(
            self._engine.model.heads, state, features.to(self._engine.model.device), options, patch_scores
        )
        return decision, decision.close.nonzero()[:, 0].tolist()


def _without_patches(embeddings: Tensor, rows: slice) -> Query:
    some = embeddings[rows]
    return Query(Features(some, some.new_zeros(len(some), 0, 0)))
