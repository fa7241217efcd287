"""What the library does with images before there is any class."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from fewsight.datasets.sources import Images, ImageSource, as_entry, open_images, several
from fewsight.errors import ImageError
from fewsight.library.models import shared_model
from fewsight.measure.advice import labelling_order
from fewsight.model.embedding import Embedder
from fewsight.model.sets import ImageSet, Progress
from fewsight.results import PoolImage


def suggest(
    pool: Images,
    *,
    checkpoint: str | Path = "default",
    device: str = "auto",
    skip_unreadable: bool = False,
    progress: Progress | None = None,
) -> list[PoolImage]:
    """Unlabelled images in the order in which they are best labelled, before there is any class."""
    with open_images(pool, labelled=False) as listing:
        model = shared_model(checkpoint, device)
        images = ImageSet.read(
            Embedder(model),
            listing.entries,
            "pool",
            framed=False,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    if not images:
        return []
    order = labelling_order(model.heads, images.whole.embeddings, images.whole.embeddings[:0], None)
    return [PoolImage(images.entries[at].id, images.entries[at].path, None, None) for at in order]


def embed(
    images: Iterable[ImageSource], *, checkpoint: str | Path = "default", device: str = "auto"
) -> Iterator[list[float] | ImageError]:
    """One vector of unit length an image, in order; for an unreadable image, its error."""
    model = shared_model(checkpoint, device)
    queries = chain.from_iterable(Embedder(model).queries(map(as_entry, several(images)), None))
    return (each if isinstance(each, ImageError) else model.vector(each.features) for each in queries)
