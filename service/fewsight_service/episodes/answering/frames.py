"""Takes frames through the pipeline, one at a time: first the finder, and then each object's crop as a query."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import torch

from fewsight import pipeline
from fewsight.model.embedding import Query
from fewsight.tasks.base import Found
from fewsight_service.compute.engine import Engine
from fewsight_service.compute.runner import Loaders, drive
from fewsight_service.spool import Read
from fewsight_service.tasks import each

Result = TypeVar("Result")
View = TypeVar("View")

FRAMES_AT_ONCE = 2
"""So that the encoder has work while one is decided."""


async def with_crops(
    steps: pipeline.Steps[Result], found: Found, engine: Engine, stored: Loaders, *, urgent: bool
) -> Result:
    """Drive steps whose queries are these objects. `stored` loads the support's patches."""

    def loader(
        look: Callable[[Read], Awaitable[View]], join: Callable[[list[View]], object]
    ) -> Callable[[list[int]], Awaitable[Callable[[], object]]]:
        async def load(numbers: list[int]) -> Callable[[], object]:
            crops = [partial(found.crop, number) for number in numbers]
            return partial(join, await each(crops, look, engine.window))

        return load

    loaders = {
        "glances": loader(
            partial(engine.glance, urgent=urgent), lambda seen: torch.cat([e.embedding for e in seen])
        ),
        "queries": loader(partial(engine.query, reader=None, urgent=urgent), Query.join),
        "seconds": loader(partial(engine.second, is_stored=True, urgent=urgent), torch.cat),
    }
    return await drive(steps, partial(engine.predict, urgent=urgent), {**stored, **loaders})
