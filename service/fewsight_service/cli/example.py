"""`fewsight example`: images to try the service and the other commands on."""

from pathlib import Path
from typing import Annotated

import typer

from fewsight.errors import FewsightError


def example(
    folder: Annotated[Path, typer.Argument(help="Where to write the images.")],
    photos: Annotated[
        int, typer.Option(min=0, max=1000, help="Also write so many to label, to FOLDER/photos/.")
    ] = 0,
) -> None:
    """Write drawn images to try: FOLDER/support/<class>/, FOLDER/queries/, FOLDER/inspection/ and FOLDER/tray/."""
    from fewsight_service.example import parts, plates, tray

    files = {folder / path: drawn.draw(path) for drawn in (parts, plates, tray) for path in drawn.PATHS}
    files |= {folder / path: data for path, data in parts.photos(photos).items()}
    for path, data in files.items():
        if path.exists() and path.read_bytes() != data:
            raise FewsightError(f"{path} would be overwritten. Choose another folder.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    places = sorted({str(folder / path.relative_to(folder).parts[0]) for path in files})
    typer.echo(f"Wrote {len(files)} files to {', '.join(places)}.", err=True)
