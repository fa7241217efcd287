"""`fewsight suggest`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from fewsight_service.cli import output
from fewsight_service.cli.support import (
    Checkpoint,
    Describe,
    Device,
    Format,
    Normal,
    Words,
    descriptions_of,
    learn,
)

_COLUMNS = ("name", "label", "confidence")


def suggest(
    pool: Annotated[Path, typer.Argument(help="A folder or a zip of unlabelled images.", show_default=False)],
    support: Annotated[
        Path | None, typer.Option(help="The class folders so far.", show_default=False)
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many images to list.")] = 20,
    format: Format = "table",
    words: Words = None,
    describe: Describe = None,
    normal: Normal = None,
    checkpoint: Checkpoint = "default",
    device: Device = "auto",
) -> None:
    """List the images that are best labelled next, each with the current guess."""
    import fewsight

    pool.stat()  # a mistyped path stops the command before any work
    with ExitStack() as stack:
        if support or describe:
            classifier, _, all_read = learn(
                support,
                None,
                None,
                None,
                stack,
                checkpoint=checkpoint,
                device=device,
                words=words,
                descriptions=descriptions_of(describe, support),
                normal=normal,
                pool=pool,
            )
            images = classifier.suggest()
        else:
            progress, all_read = stack.enter_context(output.progress_bar("Reading the pool")), True
            images = fewsight.suggest(pool, checkpoint=checkpoint, device=device, progress=progress)

    rows = [(image.name, image.label, image.confidence) for image in images[:limit]]
    output.start(format, _COLUMNS)
    if format == "table":
        cells = [(label or "-", output.percent(confidence), name) for name, label, confidence in rows]
        output.print_table([("guess", "confidence", "name"), *cells])
    else:
        for row in rows:
            print(
                output.csv_line(row)
                if format == "csv"
                else json.dumps(dict(zip(_COLUMNS, row, strict=True)), ensure_ascii=False)
            )
    raise typer.Exit(0 if all_read else 1)
