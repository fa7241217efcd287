"""What `classify` and `inspect` share: their options, and learning the support."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fewsight_service.cli.output import progress_bar, warn

if TYPE_CHECKING:
    from fewsight import Classifier

Support = Annotated[Path, typer.Argument(help="A folder or a zip of class folders.", show_default=False)]
Format = Annotated[Literal["table", "csv", "jsonl"], typer.Option(help="What to print.")]
Checkpoint = Annotated[
    str, typer.Option(envvar="FEWSIGHT_CHECKPOINT", help="default, fast, accurate, or a path.")
]
Device = Annotated[str, typer.Option(envvar="FEWSIGHT_DEVICE", help="auto, cpu, cuda or cuda:N.")]
ZipEncoding = Annotated[
    str | None, typer.Option(help="Of the names in a zip, if not UTF-8: cp850, cp932, ...")
]


def learn(support: Path, checkpoint: str, device: str, zip_encoding: str | None) -> tuple["Classifier", bool]:
    """The classifier, and whether every support image could be read. Warnings go to standard error."""
    from fewsight.datasets.sources import open_listing

    with open_listing(support, labelled=True, zip_encoding=zip_encoding) as listing:
        from fewsight.library import UNREADABLE, Classifier  # only now: a mistake is told without waiting

        with progress_bar("Learning the support") as progress:
            classifier = Classifier(
                listing, checkpoint=checkpoint, device=device, skip_unreadable=True, progress=progress
            )
    for notice in classifier.warnings:
        warn(notice.message)
    return classifier, all(notice.code != UNREADABLE for notice in classifier.warnings)
