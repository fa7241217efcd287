"""Drives the pipeline's fit from memory and the disk cache."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fewsight import pipeline
from fewsight.datasets.marks import MarkedSupport, boxes_in_picture, finds_objects
from fewsight.episode.fit import Support
from fewsight.episode.state import FittedState
from fewsight.images.parts import WHOLE
from fewsight.model.embedding import Embedder
from fewsight.model.loaded import Model
from fewsight.model.sets import ImageSet
from fewsight.results import Box, Detail
from fewsight.tasks import Task, task_for


class Taught(NamedTuple):
    """What a fit reads: whole images or, for objects, their crops."""

    task: Task
    examples: ImageSet
    rejects: ImageSet
    boxes: Sequence[Box | None]  # [example], of those that are objects


def taught(
    embedder: Embedder,
    support: ImageSet,
    rejects: ImageSet,
    normal: str | None,
    detail: Detail,
    normal_share: float | None,
) -> Taught:
    """Choose the task that these images and settings call for."""
    if not finds_objects([(entry.label, entry) for entry in support.entries], normal):
        support = support.with_labels()
        boxes = {
            place: boxes for place, entry in enumerate(support.entries) if (boxes := boxes_in_picture(entry))
        }
        return Taught(task_for(normal, detail, boxes, normal_share), support, rejects, [None] * len(support))
    marked = MarkedSupport.of(zip(support.labels, support.entries, support.digests, strict=True))
    return Taught(
        task_for(marked=marked),
        support.parts(embedder, [(each.place, each.label, each.part) for each in marked.examples]),
        rejects.parts(embedder, [(place, None, WHOLE) for place in range(len(rejects))]),
        [each.box for each in marked.examples],
    )


def fit(
    model: Model, embedder: Embedder, inputs: Taught, frames: ImageSet, descriptions: Mapping[str, str]
) -> FittedState:
    task, images, rejects, _ = inputs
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
        frames=partial(embedder.frames, frames.images),
        seconds=lambda places: embedder.seconds([everyone[at] for at in places]),
    )
