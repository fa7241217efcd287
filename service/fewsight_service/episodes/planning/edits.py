"""Each way to change a manifest, as a pure function. After losing a race, a change applies it again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fewsight.datasets.duplicates import Identity, across_classes, first_in_class
from fewsight.results import Notice
from fewsight_service.problems import ConflictError, InvalidError, NotFoundError, TooLargeError
from fewsight_service.records import Manifest, StoredImage

Edited = tuple[Manifest, list[Notice]]


class Incoming(NamedTuple):
    """An uploaded image, under an id that is new."""

    label: str
    image: StoredImage
    exported_id: str | None = None
    is_detailed: bool = False  # whether its picture holds more than an earlier release's may

    def improves(self, held: StoredImage) -> bool:
        """Whether it should take the place of this image of the same file."""
        return self.is_detailed and not held.is_complete


def add(manifest: Manifest, images: Sequence[Incoming]) -> Edited:
    """An image whose bytes are already in its class is skipped, unless it improves that one's picture or objects."""
    sent = {(each.label, each.image.digest): each for each in reversed(images)}
    used = set[str]()

    def improved(label: str, held: StoredImage) -> StoredImage:
        if not (new := sent.get((label, held.digest))):
            return held
        if new.image.objects != held.objects:
            used.add(new.image.id)
            held = held._replace(objects=new.image.objects, object_class_ids=())
        if not new.improves(held):
            return held
        used.add(new.image.id)
        return held._replace(id=new.image.id, size=new.image.size, is_complete=True)

    manifest = {label: [improved(label, held) for held in members] for label, members in manifest.items()}
    return extend(manifest, ((label, image) for label, image, *_ in images if image.id not in used))


def replace_classes(manifest: Manifest, images: Sequence[Incoming]) -> Edited:
    sent, notices = replace_all(manifest, images)
    return manifest | sent, notices


def replace_all(manifest: Manifest, images: Sequence[Incoming]) -> Edited:
    """An image that its class already held keeps its id, its boxes and its features, unless more of it is kept now."""
    exported = {image.exported_id for image in images}
    held = {
        (label, image.digest): image
        for label, members in manifest.items()
        for image in members
        if image.id not in exported
    }

    def held_or(incoming: Incoming) -> StoredImage:
        label, new, *_ = incoming
        old = held.get((label, new.digest), new)
        kept = new if incoming.improves(old) else old._replace(is_complete=old.is_complete or new.is_complete)
        if kept.crop != new.crop:
            kept = new
        elif kept.objects != new.objects:
            kept = kept._replace(objects=new.objects, object_class_ids=())
        return kept._replace(
            name=new.name, boxes=new.boxes or old.boxes, metadata=new.metadata or old.metadata, covers=()
        )

    return extend({}, ((each.label, each.image if each.exported_id else held_or(each)) for each in images))


def extend(manifest: Manifest, images: Iterable[tuple[str, StoredImage]]) -> Edited:
    candidates = [*((label, image) for label, members in manifest.items() for image in members), *images]
    kept, notices = first_in_class(Identity(label, image.name, image.digest) for label, image in candidates)
    extended: Manifest = {label: [] for label in manifest}
    for label, image in map(candidates.__getitem__, kept):
        extended.setdefault(label, []).append(image)
    return extended, notices


def class_of(manifest: Manifest, label: str) -> list[StoredImage]:
    if label not in manifest:
        raise NotFoundError("class_not_found", f"The episode has no class {label!r}.")
    return manifest[label]


def remove_class(manifest: Manifest, label: str) -> Edited:
    class_of(manifest, label)
    return {other: members for other, members in manifest.items() if other != label}, []


def remove_image(manifest: Manifest, image_id: str) -> Edited:
    label, image = find(manifest, image_id)
    rest = [other for other in manifest[label] if other != image]
    return (manifest | {label: rest}, []) if rest else remove_class(manifest, label)


def rename(manifest: Manifest, names: Mapping[str, str], *, merge: bool) -> Edited:
    """All at once, so two classes can swap labels. Merged images follow those that the class had."""
    if unknown := names.keys() - manifest.keys():
        raise InvalidError("class_not_found", f"The episode has no class {min(unknown)!r} to rename.")
    staying = {label: members for label, members in manifest.items() if names.get(label, label) == label}
    renamed: Manifest = {}
    for label in manifest:
        new_label = names.get(label, label)
        if label not in staying and (new_label in staying or new_label in renamed):
            if not merge:
                raise ConflictError(
                    "class_exists",
                    f'There is already a class {new_label!r}. Send "merge": true to join them.',
                )
        else:
            renamed[new_label] = staying.get(label, [])
    moving = [label for label in manifest if label not in staying]
    return extend(renamed, ((names[label], image) for label in moving for image in manifest[label]))


def find(manifest: Manifest, image_id: str) -> tuple[str, StoredImage]:
    for label, members in manifest.items():
        for image in members:
            if image.id == image_id:
                return label, image
    raise image_not_found(image_id)


def image_not_found(image_id: str) -> NotFoundError:
    return NotFoundError("image_not_found", f"The episode has no image {image_id!r}.")


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        code = {"holdout images": "holdout_full", "pool images": "pool_full"}.get(what, f"too_many_{what}")
        raise TooLargeError(code, f"The episode would have {count:,} {what}; the limit is {limit:,}.")


def duplicates_across_classes(manifest: Manifest) -> list[Notice]:
    return across_classes(
        Identity(label, image.name, image.digest) for label, members in manifest.items() for image in members
    )
