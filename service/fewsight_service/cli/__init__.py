"""The `fewsight` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fewsight.errors import FewsightError
from fewsight_service.cli.example import example
from fewsight_service.cli.serve import serve

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (serve, example):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"fewsight {version('fewsight')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn an image classifier from a handful of examples."""


def main() -> None:
    """Exits with 2 on a mistake that the user can mend; 1 is kept for unreadable queries."""
    try:
        app(prog_name="fewsight")
    except (FewsightError, OSError) as error:
        is_about_a_file = isinstance(error, OSError) and error.filename is not None
        cause = f"{error.filename}: {error.strerror}" if is_about_a_file else error
        typer.echo(f"fewsight: {cause}", err=True)
        sys.exit(2)
