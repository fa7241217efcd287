"""What the boxes on an episode's images make of them.

A user's boxes are in fractions of the whole upright image. Its picture may hold only the episode's `crop`.
"""

from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple, Protocol, Self

from fewsight.datasets.listing import Entry, LayoutError, LayoutLimitError
from fewsight.images.parts import WHOLE, area, clipped, into
from fewsight.results import Annotation, Box

_LEAST_INSIDE = 0.5  # the share of an object that must lie within an episode's `crop`


class Marked(Protocol):
    """An image, in the library or in the store."""

    @property
    def name(self) -> str: ...
    @property
    def boxes(self) -> tuple[Box, ...]: ...
    @property
    def objects(self) -> tuple[Annotation, ...] | None: ...
    @property
    def crop(self) -> Box | None: ...


class Example(NamedTuple):
    """What a class of objects is learned from: an object in a frame, or else a close-up, which has no box."""

    place: int  # of its image
    label: str
    box: Box | None
    part: Box  # of the image's picture


class MarkedFrame(NamedTuple):
    digest: str
    objects: tuple[Annotation, ...]  # in fractions of its picture


class MarkedSupport(NamedTuple):
    """The support of an episode of objects."""

    examples: Sequence[Example] = ()  # class by class, in the order in which those first appear
    frames: dict[int, MarkedFrame] = {}  # by place  # noqa: RUF012

    @classmethod
    def of(cls, support: Iterable[tuple[str | None, Marked, str]]) -> Self:
        """From each image with its label and its digest."""
        classes: dict[str, list[Example]] = {}
        frames = {}
        for place, (label, image, digest) in enumerate(support):
            if (objects := objects_in(label, image)) is None:
                examples = [Example(place, str(label), None, WHOLE)]
            else:
                examples = [
                    Example(place, each.label, each.box, into(each.box, image.crop)) for each in objects
                ]
                frames[place] = MarkedFrame(digest, tuple(Annotation(e.label, e.part) for e in examples))
            for example in examples:
                classes.setdefault(example.label, []).append(example)
        return cls([example for members in classes.values() for example in members], frames)


def objects_in(label: str | None, image: Marked) -> tuple[Annotation, ...] | None:
    """List all that its picture shows, of which `boxes` are objects of its class. None if that isn't known."""
    if image.objects is None and not (label and image.boxes):
        return None
    marked = image.objects if image.objects is not None else [Annotation(str(label), b) for b in image.boxes]
    part = image.crop or WHOLE
    return tuple(
        each
        for each in dict.fromkeys(marked)
        if area(clipped(each.box, part)) >= _LEAST_INSIDE * area(each.box)
    )


def boxes_in_picture(image: Marked) -> tuple[Box, ...]:
    """Give its `boxes`, or its objects', in fractions of its picture."""
    boxes = image.boxes or [each.box for each in image.objects or ()]
    return tuple(inside for box in boxes if area(inside := into(box, image.crop)))


def finds_objects(support: Sequence[tuple[str | None, Marked]], normal: str | None) -> bool:
    """Say whether these images, each with its label, call for the task `objects`."""
    if not normal:
        return any(objects_in(*each) for each in support)
    if frames := [image.name for _, image in support if image.objects is not None]:
        raise LayoutError(
            "objects_with_normal",
            f"{frames[0]} has `objects`, which don't go with `normal`. An inspection takes each image in a class, "
            "with `boxes` on its defects.",
        )
    return False


def labels_in(entries: Iterable[Entry]) -> list[str]:
    """List the classes of some images and of their objects."""
    labels = ([each.label for each in entry.objects or ()] or [entry.label or ""] for entry in entries)
    return list(dict.fromkeys(label for some in labels for label in some if label))


def check_object_count(name: str, objects: Sized | None, most: int) -> None:
    if (count := len(objects or ())) > most:
        raise LayoutLimitError(
            "too_many_objects", f"{name[-200:]} has {count:,} objects; the limit for a frame is {most:,}."
        )


class CropError(LayoutError):
    """A picture holds another part of its original than the episode looks at."""

    @classmethod
    def of(cls, image: Marked, crop: Box | None) -> Self:
        held, wanted = (f"the crop {list(each)}" if each else "no crop" for each in (image.crop, crop))
        return cls(
            "crop_needs_originals",
            f"{image.name} was stored with {held}, and the episode would have {wanted}. A crop is cut from the "
            "originals, which aren't kept: upload all of the episode's images again, with the new `crop`.",
        )


def still_to_cut(entry: Entry, crop: Box | None) -> Box | None:
    """Give the part of its file that an episode with this `crop` keeps, or None for all of it."""
    if entry.crop and entry.crop != crop:
        raise CropError.of(entry, crop)
    return None if entry.crop else crop
