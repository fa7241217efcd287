"""Each way to change a manifest, as a pure function. After losing a race, a change applies it again."""

from collections.abc import Iterable, Mapping

from fewsight.listing import Notice
from fewsight_service.problems import ConflictError, InvalidError, NotFoundError, TooLargeError
from fewsight_service.settings import Limits
from fewsight_service.store.records import Image, Manifest

Edited = tuple[Manifest, list[Notice]]


def add(manifest: Manifest, images: Iterable[tuple[str, Image]]) -> Edited:
    """An image whose bytes are already in its class is skipped."""
    classes = {label: {image.digest: image for image in members} for label, members in manifest.items()}
    notices = []
    for label, image in images:
        twin = classes.setdefault(label, {}).setdefault(image.digest, image)
        if twin is not image:
            message = f"{image.name} was skipped: {label} already holds the same bytes, as {twin.name}."
            notices.append(Notice("duplicate_image", image.name, message))
    return {label: list(members.values()) for label, members in classes.items()}, notices


def replace_classes(manifest: Manifest, images: list[tuple[str, Image]]) -> Edited:
    sent, notices = replace_all(manifest, images)
    return manifest | sent, notices


def replace_all(manifest: Manifest, images: list[tuple[str, Image]]) -> Edited:
    """An image that its class already held keeps its id, and so its stored picture and features."""
    held = {(label, image.digest): image for label, members in manifest.items() for image in members}
    return add(
        {}, ((label, held.get((label, new.digest), new)._replace(name=new.name)) for label, new in images)
    )


def remove_class(manifest: Manifest, label: str) -> Edited:
    if label not in manifest:
        raise NotFoundError("class_not_found", f"The episode has no class {label!r}.")
    return {other: members for other, members in manifest.items() if other != label}, []


def remove_image(manifest: Manifest, image_id: str) -> Edited:
    label, image = find(manifest, image_id)
    rest = [other for other in manifest[label] if other != image]
    return (manifest | {label: rest}, []) if rest else remove_class(manifest, label)


def relabel(manifest: Manifest, image_id: str, label: str) -> Edited:
    """The image keeps its id, so if the class already holds the same bytes, it is that copy which goes."""
    old_label, image = find(manifest, image_id)
    if label == old_label:
        return manifest, []
    manifest, _ = remove_image(manifest, image_id)
    members = manifest.get(label, [])
    notices = [
        Notice("duplicate_image", twin.name, f"{twin.name} in {label} had the same bytes, and was replaced.")
        for twin in members
        if twin.digest == image.digest
    ]
    return manifest | {label: [*(other for other in members if other.digest != image.digest), image]}, notices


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
    return add(renamed, ((names[label], image) for label in moving for image in manifest[label]))


def find(manifest: Manifest, image_id: str) -> tuple[str, Image]:
    for label, members in manifest.items():
        for image in members:
            if image.id == image_id:
                return label, image
    raise image_not_found(image_id)


def image_not_found(image_id: str) -> NotFoundError:
    return NotFoundError("image_not_found", f"The episode has no image {image_id!r}.")


def check_counts(classes: int, images: int, limits: Limits) -> None:
    for what, count, limit in (
        ("classes", classes, limits.max_classes),
        ("images", images, limits.max_images),
    ):
        if count > limit:
            raise TooLargeError(
                f"too_many_{what}", f"The episode would have {count:,} {what}; the limit is {limit:,}."
            )


def duplicates_across_classes(manifest: Manifest) -> list[Notice]:
    first: dict[str, tuple[str, Image]] = {}
    notices = []
    for label, members in manifest.items():
        for image in members:
            other_label, other = first.setdefault(image.digest, (label, image))
            if other_label != label:
                message = f"{image.name} in {label} has the same bytes as {other.name} in {other_label}."
                notices.append(Notice("duplicate_across_classes", image.name, message))
    return notices
