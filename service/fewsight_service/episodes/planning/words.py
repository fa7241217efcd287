"""What a change does to the classes' words. A class lasts for as long as it has an image or words."""

from collections.abc import Iterable, Mapping

from fewsight.datasets.listing import some_of
from fewsight.results import Notice
from fewsight_service.records import Snapshot


def carried(texts: Mapping[str, str], renames: Mapping[str, str]) -> dict[str, str]:
    """Each class's text follows a rename. In a merge, that of the class that keeps its label wins, if it has one."""
    after = {renames.get(label, label): "" for label in texts}
    for label in sorted(texts, key=lambda label: renames.get(label, label) == label):
        if texts[label]:
            after[renames.get(label, label)] = texts[label]
    return after


def left_with_nothing(before: Snapshot, after: Snapshot, staying: Iterable[str]) -> list[Notice]:
    """Of the classes that had only their labels to go by, if the change turns `words` off."""
    if after.header.words or not before.header.words:
        return []
    left = after.classes
    gone = [label for label in staying if label not in left]
    message = (
        f"These classes had neither an image nor a description, and were removed: {some_of(gone, len(gone))}. "
        f"Restore version {before.header.version} to get them back."
    )
    return [Notice("classes_removed", None, message)] * bool(gone)
