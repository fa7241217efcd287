"""The `fewsight` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fewsight.errors import FewsightError
from fewsight.system import disable_native_jit
from fewsight_service.cli.batch import batch
from fewsight_service.cli.classify import classify
from fewsight_service.cli.evaluate import evaluate
from fewsight_service.cli.example import example
from fewsight_service.cli.inspect import inspect
from fewsight_service.cli.output import warn
from fewsight_service.cli.remote import export, list_episodes, push, tag
from fewsight_service.cli.serve import serve
from fewsight_service.cli.suggest import suggest

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (serve, classify, batch, inspect, evaluate, suggest, example, push, export, tag):
    app.command()(command)
app.command("list")(list_episodes)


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
    disable_native_jit()
    try:
        app(prog_name="fewsight")
    except FewsightError as error:
        warn(str(error))
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(2)  # `app` never returns: it exits by itself
