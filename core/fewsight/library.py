"""The Python API: a classifier from a folder of class folders, with the same answers as the service."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Self, TypedDict, Unpack

from torch import Tensor

from fewsight.datasets.listing import Entry, LayoutError, Listing, clean_label
from fewsight.datasets.sources import (
    Images,
    ImageSource,
    as_entry,
    open_images,
    open_listing,
    several,
    with_boxes,
)
from fewsight.encoder.features import Features
from fewsight.episode import explain
from fewsight.episode.advice import labelling_order
from fewsight.episode.evaluation import Scored, evaluation
from fewsight.episode.fit import with_pool
from fewsight.episode.highlights import of_boxes
from fewsight.episode.leaks import find_leaks
from fewsight.episode.notices import notices
from fewsight.episode.outcomes import Outcomes
from fewsight.episode.promise import Promise, promise
from fewsight.episode.report import report
from fewsight.episode.state import FittedState
from fewsight.episode.study import Study, check_normal, to_study
from fewsight.errors import FewsightError, ImageError
from fewsight.model import Model
from fewsight.model.embedding import Embedder, Query
from fewsight.model.sets import ImageSet, Progress
from fewsight.results import (
    PATCHES,
    Detail,
    Evaluation,
    Highlights,
    Method,
    Notice,
    Options,
    PoolImage,
    Prediction,
    Report,
    Role,
    SupportImage,
)

_SCORED_AT_ONCE = 64


class FitKeywords(TypedDict, total=False):
    checkpoint: str | Path
    device: str
    skip_unreadable: bool
    progress: Progress | None
    normal: str | None
    detail: Detail | None
    boxes: Mapping[str, Sequence[Sequence[float]]] | None
    rejects: Images | None
    holdout: Images | None
    pool: Images | None


class QueryKeywords(TypedDict, total=False):
    method: Method
    top_k: int
    tau0: float
    unknown_below: float
    transductive: bool
    regions: bool
    max_error: float | None
    coverage: float | None
    use_pool: bool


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
        progress: Progress | None = None,
        normal: str | None = None,
        detail: Detail | None = None,
        boxes: Mapping[str, Sequence[Sequence[float]]] | None = None,
        rejects: Images | None = None,
        holdout: Images | None = None,
        pool: Images | None = None,
    ) -> None:
        if not listing.entries:
            raise LayoutError("no_images", "A classifier needs at least one class.")
        exported = listing.options or {}
        self.method = exported.get("method", "icrl")
        self.normal = exported.get("normal") if normal is None else clean_label(normal)
        self.detail = detail or exported.get("detail", "standard")
        if self.detail not in PATCHES:
            raise FewsightError(f"The detail must be standard or high, not {detail!r}.")
        if self.normal:
            check_normal(self.normal, {str(entry.label) for entry in listing.entries})

        given: dict[Role, Images | None] = {"reject": rejects, "holdout": holdout, "pool": pool}
        with ExitStack() as stack:
            entries, warnings = (
                {"support": with_boxes(listing.entries, boxes or {}), **listing.others},
                list(listing.warnings),
            )
            for role, images in given.items():
                if images is not None:
                    other = stack.enter_context(open_images(images, labelled=role == "holdout"))
                    entries[role], warnings = other.adding_to(role)[role], warnings + other.warnings
            self._model = _model(checkpoint, device)
            self._embedder = Embedder(self._model)
            read = partial(
                ImageSet.read,
                self._embedder,
                framed=bool(self.normal),
                skip_unreadable=skip_unreadable,
                progress=progress,
            )
            sets = [read(entries.get(role, []), role) for role in ("support", *given)]
        self._support, self._rejects, self._holdout, self._pool = sets
        self._state = state = self._fit()
        self._scored, self._promised = cache(self._score), lru_cache(64)(self._promise)

        measures = (each.tolist() for each in (state.significance, state.weight, state.suspect, state.doubt))
        self.classes = tuple(sorted(state.classes))
        self.support = tuple(
            SupportImage(
                str(entry.label),
                entry.name,
                entry.path,
                significance,
                weight,
                suspect,
                entry.id,
                entry.boxes,
                doubt,
                rival,
            )
            for entry, rival, significance, weight, suspect, doubt in zip(
                self._support.entries, state.more_like(), *measures, strict=True
            )
        )
        of_the_fit = notices(state, lambda place: self.support[place].path)
        self.warnings = (*warnings, *chain.from_iterable(each.warnings for each in sets), *of_the_fit)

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
        with open_images(images, labelled=True) as listing:
            return cls(listing, **options)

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
        asked = self._options(options)
        return self._answer(
            map(as_entry, several(images)), asked, self._promised(asked) if asked.promises else None
        )

    def report(self) -> Report:
        """Leave-one-out: how well each support image is classified by the others."""
        return report(self._state)

    def evaluate(self, **options: Unpack[QueryKeywords]) -> Evaluation:
        """Scores the holdout."""
        asked = self._options(options)
        return evaluation(
            self._state, self._scored(asked.method, asked.tau0, asked.use_pool), asked.unknown_below
        )

    def promise_warnings(self, **options: Unpack[QueryKeywords]) -> tuple[Notice, ...]:
        """Why the holdout can't support that `max_error` or `coverage`, if it can't."""
        return self._promised(self._options(options)).warnings

    def suggest(self) -> list[PoolImage]:
        """The pool in the order in which it is best labelled, each image with the current guess."""
        if not (pool := self._pool):
            return []
        labelled = Features.join([each.whole for each in (self._support, self._rejects) if each]).embeddings
        guessed = self._outcomes(pool, Options(method=self.method))
        return [
            PoolImage(
                pool.entries[at].id,
                pool.entries[at].path,
                self._state.classes[int(guessed.predicted[at])],
                float(guessed.confidence[at]),
            )
            for at in labelling_order(self._model.heads, pool.whole.embeddings, labelled, self._state)
        ]

    def regions(self, index: int) -> Highlights:
        """Which part of `support[index]` its class was learned from."""
        state, index = self._state, range(len(self.support))[index]
        if boxes := self.support[index].boxes:
            return of_boxes(boxes)
        if state.inspector:
            reading = self._embedder.inspect(self._support.images[index].picture, state.inspector).reading
            assert reading is not None
            return explain.against_normal(state, index, reading)
        sides = explain.sides_for(state, index)
        return explain.against_rival(index, sides, {at: self._patches(at) for at in chain([index], *sides)})

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.classes)} classes, {len(self.support)} images>"

    def _fit(self) -> FittedState:
        support, study = self._support, None
        whole, labels = support.whole, support.labels
        if self.normal:
            check_normal(self.normal, set(labels))  # its images may all have been unreadable
            boxes = {place: entry.boxes for place, entry in enumerate(support.entries) if entry.boxes}
            places = to_study(whole.embeddings, labels, whole.sketches, self.normal, boxes)
            surfaces = self._embedder.surfaces(
                [(support.images[at], labels[at] != self.normal) for at in places], self.detail
            )
            study = Study(self.normal, boxes, dict(zip(places, surfaces, strict=True)))
        return self._model.fit(
            whole.embeddings,
            labels,
            whole.sketches,
            study,
            self._rejects.whole.embeddings if self._rejects else None,
        )

    def _options(self, given: QueryKeywords) -> Options:
        options = Options(**QueryKeywords(method=self.method) | given)
        if options.method not in self._model.methods:
            raise FewsightError(f"This checkpoint has no heads for the {options.method} method.")
        return options

    @cached_property
    def _pooled(self) -> FittedState:
        return with_pool(self._state, self._pool.whole.embeddings) if self._pool else self._state

    def _patches(self, place: int) -> Tensor:
        return self._support.images[place].features.patches[0]

    def _answer(
        self, entries: Iterable[Entry], options: Options, made: Promise | None
    ) -> Iterator[Prediction | ImageError]:
        state = self._pooled if options.use_pool else self._state
        windows = self._embedder.queries(entries, state.inspector)
        for window in [list(chain.from_iterable(windows))] if options.transductive else windows:
            predictions: Iterator[Prediction] = iter(())
            if queries := [item for item in window if isinstance(item, Query)]:
                features, readings = Query.join(queries)
                predictions = iter(
                    self._model.predict(state, features, self._patches, options, readings, made)
                )
            yield from (item if isinstance(item, ImageError) else next(predictions) for item in window)

    def _outcomes(self, images: ImageSet, options: Options) -> Outcomes:
        state, parts = self._pooled if options.use_pool else self._state, []
        for start in range(0, len(images), _SCORED_AT_ONCE):
            span = slice(start, start + _SCORED_AT_ONCE)
            features, readings = Query.join(self._embedder.as_queries(images.images[span], state.inspector))
            parts.append(
                Outcomes.of(
                    state,
                    self._model.decide(state, features, self._patches, options, readings),
                    images.labels[span],
                )
            )
        return Outcomes.join(parts)

    def _score(self, method: Method, tau0: float, use_pool: bool) -> Scored:
        if not self._holdout:
            raise FewsightError("There is no holdout to measure by. Give labelled images as `holdout`.")
        tested = self._holdout.identified()
        outcomes = self._outcomes(self._holdout, Options(method=method, tau0=tau0, use_pool=use_pool))
        return Scored.without(
            find_leaks(self._state, tested, self._support.identified()), tested.images, outcomes
        )

    def _promise(self, options: Options) -> Promise:
        return promise(self._scored(options.method, options.tau0, options.use_pool).outcomes, options)


def suggest(
    pool: Images,
    *,
    checkpoint: str | Path = "default",
    device: str = "auto",
    skip_unreadable: bool = False,
    progress: Progress | None = None,
) -> list[PoolImage]:
    """Unlabelled images in the order in which they are best labelled, before there is any class."""
    with open_images(pool, labelled=False) as listing:
        model = _model(checkpoint, device)
        images = ImageSet.read(
            Embedder(model),
            listing.entries,
            "pool",
            framed=False,
            skip_unreadable=skip_unreadable,
            progress=progress,
        )
    if not images:
        return []
    order = labelling_order(model.heads, images.whole.embeddings, images.whole.embeddings[:0], None)
    return [PoolImage(images.entries[at].id, images.entries[at].path, None, None) for at in order]


def _model(checkpoint: str | Path, device: str) -> Model:
    return _load_model(
        checkpoint, device, Path(checkpoint).stat().st_mtime_ns if Path(checkpoint).is_file() else None
    )


@lru_cache(maxsize=1)
def _load_model(checkpoint: str | Path, device: str, saved_at: int | None) -> Model:
    """Classifiers made one after another share a model, until its file is saved anew."""
    return Model.load(checkpoint, device=device)
