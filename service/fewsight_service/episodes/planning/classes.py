"""Class ids, by which a holdout image finds its label in any version.

A class's id is the label that it was born with, so only renamed and merged classes need an entry in a version's
`labels`. If that id already belongs to a class that has been renamed, the id ends in a generation.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count

from fewsight_service.records import ClassLabels, Manifest, StoredEpisode, StoredImage, grouped, rows_of

_GENERATION = "\0"  # which no label holds


def label_of(class_id: str, labels: ClassLabels) -> str:
    return labels.get(class_id) or class_id.partition(_GENERATION)[0]


def ids_for(wanted: Iterable[str], labels: ClassLabels) -> dict[str, str]:
    """The id of the class with each label. Of merged classes, it is that of the one that kept its label."""
    first = {label: class_id for class_id, label in reversed(list(labels.items()))}

    def unused(label: str) -> str:
        candidates = (f"{label}{_GENERATION}{generation}" if generation else label for generation in count())
        return next(class_id for class_id in candidates if class_id not in labels)

    return {label: first.get(label) or unused(label) for label in wanted}


def renamed(episode: StoredEpisode, names: Mapping[str, str]) -> ClassLabels:
    """Its labels after these renames, all made at once."""
    labels, present = episode.labels, episode.snapshot.classes
    if not names:
        return labels
    keepers = [new for new in names.values() if new in present and names.get(new, new) == new]
    class_ids = [
        *ids_for([*keepers, *names], labels).values(),
        *labels,
        *(
            class_id
            for _, image in rows_of(episode.contents["holdout"])
            for class_id in (image.class_id, *image.object_class_ids)
            if label_of(class_id, labels) in names
        ),
    ]
    return {class_id: names.get(old := label_of(class_id, labels), old) for class_id in class_ids}


def labelled(images: Iterable[StoredImage], labels: ClassLabels) -> Manifest:
    """These images of the holdout or the pool, in order, as a version with these labels knows them."""
    in_order = sorted(images, key=lambda image: (image.joined, image.id))
    return grouped((label_of(image.class_id, labels), _with_labels(image, labels)) for image in in_order)


def enrolled(manifest: Manifest, labels: ClassLabels, microseconds: int) -> list[StoredImage]:
    """The images of the holdout or the pool, where each that has just come gets its class id and its time."""
    rows = rows_of(manifest)
    class_ids = ids_for(
        {*manifest, *(each.label for _, image in rows for each in image.objects or ())}, labels
    )
    times = count(max([microseconds, *(image.joined + 1 for _, image in rows)]))

    def enrol(label: str, image: StoredImage) -> StoredImage:
        if image.objects and not image.object_class_ids:
            image = image._replace(object_class_ids=tuple(class_ids[each.label] for each in image.objects))
        return image if image.joined else image._replace(class_id=class_ids[label], joined=next(times))

    return [enrol(*row) for row in rows]


def _with_labels(image: StoredImage, labels: ClassLabels) -> StoredImage:
    if not (image.objects and image.object_class_ids):
        return image
    pairs = zip(image.objects, image.object_class_ids, strict=True)
    return image._replace(
        objects=tuple(replace(each, label=label_of(class_id, labels)) for each, class_id in pairs)
    )
