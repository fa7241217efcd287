"""`fewsight classify`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fewsight.datasets.listing import Entry
from fewsight.errors import ImageError
from fewsight.results import Highlights, Method, Options, Prediction
from fewsight_service.cli.output import Cell, csv_line, progress_bar, start, table_line, warn, width
from fewsight_service.cli.support import (
    Boxes,
    Checkpoint,
    DetailOption,
    Device,
    Format,
    Heatmaps,
    Normal,
    Support,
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
    method: Annotated[
        Method | None, typer.Option(help="ICRL-Net or IPN.", show_default="an export's own, or icrl")
    ] = None,
    top_k: Annotated[int, typer.Option(help="How many classes' scores jsonl holds.")] = Options.top_k,
    tau0: Annotated[
        float, typer.Option(help="The local stage decides under this reliability; 1 turns it off.")
    ] = Options.tau0,
    unknown_below: Annotated[
        float, typer.Option(help="About the share of known images that are flagged unknown.")
    ] = Options.unknown_below,
    transductive: Annotated[
        bool, typer.Option("--transductive", help="Let the queries refine the classes (icrl only).")
    ] = False,
    normal: Normal = None,
    detail: DetailOption = None,
    boxes: Boxes = None,
    heatmaps: Heatmaps = None,
    regions: Annotated[bool, typer.Option("--regions", help="Add heat maps and regions to jsonl.")] = False,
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
        )
        outcomes = classifier.classify_many(
            entries, **asdict(replace(options, method=method or classifier.method))
        )

        start(format, (*_CSV_COLUMNS, "anomaly") if classifier.normal else _CSV_COLUMNS)
        line = {"table": _table, "csv": _csv, "jsonl": _jsonl}[format](classifier)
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


def _table(classifier: "Classifier") -> Callable[[str, Outcome], str]:
    measures = ("confidence", "anomaly") if classifier.normal else ("confidence",)
    widths = (width(["label", *classifier.classes]), *map(len, measures), len("unknown"))
    print(table_line(("label", *measures, "note", "name"), widths))

    def line(name: str, outcome: Outcome) -> str:
        if isinstance(outcome, ImageError):
            return table_line(("-", *["-"] * len(measures), "error", f"{name}: {outcome.message}"), widths)
        values = [f"{outcome.confidence:.1%}", f"{outcome.anomaly or 0:.2f}"][: len(measures)]
        return table_line((outcome.label, *values, "unknown" if outcome.unknown else "", name), widths)

    return line


def _csv(classifier: "Classifier") -> Callable[[str, Outcome], str]:
    def line(name: str, outcome: Outcome) -> str:
        cells: list[Cell]
        if isinstance(outcome, ImageError):
            cells = [name, None, None, None, None, outcome.message, None]
        else:
            cells = [
                name,
                outcome.label,
                outcome.confidence,
                outcome.unknown,
                outcome.familiarity,
                None,
                outcome.anomaly,
            ]
        return csv_line(cells if classifier.normal else cells[:-1])

    return line


def _jsonl(classifier: "Classifier") -> Callable[[str, Outcome], str]:
    from fewsight_service.api.answers import Answer

    def line(name: str, outcome: Outcome) -> str:
        return Answer.of(
            name, outcome, lambda index: (None, classifier.support[index].name)
        ).model_dump_json()

    return line
