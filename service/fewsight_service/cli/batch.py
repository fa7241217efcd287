"""`fewsight batch`."""

from importlib.util import find_spec
from typing import Annotated

import typer

from fewsight.errors import FewsightError
from fewsight_service.cli.output import progress_bar, warn


def batch(
    model: Annotated[str, typer.Argument(help="An exported .onnx file.", show_default=False)],
    input: Annotated[
        str, typer.Argument(help="A folder, an s3:// prefix, or a file that lists paths.", show_default=False)
    ],
    output: Annotated[
        str, typer.Argument(help="A folder or an s3:// prefix, for Parquet.", show_default=False)
    ],
    address: Annotated[
        str | None,
        typer.Option(
            envvar="RAY_ADDRESS", help="A Ray cluster's HOST:PORT.", show_default="this machine alone"
        ),
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="How many to use.", show_default="all")] = None,
    save_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How much work a kill may lose.")
    ] = 30,
) -> None:
    """Classify an archive into Parquet, on Ray Data. Run it again to resume. An unreadable file is a row."""
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise FewsightError("`fewsight batch` needs Ray Data: pip install 'fewsight[batch]'")
    import fewsight_client
    from fewsight_service.batch.run import run

    try:
        with progress_bar("Classifying") as progress:
            tally = run(
                model,
                input,
                output,
                address=address,
                cores=cores,
                save_every=save_every,
                progress=progress,
                warn=warn,
            )
    except fewsight_client.FewsightError as error:
        raise FewsightError(str(error)) from None
    print(
        f"Added {tally.added:,} rows to {tally.earlier:,}. Of their files, {tally.unreadable:,} could not be read."
    )
