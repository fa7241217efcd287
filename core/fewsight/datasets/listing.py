"""What a folder or a zip holds, once it has been read: labelled files, and what was passed over."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Self, TypedDict

from fewsight.errors import CodedError
from fewsight.results import Box, Detail, Metadata, Method, Notice, Role

MAX_LABEL_LENGTH = 200
IMAGE_ID = r"img_[0-9a-f]{1,64}"
EPISODE_NAME = r"^[^\x00-\x1f\x7f]*$"
MAX_NAME_LENGTH = 200
MAX_BOXES = 64
MAX_METADATA_BYTES = 4096
_DEEPEST_METADATA = 32
_THINNEST_BOX = 1e-6


class LayoutError(CodedError):
    """A folder, a zip or a label can't be used as it is."""


class LayoutLimitError(LayoutError):
    """A zip holds more than the caller allows."""


@dataclass(frozen=True, slots=True)
class File:
    """Any file in a folder or a zip. `read` is thread-safe and raises ImageError."""

    parts: tuple[str, ...]
    size: int
    read: Callable[[], bytes] = field(repr=False, compare=False)
    read_at: Callable[[int, int], bytes] | None = field(default=None, repr=False, compare=False)
    """From a start, so many bytes: for a file that can be read in parts."""

    @property
    def path(self) -> str:
        return clean_name("/".join(self.parts))

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.parts[-1]).suffix.lower()

    def as_entry(self, label: str | None) -> "Entry":
        return Entry(label, clean_name(self.parts[-1]), self.path, self.size, self.read)


@dataclass(frozen=True, slots=True)
class Entry:
    """An image file and its class. `read` is thread-safe and raises ImageError."""

    label: str | None
    name: str
    path: str
    size: int
    read: Callable[[], bytes] = field(repr=False, compare=False)
    digest: str | None = None  # in an export: the digest of the bytes that the picture was made from
    id: str | None = None  # in an export: the id that its episode gave it
    boxes: tuple[Box, ...] = ()
    metadata: str = ""  # from `clean_metadata`


class EpisodeOptions(TypedDict, total=False):
    """What an episode has besides its images."""

    name: str | None
    method: Method
    expires_at: int | None  # milliseconds since 1970
    normal: str | None
    detail: Detail


@dataclass(frozen=True, slots=True)
class Listing:
    entries: list[Entry]
    warnings: list[Notice]
    options: EpisodeOptions | None = None  # of an export
    others: Mapping[Role, list[Entry]] = field(default_factory=dict)  # rejects, holdout and pool
    metadata: Mapping[str, str] = field(default_factory=dict)  # of an export's classes, by label

    @classmethod
    def of(cls, placed: Iterable[tuple[Role, Entry]], warnings: Iterable[Notice] = ()) -> Self:
        by_role: dict[Role, list[Entry]] = {}
        for role, entry in placed:
            by_role.setdefault(role, []).append(entry)
        return cls(by_role.pop("support", []), list(warnings), None, by_role)

    def adding_to(self, role: Role) -> dict[Role, list[Entry]]:
        """Each set's new images. A data set's splits keep their roles; an export gives only its support."""
        if self.options is not None or not self.others:
            return {role: self.entries}
        if role == "holdout":
            return {role: self.others.get(role, self.entries)}
        return {role: self.entries, **self.others}


def digest_of(data: bytes) -> str:
    """What tells whether two files are the same image."""
    return hashlib.sha256(data).hexdigest()


def clean_name(text: str) -> str:
    """A file name that can be written as UTF-8: a name on disk can hold bytes that aren't text."""
    return text.encode(errors="replace").decode()


def clean_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """The label as it is stored and compared: trimmed and in NFC."""
    label = unicodedata.normalize("NFC", text.strip())
    if not label:
        raise LayoutError("invalid_label", "A label can't be empty.")
    if len(label) > max_length:
        raise LayoutError(
            "invalid_label", f"The label {label[:40]!r}... is longer than {max_length} characters."
        )
    categories = set(map(unicodedata.category, label))
    if "Cc" in categories:
        raise LayoutError("invalid_label", f"The label {label!r} holds a control character.")
    if "Cs" in categories:
        raise LayoutError("invalid_label", f"The label {label!r} is not valid UTF-8 text.")
    return label


def clean_metadata(value: Mapping[str, object] | None) -> str:
    """The user's own JSON object, as the text that is kept. None and {} are both no text."""
    if not value:
        return ""
    try:
        text = json.dumps(dict(value), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise LayoutError("invalid_metadata", f"Metadata must be a JSON object: {error}.") from None
    if size > MAX_METADATA_BYTES or _depth(value) > _DEEPEST_METADATA:
        raise LayoutError(
            "invalid_metadata",
            f"The metadata has {size:,} bytes and {_depth(value)} levels; "
            f"the limits are {MAX_METADATA_BYTES:,} and {_DEEPEST_METADATA}.",
        )
    return text


def metadata_of(text: str) -> Metadata | None:
    return json.loads(text) if text else None


def _depth(value: object) -> int:
    parts = (
        value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else None
    )
    return 0 if parts is None else 1 + max(map(_depth, parts), default=0)


def clean_boxes(boxes: Sequence[Sequence[float]]) -> tuple[Box, ...]:
    if len(boxes) > MAX_BOXES:
        raise LayoutError(
            "invalid_box", f"There are {len(boxes):,} boxes; the limit for an image is {MAX_BOXES}."
        )
    for box in boxes:
        if len(box) != 4 or not (_spans(box[0], box[2]) and _spans(box[1], box[3])):
            raise LayoutError(
                "invalid_box",
                f"The box {str(list(box))[:80]} is not within the picture. A box is [x0, y0, x1, y1], in fractions of "
                "the width and the height: 0 <= x0 < x1 <= 1, and the same for y.",
            )
    return tuple((float(x0), float(y0), float(x1), float(y1)) for x0, y0, x1, y1 in boxes)


def _spans(low: float, high: float) -> bool:
    return 0 <= low <= high - _THINNEST_BOX and high <= 1
