"""Readers hold no lock, so an image can go between the read of a manifest and the read of its key."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from fewsight_service.problems import ConflictError
from fewsight_service.store.episodes import VanishedError


class _HasImages(Protocol):
    @property
    def image_ids(self) -> list[str]: ...


View = TypeVar("View", bound=_HasImages)
Result = TypeVar("Result")


async def consistently(
    current: Callable[[], Awaitable[View]], work: Callable[[View], Awaitable[Result]], attempts: int = 10
) -> Result:
    """Runs `work` on the current view of an episode, and again on the next whenever one of its images vanishes."""
    vanished: Counter[str] = Counter()
    while True:
        view = await current()
        # An image and its line in the manifest go together, so one that is still listed was lost. An import can
        # bring an id back, so it takes two misses to say so.
        for image_id, misses in vanished.items():
            if misses > 1 and image_id in view.image_ids:
                raise damaged(image_id)
        try:
            return await work(view)
        except VanishedError as error:
            vanished[error.image_id] += 1
            if vanished.total() == attempts:
                raise


def damaged(image_id: str) -> ConflictError:
    return ConflictError(
        "episode_damaged", f"The store has lost the image {image_id}. Remove it from the episode."
    )
