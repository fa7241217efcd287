"""Drives `fewsight.pipeline`. Its steps run on a thread and its fetches on the event loop, so no thread waits."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar, Unpack

from fewsight.pipeline import Done, Fetchers, Need, Steps, advance

Result = TypeVar("Result")
Compute = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Makes a call on one of the engine's threads, in the tenant's turn."""
Loaders = Mapping[str, Callable[[Any], Awaitable[Callable[[], Any]]]]
"""By view. Each waits for the store or the encoder, and gives a call that makes the tensors, which the loop mustn't."""


async def drive(
    steps: Steps[Result], compute: Compute, loaders: Loaders, **at_hand: Unpack[Fetchers]
) -> Result:
    """Give the steps' result. It takes one turn on a thread, and one more after each need that isn't `at_hand`."""

    def resume(loaded: Callable[[], Any] | None) -> Need | Done[Result]:
        return advance(steps, loaded() if loaded else None, at_hand)

    reached: Need | Done[Result] = await compute(partial(resume, None))
    while isinstance(reached, Need):
        reached = await compute(partial(resume, await loaders[reached.view](reached.images)))
    return reached.result
