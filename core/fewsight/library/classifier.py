"""A classifier from images, from words, or from both."""

import copy
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

from fewsight.datasets.export import write_export
from fewsight.datasets.listing import (
    Entry,
    EpisodeOptions,
    LayoutError,
    Listing,
    clean_label,
    clean_metadata,
    metadata_of,
)
from fewsight.datasets.sources import (
    Images,
    ImageSource,
    as_entry,
    open_images,
    open_listing,
    several,
    with_boxes,
)
from fewsight.datasets.words import (
    check_without_normal,
    clean_descriptions,
    described_classes,
    effective_descriptions,
    words_unavailable,
)
from fewsight.encoder.features import Features
from fewsight.episode.notices import notices
from fewsight.episode.state import FittedState
from fewsight.errors import FewsightError, ImageError
from fewsight.library.answering import Answerer
from fewsight.library.fitting import fit
from fewsight.library.keywords import FitKeywords, QueryKeywords
from fewsight.library.models import shared_model
from fewsight.library.records import record
from fewsight.measure.advice import labelling_order
from fewsight.measure.evaluation import evaluation
from fewsight.measure.report import report
from fewsight.model.embedding import Embedder
from fewsight.model.sets import ImageSet, Progress
from fewsight.results import (
    NORMAL_SHARE,
    PATCHES,
    UNKNOWN_BELOW,
    Detail,
    Evaluation,
    Highlights,
    Metadata,
    Method,
    Notice,
    Options,
    PoolImage,
    Prediction,
    Report,
    Role,
    SupportImage,
)
from fewsight.system import replacing
from fewsight.tasks import task_for

_LABELLED = ("support", "holdout")


class Classifier:
    """Made by `from_folder`, `from_images`, `from_words` or `load`. It never changes, and threads may share it."""

    classes: tuple[str, ...]
    support: tuple[SupportImage, ...]
    """In the order read, which is the order that a prediction's `evidence` indexes."""
    warnings: tuple[Notice, ...]
    method: Method
    """What answers unless a call says otherwise: an export's own, or else `icrl`."""
    normal: str | None
    detail: Detail
    words: bool
    """Whether a class without a description is described by its label."""

    def __init__(
        self,
        listing: Listing,
        *,
        checkpoint: str | Path = "default",
        device: str = "auto",
        skip_unreadable: bool = False,
        progress: Progress | None = None,
        normal: str | int | None = None,
        detail: Detail | None = None,
        normal_share: float | None = None,
        unknown_below: float | None = None,
        words: bool | None = None,
        descriptions: Mapping[Any, str | None] | None = None,
        boxes: Mapping[str, Sequence[Sequence[float]]] | None = None,
        metadata: Mapping[Any, Metadata] | None = None,
        rejects: Images | None = None,
        holdout: Images | None = None,
        pool: Images | None = None,
    ) -> None:
        exported = listing.options or {}
        self._name = exported.get("name")
        self.method = exported.get("method", "icrl")
        self.normal = exported.get("normal", listing.normal) if normal is None else clean_label(str(normal))
        self.detail = detail or exported.get("detail", "standard")
        if self.detail not in PATCHES:
            raise FewsightError(f"The detail must be standard or high, not {detail!r}.")
        if normal_share is not None and not 0 < normal_share < 1:
            raise FewsightError(f"normal_share must lie between 0 and 1, not {normal_share!r}.")
        if unknown_below is not None and not 0 <= unknown_below <= 1:
            raise FewsightError(f"unknown_below must be from 0 to 1, not {unknown_below!r}.")
        self._normal_share = exported.get("normal_share") if normal_share is None else float(normal_share)
        self._unknown_below = exported.get("unknown_below") if unknown_below is None else float(unknown_below)
        labels = {str(entry.label) for entry in listing.entries}
        self.words = exported.get("words", False) if words is None else words
        self._described = described_classes(
            listing.described, clean_descriptions(descriptions or {}), labels, words=self.words
        )
        if not (labels or self._described):
            raise LayoutError("no_images", "A classifier needs at least one class.")
        has_words = self.words or bool(self._described)
        check_without_normal(self.normal, has_words=has_words)
        task = task_for(self.normal, self.detail)
        task.check(labels)
        own = {clean_label(str(label)): clean_metadata(value) for label, value in (metadata or {}).items()}
        if unknown := own.keys() - labels - self._described.keys():
            raise LayoutError(
                "class_not_found", f"`metadata` names {min(unknown)!r}, and there is no such class."
            )
        self._metadata = {**listing.metadata, **own}

        given: dict[Role, Images | None] = {"reject": rejects, "pool": pool, "holdout": holdout}
        with ExitStack() as stack:
            entries = {"support": with_boxes(listing.entries, boxes or {}), **listing.others}
            self._of_the_files = list(listing.warnings)
            for role, images in given.items():
                if images is not None:
                    other = stack.enter_context(open_images(images, labelled=role in _LABELLED))
                    entries[role] = []
                    for its_role, some in other.adding_to(
                        role
                    ).items():  # a holdout may bring unlabelled images
                        entries[its_role] = [*entries.get(its_role, []), *some]
                    self._of_the_files += other.warnings
            self._model = shared_model(checkpoint, device)
            if has_words and not self._model.has_words:
                raise words_unavailable()
            self._embedder = Embedder(self._model)
            self._read = partial(
                ImageSet.read,
                self._embedder,
                framed=task.framed,
                skip_unreadable=skip_unreadable,
            )
            self._learn(
                {
                    role: self._read(entries.get(role, []), role, progress=progress)
                    for role in ("support", "reject", "holdout", "pool")
                }
            )

    @classmethod
    def from_folder(
        cls,
        path: str | os.PathLike[str],
        *,
        zip_encoding: str | None = None,
        labels: str | os.PathLike[str] | None = None,
        **options: Unpack[FitKeywords],
    ) -> Self:
        """From a folder of class folders, a zip of one, or an episode's export. `labels` is a label file."""
        with open_listing(
            Path(path).expanduser(), labelled=True, zip_encoding=zip_encoding, labels=labels
        ) as listing:
            return cls(listing, **options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Unpack[FitKeywords]) -> Self:
        """From what `save` wrote, or the service exported."""
        return cls.from_folder(path, **options)

    @classmethod
    def from_images(cls, images: Mapping[Any, Iterable[ImageSource]], **options: Unpack[FitKeywords]) -> Self:
        """From each label's images: paths, bytes, open files, PIL images or RGB arrays."""
        with open_images(images, labelled=True) as listing:
            return cls(listing, **options)

    @classmethod
    def from_words(
        cls, classes: Iterable[str] | Mapping[Any, str | None], **options: Unpack[FitKeywords]
    ) -> Self:
        """From labels, or each label's description, and no image. `add` gives its classes images later."""
        if isinstance(classes, str | bytes):
            raise TypeError("Expected several labels, such as a list of them, but got one.")
        given = dict(classes) if isinstance(classes, Mapping) else dict.fromkeys(classes)
        options["descriptions"] = descriptions = clean_descriptions(
            {**given, **(options.get("descriptions") or {})}
        )
        if options.get("words") is None:
            options["words"] = not all(descriptions.values())
        return cls(Listing([], []), **options)

    def add(self, images: Images, role: Role = "support", *, progress: Progress | None = None) -> Self:
        """A new classifier, with these images in that set too. Only they are embedded.

        A data set's own holdout and pool keep their roles.
        """
        if role not in self._sets:
            raise FewsightError(f"The role must be support, holdout, pool or reject, not {role!r}.")
        sets = dict(self._sets)
        with open_images(images, labelled=role in _LABELLED) as listing:
            for its_role, entries in listing.adding_to(role).items():
                anonymous = [
                    replace(entry, id=None) for entry in entries
                ]  # another export's ids may be in use
                more = self._read(anonymous, its_role, progress=progress)
                sets[its_role] = sets[its_role].extended(more, its_role)
        grown = copy.copy(self)
        grown._of_the_files = self._of_the_files + listing.warnings
        grown._learn(sets)
        return grown

    def save(self, path: str | os.PathLike[str]) -> None:
        """As an export: a zip that `load`, the command line and the service all read."""
        images = chain.from_iterable(each.exported(role, self._metadata) for role, each in self._sets.items())
        options = EpisodeOptions(
            name=self._name,
            method=self.method,
            normal=self.normal,
            detail=self.detail,
            normal_share=self._normal_share,
            unknown_below=self._unknown_below,
            words=self.words,
        )
        with replacing(Path(path).expanduser()) as partial_file, partial_file.open("wb") as file:
            write_export(file, images, options, self._described, self._metadata)

    @property
    def normal_share(self) -> float | None:
        """With `normal`: the share of parts that are expected to be good."""
        return self._normal_share or (NORMAL_SHARE if self.normal else None)

    @property
    def unknown_below(self) -> float:
        """The familiarity under which an answer is unknown, unless a call says otherwise."""
        return UNKNOWN_BELOW if self._unknown_below is None else self._unknown_below

    @property
    def metadata(self) -> dict[str, Metadata]:
        """Of each class that has any."""
        return {
            label: value for label in self.classes if (value := metadata_of(self._metadata.get(label, "")))
        }

    @property
    def descriptions(self) -> dict[str, str]:
        """Of each class that has one of its own."""
        return {label: text for label in self.classes if (text := self._described.get(label))}

    @property
    def views(self) -> dict[str, float]:
        """Each kind of evidence that it goes by, with its share of the decision."""
        return dict(self._state.views)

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
        made = self._answerer.promised(asked) if asked.promises else None
        return self._with_metadata(self._answerer.answers(map(as_entry, several(images)), asked, made))

    def records(
        self, images: Iterable[ImageSource], **options: Unpack[QueryKeywords]
    ) -> list[dict[str, Any]]:
        """One flat row an image, in order: `pandas.DataFrame(classifier.records(paths))`."""
        names: deque[str] = deque()

        def entries() -> Iterator[Entry]:
            for number, image in enumerate(several(images)):
                names.append((entry := as_entry(image, name=f"image[{number}]")).path)
                yield entry

        return [record(names.popleft(), answer) for answer in self.classify_many(entries(), **options)]

    def report(self) -> Report:
        """Leave-one-out: how well each support image is classified by the others."""
        return report(self._state)

    def evaluate(self, **options: Unpack[QueryKeywords]) -> Evaluation:
        """Scores the holdout."""
        asked = self._options(options)
        return evaluation(self._state, self._answerer.scored(asked.deciding), asked.unknown_below)

    def promise_warnings(self, **options: Unpack[QueryKeywords]) -> tuple[Notice, ...]:
        """Why the holdout can't support that `max_error` or `coverage`, if it can't."""
        return self._answerer.promised(self._options(options)).warnings

    def suggest(self) -> list[PoolImage]:
        """The pool in the order in which it is best labelled, each image with the current guess."""
        if not (pool := self._pool):
            return []
        known = [each.whole for each in (self._support, self._rejects) if each]
        labelled = Features.join(known).embeddings if known else pool.whole.embeddings[:0]
        guessed = self._answerer.outcomes(pool, self._options({}))
        confidences = guessed.confidence(self.unknown_below).tolist()
        return [
            PoolImage(
                pool.entries[at].id,
                pool.entries[at].path,
                self._state.classes[int(guessed.predicted[at])],
                confidences[at],
            )
            for at in labelling_order(self._model.heads, pool.whole.embeddings, labelled, self._state)
        ]

    def regions(self, index: int) -> Highlights:
        """Which part of `support[index]` its class was learned from."""
        return self._answerer.regions(range(len(self.support))[index])

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.classes)} classes, {len(self.support)} images>"

    def _learn(self, sets: dict[Role, ImageSet]) -> None:
        self._sets = sets
        self._support, self._rejects, self._pool = sets["support"], sets["reject"], sets["pool"]
        self._described = described_classes(self._described, {}, set(self._support.labels), words=self.words)
        self._state = state = self._fit()
        self._answerer = Answerer(self._model, self._embedder, state, sets)

        measures = (each.tolist() for each in (state.significance, state.weight, state.suspect, state.doubt))
        rows = zip(self._support.entries, *measures, state.more_like(), strict=True)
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
                metadata_of(entry.metadata),
            )
            for entry, significance, weight, suspect, doubt, rival in rows
        )
        of_the_sets = chain.from_iterable(each.warnings for each in sets.values())
        self.warnings = (
            *self._of_the_files,
            *of_the_sets,
            *notices(state, lambda place: self.support[place].path),
        )

    def _fit(self) -> FittedState:
        boxes = {place: entry.boxes for place, entry in enumerate(self._support.entries) if entry.boxes}
        task = task_for(self.normal, self.detail, boxes, self._normal_share)
        return fit(self._model, self._embedder, task, self._support, self._rejects, self._descriptions())

    def _descriptions(self) -> dict[str, str]:
        """The text that the fit reads for each class that has one."""
        classes = dict.fromkeys(self._support.labels, "") | self._described
        return effective_descriptions(classes, words=self.words)

    def _options(self, given: QueryKeywords) -> Options:
        values: dict[str, Any] = {"method": self.method, **given}
        if given.get("unknown_below") is None:
            values["unknown_below"] = self.unknown_below
        if (classes := given.get("classes")) is not None:
            labels = [classes] if isinstance(classes, str) else classes
            values["classes"] = tuple(sorted({clean_label(str(label)) for label in labels}))
        options = Options(**values)
        self._state.excluded(options.classes)  # an unknown one is told before any image is read
        if options.method not in self._model.methods:
            raise FewsightError(f"This checkpoint has no heads for the {options.method} method.")
        return options

    def _with_metadata(self, answers: Iterable[Prediction | ImageError]) -> Iterator[Prediction | ImageError]:
        for answer in answers:
            if isinstance(answer, Prediction):
                answer = replace(answer, metadata=metadata_of(self._metadata.get(answer.label, "")))
            yield answer
