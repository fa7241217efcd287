"""`fewsight classify`."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fewsight.datasets.listing import Entry
from fewsight.errors import ImageError
from fewsight.results import Highlights, Options, Prediction
from fewsight_service.cli.output import csv_line, progress_bar, start, table_line, warn, width
from fewsight_service.cli.support import (
    Boxes,
    Checkpoint,
    DetailOption,
    Device,
    Format,
    Heatmaps,
    MethodOption,
    Normal,
    Pool,
    Rejects,
    Support,
    Tau0,
    UnknownBelow,
    ZipEncoding,
    learn,
)

if TYPE_CHECKING:
    from fewsight import Classifier

_CSV_COLUMNS = ("name", "label", "confidence", "unknown", "familiarity", "error")

Outcome = Prediction | ImageError


def classify(
    support: Support,
    queries: Annotated[list[Path], typer.Argument(help="Images, folders or zips.", show_default=False)],
    format: Format = "table",
    method: MethodOption = None,
    top_k: Annotated[int, typer.Option(help="How many classes' scores jsonl holds.")] = Options.top_k,
    tau0: Tau0 = Options.tau0,
    unknown_below: UnknownBelow = Options.unknown_below,
    transductive: Annotated[
        bool, typer.Option("--transductive", help="Let the queries refine the classes (icrl only).")
    ] = False,
    normal: Normal = None,
    detail: DetailOption = None,
    boxes: Boxes = None,
    heatmaps: Heatmaps = None,
    regions: Annotated[bool, typer.Option("--regions", help="Add heat maps and regions to jsonl.")] = False,
    rejects: Rejects = None,
    pool: Pool = None,
    holdout: Annotated[
        Path | None, typer.Option(help="Class folders to measure a promise by.", show_default=False)
    ] = None,
    max_error: Annotated[
        float | None, typer.Option(help="Accept answers only up to this error rate.", show_default=False)
    ] = None,
    coverage: Annotated[
        float | None, typer.Option(help="Add a set of labels that is right this often.", show_default=False)
    ] = None,
    checkpoint: Checkpoint = "default",
    device: Device = "auto",
    zip_encoding: ZipEncoding = None,
) -> None:
    """Classify images by the classes in SUPPORT. Exits with 1 if some were unreadable."""
    from fewsight_service.cli.heatmaps import Overlays

    options = Options(
        method=method or Options.method,
        top_k=top_k,
        tau0=tau0,
        unknown_below=unknown_below,
        transductive=transductive,
        regions=regions or bool(heatmaps),
        max_error=max_error,
        coverage=coverage,
        use_pool=bool(pool),
    )
    with ExitStack() as stack:
        entries = [entry for path in queries for entry in _find(path, zip_encoding, stack)]
        overlays = Overlays(heatmaps) if heatmaps else None
        classifier, _, all_read = learn(
            support,
            zip_encoding,
            boxes,
            stack,
            checkpoint=checkpoint,
            device=device,
            normal=normal,
            detail=detail,
            rejects=rejects,
            holdout=holdout,
            pool=pool,
        )
        asked = asdict(replace(options, method=method or classifier.method))
        outcomes = classifier.classify_many(entries, **asked)
        for notice in classifier.promise_warnings(**asked) if options.promises else ():
            warn(notice.message)

        wanted = {"anomaly": classifier.normal, "accepted": max_error, "labels": coverage}
        extras = [name for name in wanted if wanted[name]]
        start(format, (*_CSV_COLUMNS, *extras))
        line = (
            _jsonl(classifier)
            if format == "jsonl"
            else {"table": _table, "csv": _csv}[format](classifier, extras)
        )
        progress = stack.enter_context(progress_bar("Classifying"))
        progress(0, len(entries))
        failures = 0
        for done, (entry, outcome) in enumerate(zip(entries, outcomes, strict=True), 1):
            print(line(entry.path, outcome))
            if overlays and isinstance(outcome, Prediction):
                overlays.write(entry, Highlights(outcome.heatmap or [], outcome.regions or []))
            failures += isinstance(outcome, ImageError)
            progress(done, len(entries))
    if failures:
        warn(f"{failures:,} of {len(entries):,} queries could not be read.")
    raise typer.Exit(0 if all_read and not failures else 1)


def _find(path: Path, zip_encoding: str | None, stack: ExitStack) -> list[Entry]:
    from fewsight.datasets.sources import as_entry, open_listing

    path.stat()  # a mistyped path stops the command before any work
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return [as_entry(path)]
    listing = stack.enter_context(open_listing(path, labelled=False, zip_encoding=zip_encoding))
    for notice in listing.warnings:
        warn(notice.message)
    return listing.entries


def _table(classifier: "Classifier", extras: list[str]) -> Callable[[str, Outcome], str]:
    measures = ("confidence", *extras)
    widths = (width(["label", *classifier.classes]), *map(len, measures), len("unknown"))
    print(table_line(("label", *measures, "note", "name"), widths))

    def line(name: str, outcome: Outcome) -> str:
        if isinstance(outcome, ImageError):
            return table_line(("-", *["-"] * len(measures), "error", f"{name}: {outcome.message}"), widths)
        shown = {
            "anomaly": f"{outcome.anomaly or 0:.2f}",
            "accepted": "yes" if outcome.accepted else "no",
            "labels": "|".join(outcome.labels or "-"),
        }
        values = [f"{outcome.confidence:.1%}", *(shown[extra] for extra in extras)]
        return table_line((outcome.label, *values, "unknown" if outcome.unknown else "", name), widths)

    return line


def _csv(_: "Classifier", extras: list[str]) -> Callable[[str, Outcome], str]:
    def line(name: str, outcome: Outcome) -> str:
        if isinstance(outcome, ImageError):
            return csv_line((name, None, None, None, None, outcome.message, *[None] * len(extras)))
        labels = json.dumps(outcome.labels, ensure_ascii=False)  # since a label may hold any separator
        cells = (labels if extra == "labels" else getattr(outcome, extra) for extra in extras)
        return csv_line(
            (name, outcome.label, outcome.confidence, outcome.unknown, outcome.familiarity, None, *cells)
        )

    return line


def _jsonl(classifier: "Classifier") -> Callable[[str, Outcome], str]:
    from fewsight_service.api.answers import Answer

    def line(name: str, outcome: Outcome) -> str:
        return Answer.of(
            name, outcome, lambda index: (None, classifier.support[index].name)
        ).model_dump_json()

    return line
