"""The rules for a class's words: what a description may be, and which text stands for each class."""

import re
import unicodedata
from collections.abc import Callable, Container, Mapping
from typing import Any

from fewsight.datasets.listing import LayoutError, clean_label

MAX_DESCRIPTION_LENGTH = 300

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_SEPARATORS = str.maketrans("_-", "  ")
_MOST_COMPOSED = 4  # characters that NFC makes one


class WordsError(LayoutError):
    """The checkpoint or the task can't read words."""


def clean_description(text: str | None) -> str:
    """The description as it is kept: one line, trimmed and in NFC. None, and text that shows nothing, are none."""
    description = _BLANKS.sub(" ", text or "").strip()
    if len(description) <= _MOST_COMPOSED * MAX_DESCRIPTION_LENGTH:
        description = unicodedata.normalize("NFC", description)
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


def clean_descriptions(
    given: Mapping[Any, str | None], label: Callable[[str], str] = clean_label
) -> dict[str, str]:
    return {label(str(key)): clean_description(text) for key, text in given.items()}


def described_classes(
    before: Mapping[str, str], given: Mapping[str, str], with_images: Container[str], *, words: bool
) -> dict[str, str]:
    """The classes that have a description once `given` is applied, and those that have only their label to go by."""
    for label, text in given.items():
        if not (text or words or label in before or label in with_images):
            raise LayoutError(
                "class_not_found",
                f"There is no class {label!r}. A class without images needs a description, or the option `words`.",
            )
    return {
        label: text
        for label, text in {**before, **given}.items()
        if text or (words and label not in with_images)
    }


def effective_descriptions(classes: Mapping[str, str], *, words: bool) -> dict[str, str]:
    """The text of each class that has one: its own description or, with `words`, its label as a phrase."""
    return {label: text or _as_a_phrase(label) for label, text in classes.items() if text or words}


def words_unavailable() -> WordsError:
    return WordsError(
        "words_unavailable",
        "This checkpoint has no text encoder, so it can't read words. Use the checkpoint `default`, "
        "or turn `words` off and clear the descriptions.",
    )


def check_without_normal(normal: str | None, *, has_words: bool) -> None:
    if normal and has_words:
        raise WordsError(
            "words_with_normal",
            "An episode with `normal` doesn't read words. "
            "Either clear `normal`, or turn `words` off and clear the descriptions.",
        )


def _as_a_phrase(label: str) -> str:
    return " ".join(label.translate(_SEPARATORS).split()) or label
