"""Answers as lines of a table, of CSV or of JSON."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fewsight_service.cli.output import csv_line, start, table_line, width

if TYPE_CHECKING:
    from fewsight_service.cli.queries import Line

_CSV_COLUMNS = ("name", "label", "confidence", "unknown", "familiarity", "error")


def begin(
    format: str, classes: Sequence[str], extras: list[str], origin: list[str]
) -> Callable[["Line"], str]:
    """Prints the header, and gives what makes each line. `origin` names the last columns of CSV."""
    start(format, (*_CSV_COLUMNS, *extras, "decision", *origin))
    if format == "jsonl":
        return lambda answer: answer.model_dump_json()
    if format == "csv":
        return partial(_csv, extras, origin)
    measures = ("confidence", *extras)
    widths = (width(["decision", *classes]), width(["label", *classes]), *map(len, measures), len("unknown"))
    print(table_line(("decision", "label", *measures, "note", "name"), widths))
    return partial(_table, extras, widths)


def _table(extras: list[str], widths: tuple[int, ...], answer: "Line") -> str:
    if answer.error:
        return table_line(
            (*["-"] * (3 + len(extras)), "error", f"{answer.place}: {answer.error.message}"), widths
        )
    shown = {
        "anomaly": f"{answer.anomaly or 0:.2f}",
        "accepted": "yes" if answer.accepted else "no",
        "labels": "|".join(answer.labels or "-"),
    }
    values = [f"{answer.confidence:.1%}", *(shown[extra] for extra in extras)]
    note = "unknown" if answer.unknown else ""
    return table_line((answer.decision or "-", str(answer.label), *values, note, answer.place), widths)


def _csv(extras: list[str], origin: list[str], answer: "Line") -> str:
    if answer.error:
        return csv_line(
            (
                answer.name,
                None,
                None,
                None,
                None,
                answer.error.message,
                *[None] * len(extras),
                None,
                *answer.cells(origin),
            )
        )
    labels = json.dumps(answer.labels, ensure_ascii=False)  # since a label may hold any separator
    cells = (labels if extra == "labels" else getattr(answer, extra) for extra in extras)
    return csv_line(
        (
            answer.name,
            answer.label,
            answer.confidence,
            answer.unknown,
            answer.familiarity,
            None,
            *cells,
            answer.decision,
            *answer.cells(origin),
        )
    )
