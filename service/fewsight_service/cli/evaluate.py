"""`fewsight evaluate`."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from fewsight.errors import FewsightError
from fewsight.results import Evaluation, Options
from fewsight_service.cli.output import box_text, percent, print_table, start, warn
from fewsight_service.cli.support import (
    Boxes,
    Checkpoint,
    Classes,
    Crop,
    Describe,
    DetailOption,
    Device,
    Labels,
    MethodOption,
    MinScore,
    Normal,
    NormalShare,
    NoSupport,
    Pool,
    Rejects,
    Support,
    Tau0,
    UnknownBelow,
    Words,
    ZipEncoding,
    box_of,
    descriptions_of,
    learn,
)


def evaluate(
    support: Support,
    holdout: Annotated[
        Path | None, typer.Argument(help="Other images, in class folders.", show_default="an export's own")
    ] = None,
    format: Annotated[Literal["table", "json"], typer.Option(help="What to print.")] = "table",
    method: MethodOption = None,
    tau0: Tau0 = Options.tau0,
    unknown_below: UnknownBelow = None,
    words: Words = None,
    describe: Describe = None,
    no_support: NoSupport = False,
    normal: Normal = None,
    detail: DetailOption = None,
    normal_share: NormalShare = None,
    boxes: Boxes = None,
    crop: Crop = None,
    min_score: MinScore = Options.min_score,
    rejects: Rejects = None,
    pool: Pool = None,
    classes: Classes = None,
    labels: Labels = None,
    checkpoint: Checkpoint = "default",
    device: Device = "auto",
    zip_encoding: ZipEncoding = None,
) -> None:
    """Measure the classes in SUPPORT on HOLDOUT. Exits with 1 if some images were unreadable."""
    if no_support and holdout:
        raise FewsightError("With --no-support, give only HOLDOUT.")
    learned, holdout = (None, support) if no_support else (support, holdout)
    with ExitStack() as stack:
        classifier, _, all_read = learn(
            learned,
            zip_encoding,
            labels,
            boxes,
            stack,
            checkpoint=checkpoint,
            device=device,
            words=words,
            descriptions=descriptions_of(describe, learned),
            normal=normal,
            detail=detail,
            normal_share=normal_share,
            crop=box_of(crop),
            unknown_below=unknown_below,
            rejects=rejects,
            holdout=holdout,
            pool=pool,
        )
    scores = classifier.evaluate(
        method=method or classifier.method,
        tau0=tau0,
        min_score=min_score,
        use_pool=bool(pool),
        classes=classes or None,
    )
    start(format, ())
    if format == "json":
        print(json.dumps(asdict(scores), ensure_ascii=False))
    elif scores.objects is None:
        _print(scores)
    else:
        _print_objects(scores)
    for notice in scores.warnings:
        warn(notice.message)
    raise typer.Exit(0 if all_read else 1)


def _print(scores: Evaluation) -> None:
    low, high = map(percent, scores.interval or (None, None))
    print(f"Accuracy: {percent(scores.accuracy)} of {scores.images:,} images (95% interval {low} to {high})")
    print(f"Unknown, though of a known class: {percent(scores.unknown)}")
    print(f"Calibration error: {percent(scores.calibration_error)}")
    if scores.missed is not None or scores.false_alarms is not None:
        print(f"Defects missed: {percent(scores.missed)}. False alarms: {percent(scores.false_alarms)}")
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        ("label", "images", "precision", "recall", "unknown"): [
            (row.label, str(row.images), percent(row.precision), percent(row.recall), str(row.unknown))
            for row in scores.classes
        ],
        ("label", "taken for", "times"): [
            (row.label, row.predicted, str(row.count)) for row in scores.confusions
        ],
        ("from confidence", "answered", "error"): [
            (f"{row.confidence:.3%}", percent(row.accepted), percent(row.error)) for row in scores.thresholds
        ],
        ("label", "decision", "nearest", "confidence", "mistake"): [
            (str(row.label), row.decision or "-", str(row.predicted), percent(row.confidence), row.name)
            for row in scores.mistakes
        ],
    }
    _print_tables(tables, scores)


def _print_objects(scores: Evaluation) -> None:
    print(f"Frames: {scores.images:,}, with {scores.objects:,} objects")
    print(
        f"AP50 of any object: {percent(scores.ap50)}. Mean AP50 of the classes: {percent(scores.mean_ap50)}"
    )
    print(f"Not found: {percent(scores.missed)}. Found, but not marked: {percent(scores.false_alarms)}")
    print(f"Counting error: {_number(scores.counting_error)} objects a frame")
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        ("label", "objects", "AP50", "precision", "recall", "unknown", "counting error"): [
            (
                row.label,
                str(row.images),
                *map(percent, (row.ap50, row.precision, row.recall)),
                str(row.unknown),
                _number(row.counting_error),
            )
            for row in scores.classes
        ],
        ("marked", "decision", "nearest", "box", "mistake"): [
            (row.label or "-", row.decision or "-", row.predicted or "-", box_text(row.box), row.name)
            for row in scores.mistakes
        ],
    }
    _print_tables(tables, scores)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _print_tables(tables: dict[tuple[str, ...], list[tuple[str, ...]]], scores: Evaluation) -> None:
    leaks: list[tuple[str, ...]] = [(row.name, row.repeats) for row in scores.leaks]
    for header, rows in (tables | {("not scored", "as it repeats"): leaks}).items():
        if rows:
            print()
            print_table([header, *rows])
