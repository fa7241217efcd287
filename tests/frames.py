"""Drawn trays of parts, as frames with their objects."""

import functools

from fewsight import Frame
from fewsight_service.example.tray import tray


@functools.cache
def frame(seed, sizes=(0.2, 0.15, 0.2)):
    """Each size is a part's, as a share of the frame's width."""
    data, objects = tray(str(seed), sizes)
    return Frame(data, [{"label": each.label, "box": list(each.box)} for each in objects])


def counts(objects, classes=("bolt", "gear", "nut", "spring")):
    return {label: sum(each["label"] == label for each in objects) for label in classes}
