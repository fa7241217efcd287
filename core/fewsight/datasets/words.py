"""The rules for a class's words: what a description may be, and which text stands for each class."""

import unicodedata
from collections.abc import Mapping

from fewsight.datasets.listing import LayoutError

MAX_DESCRIPTION_LENGTH = 300

_SEPARATORS = str.maketrans("_-", "  ")


def clean_description(text: str | None) -> str:
    """The description as it is kept: one line, trimmed and in NFC. None, and text that shows nothing, are none."""
    spaced = "".join(" " if unicodedata.category(each) == "Cc" else each for each in text or "")
    description = unicodedata.normalize("NFC", " ".join(spaced.split()))
    if len(description) > MAX_DESCRIPTION_LENGTH:
        raise LayoutError(
            "invalid_description",
            f"The description {description[:40]!r}... has {len(description):,} characters; "
            f"the limit is {MAX_DESCRIPTION_LENGTH}.",
        )
    categories = set(map(unicodedata.category, description))
    if "Cs" in categories:
        raise LayoutError(
            "invalid_description", f"The description {description[:40]!r} is not valid UTF-8 text."
        )
    return "" if categories <= {"Cf", "Zs"} else description


def effective_descriptions(classes: Mapping[str, str], *, words: bool) -> dict[str, str]:
    """The text of each class that has one: its own description or, with `words`, its label as a phrase."""
    return {label: text or _as_a_phrase(label) for label, text in classes.items() if text or words}


def _as_a_phrase(label: str) -> str:
    return " ".join(label.translate(_SEPARATORS).split()) or label
