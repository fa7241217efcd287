"""Drives the pipeline's fit from memory and the disk cache."""

from collections.abc import Mapping
from functools import partial

from fewsight import pipeline
from fewsight.episode.fit import Support
from fewsight.episode.state import FittedState
from fewsight.model.embedding import Embedder
from fewsight.model.loaded import Model
from fewsight.model.sets import ImageSet
from fewsight.tasks import Task


def fit(
    model: Model,
    embedder: Embedder,
    task: Task,
    images: ImageSet,
    rejects: ImageSet,
    descriptions: Mapping[str, str],
) -> FittedState:
    everyone = images.images + rejects.images
    support = Support(
        images.whole.embeddings,
        images.labels,
        images.whole.dct_hashes,
        task,
        rejects.whole.embeddings if rejects else None,
        images.whole.glances,
        described=list(descriptions),
        texts=model.texts(list(descriptions.values())),
    )
    return pipeline.run(
        pipeline.fit(model.heads, support),
        tokens=partial(embedder.tokens, images.images),
        seconds=lambda places: embedder.seconds([everyone[at] for at in places]),
    )
