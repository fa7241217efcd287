"""Loads the views that the pipeline needs of an episode's stored images."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from fewsight.encoder.features import Features
from fewsight.model.embedding import Query
from fewsight.pipeline import Queries
from fewsight_service.compute.engine import Engine
from fewsight_service.compute.runner import Loaders
from fewsight_service.episodes.loading.features import Gathered, SupportFeatures, view_of
from fewsight_service.episodes.loading.reader import LoadedEpisode
from fewsight_service.records import Address, Header, StoredImage
from fewsight_service.store import Store, tensors
from fewsight_service.tasks import each


class StoredViews:
    def __init__(self, store: Store, engine: Engine, features: SupportFeatures) -> None:
        self._store = store
        self._engine = engine
        self._features = features

    async def whole(
        self, address: Address, header: Header, images: Sequence[StoredImage]
    ) -> tuple[Tensor, Tensor]:
        """Give their embeddings and DCT hashes."""
        view, gathered = view_of(header), Gathered()
        await self._features.gather(address, [image.id for image in images], view, gathered, patient=True)
        blobs = [gathered[view][image.id] for image in images]
        return await self._engine.run_in_fit_pool(partial(tensors.embeddings_and_hashes, blobs))

    async def seconds(self, address: Address, images: Sequence[StoredImage]) -> Callable[[], Tensor]:
        """Load the second encoder's embeddings, which are computed when they are first needed."""
        gathered = Gathered()
        await self._features.gather(address, [image.id for image in images], "second", gathered, patient=True)
        return partial(tensors.seconds, [gathered["second"][image.id] for image in images])

    async def picture(self, address: Address, image_id: str) -> bytes:
        return (await self._store.episodes.pictures(address, [image_id]))[0]

    def loaders(
        self,
        address: Address,
        episode: LoadedEpisode,
        images: Sequence[StoredImage] = (),
        embeddings: Tensor | None = None,
        *,
        urgent: bool = False,
    ) -> Loaders:
        """Load the support's patches, and `images` as queries: from `embeddings`, unless the task has a reader."""
        engine, reader = self._engine, episode.state.task.reader

        async def patches(of: Sequence[StoredImage], places: list[int]) -> Callable[[], dict[int, Tensor]]:
            found = await self._features.patches(address, [of[at] for at in places], view_of(episode.header))
            return lambda: dict(zip(places, found, strict=True))

        async def queries(places: list[int]) -> Callable[[], Queries]:
            if not reader:
                assert embeddings is not None
                return lambda: (Features.without_patches(embeddings[places]), [])
            looks = await each(
                await self._store.episodes.pictures(address, [images[at].id for at in places]),
                lambda picture: engine.query(lambda: picture, reader, "study", urgent=urgent),
                engine.window,
            )
            return partial(Query.join, looks)

        return {
            "patches": partial(patches, episode.support.images),
            "queries": queries,
            "seconds": lambda places: self.seconds(address, [images[at] for at in places]),
            "query_patches": partial(patches, images),
        }
