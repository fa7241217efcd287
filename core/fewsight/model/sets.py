"""A set of images that has been read and embedded: a support, a holdout, a pool or the rejects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from fewsight.datasets.animations import Animations
from fewsight.datasets.duplicates import Identity, across_classes, first_in_class, relabelled
from fewsight.datasets.export import Exported
from fewsight.datasets.listing import Entry
from fewsight.datasets.marks import check_object_count, objects_in
from fewsight.encoder.features import Features
from fewsight.errors import ImageError
from fewsight.measure.counting import HoldoutFrame
from fewsight.measure.evaluation import Labelled
from fewsight.measure.leaks import Identified
from fewsight.model.embedding import Embedded, Embedder
from fewsight.results import MAX_OBJECTS, Box, Notice, Role

UNREADABLE = "unreadable_image"
_NAMED_IN_AN_ERROR = 5

Progress = Callable[[int, int], object]


@dataclass(frozen=True)
class ImageSet:
    """The readable images, each only once in its class."""

    entries: list[Entry]
    images: list[Embedded]
    warnings: list[Notice]

    @classmethod
    def read(
        cls,
        embedder: Embedder,
        entries: Sequence[Entry],
        role: str,
        *,
        framed: bool,
        skip_unreadable: bool,
        progress: Progress | None = None,
        crop: Box | None = None,
        of_objects: bool = False,
    ) -> Self:
        for entry in entries:
            check_object_count(entry.path, entry.objects, MAX_OBJECTS)
        files = (animations := Animations()).watching(entries)
        outcomes = (
            embedder.framed_support(files, crop)
            if framed
            else embedder.support(files, crop, of_objects=of_objects)
        )
        readable, unreadable = [], []
        for done, (entry, outcome) in enumerate(zip(entries, outcomes, strict=True), 1):
            if progress:
                progress(done, len(entries))
            if isinstance(outcome, ImageError):
                unreadable.append(Notice(UNREADABLE, entry.path, f"{entry.path}: {outcome.message}"))
            else:
                readable.append((replace(entry, crop=crop), outcome))
        if unreadable and not (skip_unreadable and readable):
            count = f"{len(unreadable):,} of {len(entries):,} {role} images can't be read."
            raise ImageError(
                UNREADABLE, " ".join([count, *(each.message for each in unreadable[:_NAMED_IN_AN_ERROR])])
            )
        return cls._without_duplicates(readable, unreadable + animations.warnings, role)

    @classmethod
    def _without_duplicates(
        cls, pairs: Sequence[tuple[Entry, Embedded]], warnings: list[Notice], role: str
    ) -> Self:
        identities = _identities(pairs, role)
        kept, skipped = first_in_class(identities)
        warnings = [
            *dict.fromkeys([*warnings, *skipped, *across_classes(identities[place] for place in kept)])
        ]
        # An entry's reader may hold a whole file, and the picture is all that is needed from now on.
        entries = [replace(pairs[place][0], read=partial(bytes, pairs[place][1].picture)) for place in kept]
        return cls(entries, [pairs[place][1] for place in kept], warnings)

    def extended(self, more: Self, role: str) -> Self:
        old, new = (list(zip(each.entries, each.images, strict=True)) for each in (self, more))
        warnings = self.warnings + more.warnings
        marked_again = {_digest(*pair) for pair in new if pair[0].objects is not None}
        old = [pair for pair in old if pair[0].objects is None or _digest(*pair) not in marked_again]
        if role == "holdout":
            kept, corrections = relabelled(_identities(old, role), _identities(new, role))
            old, warnings = [old[place] for place in kept], warnings + corrections
        return self._without_duplicates(old + new, warnings, role)

    def exported(self, role: Role) -> Iterator[Exported]:
        for entry, image, digest in zip(self.entries, self.images, self.digests, strict=True):
            yield Exported(
                entry.label or "",
                entry.name,
                digest,
                image.picture,
                entry.id,
                entry.boxes,
                role,
                entry.metadata,
                entry.objects,
                entry.crop,
            )

    def parts(self, embedder: Embedder, parts: Sequence[tuple[int, str | None, Box]]) -> Self:
        """Give the crops of these parts of its pictures, each named by its image's place and with its own label."""
        entries = [replace(self.entries[place], label=label) for place, label, _ in parts]
        return type(self)(entries, embedder.crops(self.images, [(place, box) for place, _, box in parts]), [])

    def with_labels(self) -> Self:
        """Leave out the frames."""
        kept = [place for place, entry in enumerate(self.entries) if entry.label]
        if len(kept) == len(self):
            return self
        return type(self)([self.entries[at] for at in kept], [self.images[at] for at in kept], [])

    def frames(self) -> list[HoldoutFrame]:
        return [
            HoldoutFrame(entry.id, entry.path, digest, objects_in(entry.label, entry), entry.crop)
            for entry, digest in zip(self.entries, self.digests, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def labels(self) -> list[str]:
        return [entry.label or "" for entry in self.entries]

    @cached_property
    def digests(self) -> list[str]:
        """Of their originals."""
        return list(map(_digest, self.entries, self.images))

    @cached_property
    def whole(self) -> Features:
        """Their embeddings and DCT hashes. The patches, which are far larger, stay with each image."""
        if not self.images:
            return Features.none()
        return Features.join(
            [replace(image.features, patches=image.features.patches[:, :0]) for image in self.images]
        )

    def identified(self) -> Identified:
        assert self.whole.dct_hashes is not None
        images = [Labelled(entry.id, entry.path, entry.label or "") for entry in self.entries]
        return Identified(images, self.digests, self.whole.embeddings, self.whole.dct_hashes)


def _digest(entry: Entry, image: Embedded) -> str:
    return entry.digest or image.digest


def _identities(pairs: Sequence[tuple[Entry, Embedded]], role: str) -> list[Identity]:
    return [Identity(entry.label or role, entry.path, _digest(entry, image)) for entry, image in pairs]
