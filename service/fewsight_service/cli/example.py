"""`fewsight example`: images to try the service and the other commands on."""

from pathlib import Path
from typing import Annotated

import typer

from fewsight.errors import FewsightError


def example(folder: Annotated[Path, typer.Argument(help="Where to write the images.")]) -> None:
    """Write drawn images to try: FOLDER/support/<class>/, FOLDER/queries/, and the same in FOLDER/inspection/."""
    from fewsight_service.example import parts, plates

    files = {folder / path: drawn.draw(path) for drawn in (parts, plates) for path in drawn.PATHS}
    for path, data in files.items():
        if path.exists() and path.read_bytes() != data:
            raise FewsightError(f"{path} would be overwritten. Choose another folder.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    places = f"{folder / 'support'}, {folder / 'queries'} and {folder / 'inspection'}"
    typer.echo(f"Wrote {len(files)} images to {places}.", err=True)
