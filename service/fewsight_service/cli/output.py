"""Results on standard output, a line at a time; progress and warnings on standard error."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len

Cell = str | int | float | bool | None

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def printable(text: str) -> str:
    """A file's name can hold a line break or a terminal's escape."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def warn(message: str) -> None:
    print(f"fewsight: {printable(message)}", file=sys.stderr)


def start(format: str, csv_columns: Sequence[str]) -> None:
    """CSV and JSON are UTF-8 whatever the locale; a table is for the terminal at hand."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if format == "table" else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace", line_buffering=True)
    if format == "csv":
        print("\N{BYTE ORDER MARK}" + csv_line(csv_columns))  # without the mark, Excel garbles accents


def csv_line(cells: Iterable[Cell]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_csv_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def _csv_cell(cell: Cell) -> str | None:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int):
        return str(cell)
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return f"'{cell}" if cell and _FORMULA.match(cell) else cell  # a spreadsheet would run it


def width(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts))


def table_line(cells: Sequence[str], widths: Sequence[int]) -> str:
    """The widths are known beforehand, so that rows can stream. The last column needs none."""
    *first, last = map(printable, cells)
    padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(first, widths, strict=True))
    return "  ".join([*padded, last])


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [width(column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(table_line(row, widths[:-1]))


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function of (done, total). The bar appears with its first call, and only on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task(description, total=None)

    def report(done: int, total: int | None) -> None:
        bar.update(task, completed=done, total=total)
        if sys.stderr.isatty():
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def box_text(box: Sequence[float] | None) -> str:
    return ",".join(f"{side:.3f}" for side in box) if box else "-"
