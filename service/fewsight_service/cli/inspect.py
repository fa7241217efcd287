"""`fewsight inspect`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated, Literal

import typer

from fewsight.results import Report, SupportImage
from fewsight_service.cli import output
from fewsight_service.cli.support import (
    Boxes,
    Checkpoint,
    Crop,
    Describe,
    DetailOption,
    Device,
    Format,
    Heatmaps,
    Labels,
    Normal,
    NormalShare,
    OptionalSupport,
    Words,
    ZipEncoding,
    box_of,
    descriptions_of,
    learn,
)

_COLUMNS = ("name", "label", "significance", "weight", "suspect")


def inspect(
    support: OptionalSupport = None,
    format: Format = "table",
    words: Words = None,
    describe: Describe = None,
    normal: Normal = None,
    detail: DetailOption = None,
    normal_share: NormalShare = None,
    boxes: Boxes = None,
    crop: Crop = None,
    heatmaps: Heatmaps = None,
    order: Annotated[
        Literal["significance", "doubt"],
        typer.Option(help="doubt also names the class that each is more like."),
    ] = "significance",
    labels: Labels = None,
    checkpoint: Checkpoint = "default",
    device: Device = "auto",
    zip_encoding: ZipEncoding = None,
) -> None:
    """Find misfiled images. Lists each image's significance, suspects first, then the views and the report."""
    from fewsight_service.cli.heatmaps import Overlays

    with ExitStack() as stack:
        overlays = Overlays(heatmaps) if heatmaps else None
        classifier, entries, all_read = learn(
            support,
            zip_encoding,
            labels,
            boxes,
            stack,
            checkpoint=checkpoint,
            device=device,
            words=words,
            descriptions=descriptions_of(describe, support),
            normal=normal,
            detail=detail,
            normal_share=normal_share,
            crop=box_of(crop),
        )
        if overlays:
            by_path = {entry.path: entry for entry in entries}
            for index, image in enumerate(classifier.support):
                entry = by_path[image.path]
                overlays.write(entry, classifier.regions(index), None if entry.crop else classifier.crop)
    by_doubt = order == "doubt"
    images = sorted(
        classifier.support,
        key=lambda image: (-image.doubt,) if by_doubt else (not image.suspect, image.significance),
    )
    columns: tuple[str, ...] = (*_COLUMNS, "more_like") if by_doubt else _COLUMNS
    columns += ("box",) * (classifier.task == "objects")
    rows = [
        [getattr(image, "path" if column == "name" else column) for column in columns] for image in images
    ]

    output.start(format, columns)
    if format == "csv":
        for row in rows:
            print(output.csv_line(output.box_text(cell) if isinstance(cell, tuple) else cell for cell in row))
    elif format == "jsonl":
        lines = [
            *(dict(zip(columns, row, strict=True)) for row in rows),
            {"report": asdict(classifier.report()), "views": classifier.views},
        ]
        print(*(json.dumps(line, ensure_ascii=False) for line in lines), sep="\n")
    else:
        _print_images(images, by_doubt=by_doubt)
        _print_views(classifier.views)
        _print_report(classifier.report())
    raise typer.Exit(0 if all_read else 1)


def _print_images(images: Sequence[SupportImage], *, by_doubt: bool) -> None:
    rows = [
        (
            image.label,
            f"{image.significance:.2f}",
            f"{image.weight:.2f}",
            "suspect" * image.suspect,
            *[image.more_like or "-"] * by_doubt,
            f"{image.path} at {output.box_text(image.box)}" if image.box else image.path,
        )
        for image in images
    ]
    output.print_table(
        [("label", "significance", "weight", "note", *["more like"] * by_doubt, "name"), *rows]
    )


def _print_views(views: Mapping[str, float]) -> None:
    shares = sorted(views.items(), key=lambda view: -view[1])
    print(f"\nGoes by: {', '.join(f'{name} {output.percent(share)}' for name, share in shares)}")


def _print_report(report: Report) -> None:
    print(f"\nLeave-one-out accuracy: {output.percent(report.accuracy)}\n")
    classes = [(row.label, str(row.images), output.percent(row.accuracy)) for row in report.classes]
    output.print_table([("label", "images", "accuracy"), *classes])
    if confusions := [(row.label, row.predicted, str(row.count)) for row in report.confusions]:
        print()
        output.print_table([("label", "taken for", "times"), *confusions])
