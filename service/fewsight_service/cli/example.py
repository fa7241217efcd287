"""`fewsight example`: images to try the service and the other commands on."""

from pathlib import Path
from typing import Annotated

import typer

from fewsight.errors import FewsightError


def example(folder: Annotated[Path, typer.Argument(help="Where to write the images.")]) -> None:
    """Write drawn images to try. They go to FOLDER/support/<class>/ and FOLDER/queries/."""
    from fewsight_service.example import PATHS, draw

    for path in PATHS:
        if (folder / path).exists() and (folder / path).read_bytes() != draw(path):
            raise FewsightError(f"{folder / path} would be overwritten. Choose another folder.")
    for path in PATHS:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(draw(path))
    typer.echo(f"Wrote {len(PATHS)} images to {folder / 'support'} and {folder / 'queries'}.", err=True)
