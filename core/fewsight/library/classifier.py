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
from typing import Any, Self, TypeVar, Unpack, get_args

from fewsight.datasets.coco_export import check_has_objects, write_coco
from fewsight.datasets.export import write_export
from fewsight.datasets.listing import (
    Entry,
    EpisodeOptions,
    LayoutError,
    Listing,
    clean_box,
    clean_label,
    clean_metadata,
    metadata_of,
)
from fewsight.datasets.marks import finds_objects, labels_in
from fewsight.datasets.sources import (
    Frame,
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
from fewsight.errors import FewsightError, ImageError
from fewsight.library.answering import Answerer
from fewsight.library.fitting import fit, taught
from fewsight.library.keywords import FitKeywords, QueryKeywords
from fewsight.library.models import shared_model
from fewsight.library.records import records
from fewsight.measure.advice import labelling_order
from fewsight.measure.counting import evaluation_of
from fewsight.measure.report import report
from fewsight.model.embedding import Embedder
from fewsight.model.sets import ImageSet, Progress
from fewsight.portable.contents import Source
from fewsight.results import (
    NORMAL_SHARE,
    PATCHES,
    UNKNOWN_BELOW,
    Box,
    Detail,
    Evaluation,
    ExportFormat,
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
    TaskName,
)
from fewsight.system import replacing
from fewsight.tasks import task_for

Answer = TypeVar("Answer", bound=Prediction)

_LABELLED = ("support", "holdout")


class Classifier:
    """Made by `from_folder`, `from_images`, `from_frames`, `from_words` or `load`. Threads may share it."""

    classes: tuple[str, ...]
    support: tuple[SupportImage, ...]
    """In the order read, which is the order that a prediction's `evidence` indexes."""
    warnings: tuple[Notice, ...]
    method: Method
    """What answers unless a call says otherwise: an export's own, or else `icrl`."""
    normal: str | None
    detail: Detail
    crop: Box | None
    """The part of every image that it looks at."""
    task: TaskName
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
        crop: Sequence[float] | None = None,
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
        self.crop = exported.get("crop") if crop is None else clean_box(crop)
        support = with_boxes(listing.entries, boxes or {})
        of_objects = finds_objects([(entry.label, entry) for entry in support], self.normal)
        labels = set(labels_in(support))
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
            entries = {"support": support, **listing.others}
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
            self._model, self._checkpoint = shared_model(checkpoint, device), checkpoint
            if has_words and not self._model.has_words:
                raise words_unavailable()
            self._embedder = Embedder(self._model)
            self._read = partial(
                ImageSet.read,
                self._embedder,
                framed=task.framed,
                skip_unreadable=skip_unreadable,
                crop=self.crop,
                of_objects=of_objects,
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
    def from_frames(cls, frames: Iterable[Frame], **options: Unpack[FitKeywords]) -> Self:
        """From images in which every object of interest has a label and a box."""
        with open_images(frames, labelled=True) as listing:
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

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        format: ExportFormat | None = None,
        max_error: float | None = None,
    ) -> None:
        """As a zip that `load`, the command line and the service all read or, if the name ends in .onnx, as a model.

        Objects can also be `coco`. A model with `max_error` decides only as much as the holdout supports.
        """
        format = format or ("onnx" if Path(path).suffix.lower() == ".onnx" else "fewsight")
        if format not in get_args(ExportFormat):
            raise FewsightError(f"The format must be fewsight, coco or onnx, not {format!r}.")
        if format == "onnx":
            self._save_model(Path(path).expanduser(), self._options({"max_error": max_error}))
            return
        if max_error is not None:
            raise FewsightError("`max_error` is for a model, whose file's name ends in .onnx.")
        if format == "coco":
            check_has_objects(self.task)
        images = chain.from_iterable(each.exported(role) for role, each in self._sets.items())
        options = EpisodeOptions(
            name=self._name,
            method=self.method,
            normal=self.normal,
            detail=self.detail,
            normal_share=self._normal_share,
            unknown_below=self._unknown_below,
            words=self.words,
            crop=self.crop,
        )
        with replacing(Path(path).expanduser()) as partial_file, partial_file.open("wb") as file:
            if format == "coco":
                write_coco(file, images)
            else:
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
    def fingerprint(self) -> str:
        """Of its checkpoint, as a server gives it in `model`."""
        return self._model.fingerprint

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
        """One flat row an image, or an object, in order: `pandas.DataFrame(classifier.records(paths))`."""
        names: deque[str] = deque()

        def entries() -> Iterator[Entry]:
            for number, image in enumerate(several(images)):
                names.append((entry := as_entry(image, name=f"image[{number}]")).path)
                yield entry

        answers, of_objects = self.classify_many(entries(), **options), self.task == "objects"
        return [row for answer in answers for row in records(names.popleft(), answer, of_objects=of_objects)]

    def report(self) -> Report:
        """Leave-one-out: how well each support image is classified by the others."""
        return report(self._state)

    def evaluate(self, **options: Unpack[QueryKeywords]) -> Evaluation:
        """Scores the holdout."""
        asked = self._options(options)
        return evaluation_of(self._state, self._answerer.scored(asked.deciding), asked)

    def promise_warnings(self, **options: Unpack[QueryKeywords]) -> tuple[Notice, ...]:
        """Why the holdout can't support that `max_error` or `coverage`, if it can't."""
        return self._answerer.promised(self._options(options)).warnings

    def suggest(self) -> list[PoolImage]:
        """The pool in the order in which it is best labelled, each image with the current guess."""
        if not (pool := self._pool):
            return []
        known = [each.whole for each in (self._support, self._rejects) if each]
        labelled = Features.join(known).embeddings if known else pool.whole.embeddings[:0]
        if self._state.task.finder:  # a frame has no one label to guess
            order = labelling_order(self._model.heads, pool.whole.embeddings, labelled, None)
            return [PoolImage(pool.entries[at].id, pool.entries[at].path, None, None) for at in order]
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
        return self._answerer.regions(range(len(self.support))[index], self.support[index].box)

    def __repr__(self) -> str:
        return f"<Classifier: {len(self.classes)} classes, {len(self.support)} images>"

    def _save_model(self, path: Path, options: Options) -> None:
        from fewsight.portable.export import export  # loads the exporter

        source = Source(
            self._checkpoint, self._model.fingerprint, self.task, self._model.encoder.precision, self.metadata
        )
        with replacing(path) as partial_file, partial_file.open("wb") as file:
            file.write(export(source, *self._answerer.to_export(options)))

    def _learn(self, sets: dict[Role, ImageSet]) -> None:
        self._sets = sets
        self._support, self._rejects, self._pool = sets["support"], sets["reject"], sets["pool"]
        inputs = taught(
            self._embedder, self._support, self._rejects, self.normal, self.detail, self._normal_share
        )
        self.task, labels = inputs.task.name, inputs.examples.labels
        self._described = described_classes(self._described, {}, set(labels), words=self.words)
        if not (labels or self._described):
            raise LayoutError(
                "no_images", "A classifier needs at least one class, and no object lies within `crop`."
            )
        texts = effective_descriptions(dict.fromkeys(labels, "") | self._described, words=self.words)
        self._state = state = fit(self._model, self._embedder, inputs, self._support, texts)
        self._answerer = Answerer(self._model, self._embedder, state, sets, inputs.examples)

        measures = (each.tolist() for each in (state.significance, state.weight, state.suspect, state.doubt))
        rows = zip(inputs.examples.entries, *measures, state.more_like(), inputs.boxes, strict=True)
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
                box,
            )
            for entry, significance, weight, suspect, doubt, rival, box in rows
        )
        of_the_sets = chain.from_iterable(each.warnings for each in sets.values())
        self.warnings = (
            *self._of_the_files,
            *of_the_sets,
            *notices(state, lambda place: self.support[place].path),
        )

    def _options(self, given: QueryKeywords) -> Options:
        values: dict[str, Any] = {"method": self.method, **given}
        if given.get("unknown_below") is None:
            values["unknown_below"] = self.unknown_below
        if (classes := given.get("classes")) is not None:
            labels = [classes] if isinstance(classes, str) else classes
            values["classes"] = tuple(sorted({clean_label(str(label)) for label in labels}))
        values["box"] = self.crop if (box := given.get("box")) is None else clean_box(box)
        options = Options(**values)
        self._state.excluded(options.classes)  # an unknown one is told before any image is read
        if options.method not in self._model.methods:
            raise FewsightError(f"This checkpoint has no heads for the {options.method} method.")
        return options

    def _with_metadata(self, answers: Iterable[Prediction | ImageError]) -> Iterator[Prediction | ImageError]:
        def completed(answer: Answer) -> Answer:
            objects = answer.objects and list(map(completed, answer.objects))
            return replace(
                answer, metadata=metadata_of(self._metadata.get(answer.label or "", "")), objects=objects
            )

        return (answer if isinstance(answer, ImageError) else completed(answer) for answer in answers)
