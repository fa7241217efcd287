"""Progress bars, on a terminal only, and on standard error so that results can be piped."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def track(items: Sequence[Item], description: str, *, show: bool = True) -> Iterable[Item]:
    hidden = not (show and console.is_terminal)
    return progress.track(
        items, description.replace("[", r"\["), console=console, transient=True, disable=hidden
    )
