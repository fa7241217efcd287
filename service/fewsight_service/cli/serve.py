"""`fewsight serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(help: str, default: str | bool = False) -> Any:
    # The defaults themselves are in Settings, where the variables are read.
    return typer.Option(help=help, show_default=default)


def serve(
    host: Annotated[str | None, _option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _option("The port to listen on; 0 picks a free one.", "8000")] = None,
    redis_url: Annotated[str | None, _option("The Redis that keeps episodes.", "an embedded server")] = None,
    data_dir: Annotated[
        Path | None, _option("The embedded server's folder.", "~/.local/share/fewsight")
    ] = None,
    device: Annotated[str | None, _option("auto, cpu, cuda or cuda:N.", "auto")] = None,
    checkpoint: Annotated[str | None, _option("default, fast, accurate, or a path.", "default")] = None,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Serve other hosts without API keys.")
    ] = False,
) -> None:
    """Run the HTTP service. Each option is also a variable: FEWSIGHT_PORT, FEWSIGHT_REDIS_URL, ..."""
    from fewsight_service.server import run
    from fewsight_service.settings import Settings

    run(
        Settings.load(
            host=host,
            port=port,
            redis_url=redis_url,
            data_dir=data_dir,
            device=device,
            checkpoint=checkpoint,
            allow_anonymous=allow_anonymous or None,
        )
    )
