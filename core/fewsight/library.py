"""The Python API: a classifier from a folder of class folders, with the same answers as the service."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Self, TypedDict, Unpack

from torch import Tensor

from fewsight.datasets.duplicates import Identity, across_classes, first_in_class
from fewsight.datasets.listing import Entry, LayoutError, Listing, clean_label
from fewsight.datasets.sources import ImageSource, as_entry, open_listing, with_boxes
from fewsight.encoder.features import Features
from fewsight.episode import explain
from fewsight.episode.highlights import of_boxes
from fewsight.episode.notices import notices
from fewsight.episode.report import report
from fewsight.episode.state import FittedState
from fewsight.episode.study import Study, check_normal, to_study
from fewsight.errors import FewsightError, ImageError
from fewsight.model import Model
from fewsight.model.embedding import Embedded, Embedder, Query
from fewsight.results import (
    PATCHES,
    Detail,
    Highlights,
    Method,
    Notice,
    Options,
    Prediction,
    Report,
    SupportImage,
)

UNREADABLE = "unreadable_image"
_NAMED_IN_AN_ERROR = 5


class FitKeywords(TypedDict, total=False):
    checkpoint: str | Path
    device: str
    skip_unreadable: bool
    progress: Callable[[int, int], object] | None
    normal: str | None
    detail: Detail | None
    boxes: Mapping[str, Sequence[Sequence[float]]] | None


class QueryKeywords(TypedDict, total=False):
    method: Method
    top_k: int
    tau0: float
    unknown_below: float
    transductive: bool
    regions: bool


class Classifier:
    """Made by `from_folder` or `from_images`. It never changes, and may be used from several threads."""

    classes: tuple[str, ...]
    support: tuple[SupportImage, ...]
    """In the order read, which is the order that a prediction's `evidence` indexes."""
    warnings: tuple[Notice, ...]
    method: Method
    """What answers unless a call says otherwise: an export's own, or else `icrl`."""
    normal: str | None
    detail: Detail

    def __init__(
        self,
        listing: Listing,
        *,
        checkpoint: str | Path = "default",
        device: str = "auto",
        skip_unreadable: bool = False,
        progress: Callable[[int, int], object] | None = None,
        normal: str | None = None,
        detail: Detail | None = None,
        boxes: Mapping[str, Sequence[Sequence[float]]] | None = None,
    ) -> None:
        if not listing.entries:
            raise LayoutError("no_images", "A classifier needs at least one class.")
        exported, entries = listing.options or {}, with_boxes(listing.entries, boxes or {})
        self.method = exported.get("method", "icrl")
        self.normal = exported.get("normal") if normal is None else clean_label(normal)
        self.detail = detail or exported.get("detail", "standard")
        if self.detail not in PATCHES:
            raise FewsightError(f"The detail must be standard or high, not {detail!r}.")
        if self.normal:
            check_normal(self.normal, {str(entry.label) for entry in entries})

        saved_at = Path(checkpoint).stat().st_mtime_ns if Path(checkpoint).is_file() else None
        self._model = _load_model(checkpoint, device, saved_at)
        self._embedder = Embedder(self._model)
        entries, self._images, warnings = self._read(entries, progress)
        unreadable = [notice.message for notice in warnings if notice.code == UNREADABLE]
        if not entries or (unreadable and not skip_unreadable):
            count = f"{len(unreadable):,} of {len(listing.entries):,} support images can't be read."
            raise ImageError(UNREADABLE, " ".join([count, *unreadable[:_NAMED_IN_AN_ERROR]]))

        self._state = state = self._fit(entries)
        columns = (state.significance.tolist(), state.weight.tolist(), state.suspect.tolist())
        self.classes = tuple(sorted(state.classes))
        self.support = tuple(
            SupportImage(
                str(entry.label), entry.name, entry.path, significance, weight, suspect, entry.id, entry.boxes
            )
            for entry, significance, weight, suspect in zip(entries, *columns, strict=True)
        )
        self.warnings = (*listing.warnings, *warnings, *notices(state, lambda place: entries[place].path))

    @classmethod
    def from_folder(
        cls, path: str | os.PathLike[str], *, zip_encoding: str | None = None, **options: Unpack[FitKeywords]
    ) -> Self:
        """From a folder of class folders, a zip of one, or an episode's export."""
        with open_listing(Path(path).expanduser(), labelled=True, zip_encoding=zip_encoding) as listing:
            return cls(listing, **options)

    @classmethod
    def from_images(cls, images: Mapping[str, Iterable[ImageSource]], **options: Unpack[FitKeywords]) -> Self:
        """From each label's images: paths, files' bytes or PIL images."""
        entries: list[Entry] = []
        for label, members in images.items():
            numbered = enumerate(_many(members))
            if not (found := [as_entry(image, clean_label(label), f"{label}[{n}]") for n, image in numbered]):
                raise LayoutError("no_images", f"The class {label!r} has no images.")
            entries += found
        return cls(Listing(entries, []), **options)

    def classify(self, image: ImageSource, **options: Unpack[QueryKeywords]) -> Prediction:
        """Raises ImageError if the image can't be read."""
        (answer,) = self.classify_many([image], **options)
        if isinstance(answer, ImageError):
            raise answer
        return answer

    def classify_many(
        self, images: Iterable[ImageSource], **options: Unpack[QueryKeywords]
    ) -> Iterator[Prediction | ImageError]:
        """One answer an image, in order; for an unreadable image, its error.

        Memory stays flat, unless `transductive` is set: then every image is read before the first answer.
        """
        asked = Options(**QueryKeywords(method=self.method) | options)
        if asked.method not in self._model.methods:
            raise FewsightError(f"This checkpoint has no heads for the {asked.method} method.")
        return self._answer(map(as_entry, _many(images)), asked)

    def report(self) -> Report:
        """Leave-one-out: how well each support image is classified by the others."""
        return report(self._state)

    def regions(self, index: int) -> Highlights:
        """Which part of `support[index]` its class was learned from."""
        state, index = self._state, range(len(self.support))[index]
        if boxes := self.support[index].boxes:
            return of_boxes(boxes)
        if state.inspector:
            reading = self._embedder.inspect(self._images[index].picture, state.inspector).reading
            assert reading is not None
            return explain.against_normal(state, index, reading)
        sides = explain.sides_for(state, index)
        return explain.against_rival(index, sides, {at: self._patches(at) for at in chain([index], *sides)})

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.classes)} classes, {len(self.support)} images>"

    def _fit(self, entries: Sequence[Entry]) -> FittedState:
        labels, study = [str(entry.label) for entry in entries], None
        features = Features.join([image.features for image in self._images])
        if self.normal:
            check_normal(self.normal, set(labels))  # its images may all have been unreadable
            boxes = {place: entry.boxes for place, entry in enumerate(entries) if entry.boxes}
            places = to_study(features.embeddings, labels, features.sketches, self.normal, boxes)
            surfaces = self._embedder.surfaces(
                [(self._images[at], labels[at] != self.normal) for at in places], self.detail
            )
            study = Study(self.normal, boxes, dict(zip(places, surfaces, strict=True)))
        return self._model.fit(features.embeddings, labels, features.sketches, study)

    def _patches(self, place: int) -> Tensor:
        return self._images[place].features.patches[0]

    def _answer(self, entries: Iterable[Entry], options: Options) -> Iterator[Prediction | ImageError]:
        windows = self._embedder.queries(entries, self._state.inspector)
        for window in [list(chain.from_iterable(windows))] if options.transductive else windows:
            predictions = iter(self._predict([item for item in window if isinstance(item, Query)], options))
            yield from (item if isinstance(item, ImageError) else next(predictions) for item in window)

    def _predict(self, queries: Sequence[Query], options: Options) -> list[Prediction]:
        if not queries:
            return []
        features, readings = Query.join(queries)
        return self._model.predict(self._state, features, self._patches, options, readings)

    def _read(
        self, entries: Sequence[Entry], progress: Callable[[int, int], object] | None
    ) -> tuple[list[Entry], list[Embedded], list[Notice]]:
        """The readable images, each only once in its class."""
        embed = self._embedder.framed_support if self.normal else self._embedder.support
        readable, unreadable = [], []
        for done, (entry, outcome) in enumerate(zip(entries, embed(entries), strict=True), 1):
            if progress:
                progress(done, len(entries))
            if isinstance(outcome, ImageError):
                unreadable.append(Notice(UNREADABLE, entry.path, f"{entry.path}: {outcome.message}"))
            else:
                readable.append((entry, outcome))
        identities = [
            Identity(str(entry.label), entry.path, entry.digest or image.digest) for entry, image in readable
        ]
        kept, skipped = first_in_class(identities)
        warnings = [*unreadable, *skipped, *across_classes(identities[place] for place in kept)]
        return [readable[place][0] for place in kept], [readable[place][1] for place in kept], warnings


@lru_cache(maxsize=1)
def _load_model(checkpoint: str | Path, device: str, saved_at: int | None) -> Model:
    """Classifiers made one after another share a model, until its file is saved anew."""
    return Model.load(checkpoint, device=device)


def _many(images: Iterable[ImageSource]) -> Iterable[ImageSource]:
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("Expected several images, such as a list of paths, but got one path or one file.")
    return images
