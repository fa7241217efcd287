"""The rule for exact duplicates: the same bytes are kept once in a class, and noted where two classes hold them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fewsight.results import Notice


class Identity(NamedTuple):
    label: str
    name: str
    digest: str


def first_in_class(images: Iterable[Identity]) -> tuple[list[int], list[Notice]]:
    """The places of the images to keep, and a notice for each of the others."""
    first: dict[tuple[str, str], tuple[int, str]] = {}
    notices = []
    for place, (label, name, digest) in enumerate(images):
        kept, original = first.setdefault((label, digest), (place, name))
        if kept != place:
            message = f"{name} was skipped: {label} already holds the same bytes, as {original}."
            notices.append(Notice("duplicate_image", name, message))
    return [place for place, _ in first.values()], notices


def across_classes(images: Iterable[Identity]) -> list[Notice]:
    first: dict[str, Identity] = {}
    notices = []
    for image in images:
        if (original := first.setdefault(image.digest, image)).label != image.label:
            message = (
                f"{image.name} in {image.label} has the same bytes as {original.name} in {original.label}."
            )
            notices.append(Notice("duplicate_across_classes", image.name, message))
    return notices


def relabelled(old: Iterable[Identity], new: Sequence[Identity]) -> tuple[list[int], list[Notice]]:
    """In a holdout, the same bytes under another label are a correction. Gives the places in `old` that stay."""
    by_digest, sent = {image.digest: image for image in new}, {(image.label, image.digest) for image in new}
    kept, notices = [], []
    for place, image in enumerate(old):
        if (again := by_digest.get(image.digest)) and (image.label, image.digest) not in sent:
            message = f"{again.name} is now {again.label} in the holdout, where it was {image.label}."
            notices.append(Notice("holdout_relabelled", again.name, message))
        else:
            kept.append(place)
    return kept, notices
