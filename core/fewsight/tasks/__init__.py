"""What an episode is for. Each task has a folder, and only `task_for` chooses between them."""

from collections.abc import Mapping, Sequence

from fewsight.datasets.marks import MarkedSupport
from fewsight.results import Box, Detail
from fewsight.tasks.base import FittedTask, PatchReader, Task
from fewsight.tasks.classify.task import Classification
from fewsight.tasks.inspect.task import Inspection
from fewsight.tasks.objects.task import Objects

__all__ = ["FittedTask", "PatchReader", "Task", "task_for"]


def task_for(
    normal: str | None = None,
    detail: Detail = "standard",
    boxes: Mapping[int, Sequence[Box]] | None = None,
    normal_share: float | None = None,
    marked: MarkedSupport | None = None,
) -> Task:
    """Choose the task that an episode's settings call for. `boxes` go by their images' places in the support."""
    if not normal:
        return Classification() if marked is None else Objects(marked=marked)
    return Inspection(normal=normal, detail=detail, boxes=boxes or {}, normal_share=normal_share)
