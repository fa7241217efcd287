"""The Python API: a classifier from a folder of class folders, with the same answers as the service."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Self, TypedDict, Unpack

from fewsight.datasets.duplicates import Identity, across_classes, first_in_class
from fewsight.datasets.listing import Entry, LayoutError, Listing, clean_label
from fewsight.datasets.sources import ImageSource, as_entry, open_listing
from fewsight.encoder.features import Features
from fewsight.episode.report import report
from fewsight.errors import FewsightError, ImageError
from fewsight.model import Model
from fewsight.model.embedding import Embedder
from fewsight.results import Method, Notice, Options, Prediction, Report, SupportImage

UNREADABLE = "unreadable_image"
_NAMED_IN_AN_ERROR = 5


class FitKeywords(TypedDict, total=False):
    checkpoint: str | Path
    device: str
    skip_unreadable: bool
    progress: Callable[[int, int], object] | None


class QueryKeywords(TypedDict, total=False):
    method: Method
    top_k: int
    tau0: float
    unknown_below: float
    transductive: bool


class Classifier:
    """Made by `from_folder` or `from_images`. It never changes, and may be used from several threads."""

    classes: tuple[str, ...]
    support: tuple[SupportImage, ...]
    """In the order read, which is the order that a prediction's `evidence` indexes."""
    warnings: tuple[Notice, ...]
    method: Method
    """What answers unless a call says otherwise: an export's own, or else `icrl`."""

    def __init__(
        self,
        listing: Listing,
        *,
        checkpoint: str | Path = "default",
        device: str = "auto",
        skip_unreadable: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        if not listing.entries:
            raise LayoutError("no_images", "A classifier needs at least one class.")
        self.method = (listing.options or {}).get("method", "icrl")
        saved_at = Path(checkpoint).stat().st_mtime_ns if Path(checkpoint).is_file() else None
        self._model = _load_model(checkpoint, device, saved_at)
        self._embedder = Embedder(self._model)

        kept, warnings = self._read(listing.entries, progress)
        unreadable = [notice.message for notice in warnings if notice.code == UNREADABLE]
        if not kept or (unreadable and not skip_unreadable):
            count = f"{len(unreadable):,} of {len(listing.entries):,} support images can't be read."
            raise ImageError(UNREADABLE, " ".join([count, *unreadable[:_NAMED_IN_AN_ERROR]]))

        features = Features.join([features for _, features in kept])
        self._patches = features.patches
        self._state = state = self._model.fit(features.embeddings, [str(entry.label) for entry, _ in kept])
        columns = (state.significance.tolist(), state.weight.tolist(), state.suspect.tolist())
        self.classes = tuple(sorted(state.classes))
        self.support = tuple(
            SupportImage(str(entry.label), entry.name, entry.path, significance, weight, suspect, entry.id)
            for (entry, _), significance, weight, suspect in zip(kept, *columns, strict=True)
        )
        of_the_fit = (Notice(code, None, message) for code, message in state.warnings)
        self.warnings = (*listing.warnings, *warnings, *of_the_fit)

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

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.classes)} classes, {len(self.support)} images>"

    def _answer(self, entries: Iterable[Entry], options: Options) -> Iterator[Prediction | ImageError]:
        windows = self._embedder.queries(entries)
        for window in [list(chain.from_iterable(windows))] if options.transductive else windows:
            predictions = iter(
                self._predict([item for item in window if isinstance(item, Features)], options)
            )
            yield from (item if isinstance(item, ImageError) else next(predictions) for item in window)

    def _predict(self, queries: Sequence[Features], options: Options) -> list[Prediction]:
        if not queries:
            return []
        return self._model.predict(self._state, Features.join(queries), self._patches.__getitem__, options)

    def _read(
        self, entries: Sequence[Entry], progress: Callable[[int, int], object] | None
    ) -> tuple[list[tuple[Entry, Features]], list[Notice]]:
        """The readable images, each only once in its class."""
        readable, identities, unreadable = [], [], []
        for done, (entry, outcome) in enumerate(
            zip(entries, self._embedder.support(entries), strict=True), 1
        ):
            if progress:
                progress(done, len(entries))
            if isinstance(outcome, ImageError):
                unreadable.append(Notice(UNREADABLE, entry.path, f"{entry.path}: {outcome.message}"))
            else:
                digest, features = outcome
                readable.append((entry, features))
                identities.append(Identity(str(entry.label), entry.path, entry.digest or digest))
        kept, skipped = first_in_class(identities)
        doubled = across_classes(identities[place] for place in kept)
        return [readable[place] for place in kept], [*unreadable, *skipped, *doubled]


@lru_cache(maxsize=1)
def _load_model(checkpoint: str | Path, device: str, saved_at: int | None) -> Model:
    """Classifiers made one after another share a model, until its file is saved anew."""
    return Model.load(checkpoint, device=device)


def _many(images: Iterable[ImageSource]) -> Iterable[ImageSource]:
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError("Expected several images, such as a list of paths, but got one path or one file.")
    return images
