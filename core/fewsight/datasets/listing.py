"""What a folder or a zip holds, once it has been read: labelled files, and what was passed over."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO, NoReturn, Self, TypedDict

from fewsight.errors import CodedError, ImageError
from fewsight.results import Annotation, Box, Detail, Metadata, Method, Notice, Role

if TYPE_CHECKING:  # the command line starts without the decoders
    from fewsight.images import Shape

MAX_LABEL_LENGTH = 200
IMAGE_ID = r"img_[0-9a-f]{1,64}"
EPISODE_NAME = r"^[^\x00-\x1f\x7f]*$"
MAX_NAME_LENGTH = 200
MAX_BOXES = 64
MAX_METADATA_BYTES = 4096
MAX_FOLDER_DEPTH = 64
MAX_PATH_LENGTH = 1024
MOST_NAMED = 5
_DEEPEST_METADATA = 32
_THINNEST_BOX = 1e-6

Parts = tuple[str, ...]
"""A path's folders, and then its file's name."""


class LayoutError(CodedError):
    """A folder, a zip or a label can't be used as it is."""

    readings: dict[str, str] | None = None
    """Where a zip's names are in an unknown encoding: one of them, in each encoding that could be its own."""


class LayoutLimitError(LayoutError):
    """A data set holds more than a limit allows."""


def _not_sent() -> NoReturn:
    raise ImageError("unreadable_file", "Its content was not sent")


@dataclass(frozen=True, slots=True, eq=False)
class File:
    """Any file in a folder, a zip or an upload. `read` is thread-safe and raises ImageError."""

    parts: Parts
    size: int
    read: Callable[[], bytes] = field(repr=False)
    read_at: Callable[[int, int], bytes] | None = field(default=None, repr=False)
    """From a start, so many bytes: for a file that can be read in parts."""
    checksum: str | None = None
    """The `digest_of` its bytes, if that is known without reading them."""
    open: Callable[[], BinaryIO] | None = field(default=None, repr=False)
    """For a file that is far larger unpacked than as it came, so that it need never be whole in memory."""
    shape: "Shape | None" = None
    """The original's, where `read` gives only its reduced picture."""
    crop: Box | None = None
    """The part of the original that such a picture holds, if not all."""

    @classmethod
    def at(
        cls,
        path: str,
        size: int = 0,
        read: Callable[[], bytes] = _not_sent,
        read_at: Callable[[int, int], bytes] | None = None,
        checksum: str | None = None,
    ) -> Self:
        return cls(split_path(path), size, read, read_at, checksum)

    @property
    def path(self) -> str:
        return clean_name("/".join(self.parts))

    @property
    def suffix(self) -> str:
        return self.parts[-1][len(self.stem) :].lower()

    @property
    def stem(self) -> str:
        return self.parts[-1].rpartition(".")[0] or self.parts[-1]

    def as_entry(self, label: str | None) -> "Entry":
        return Entry(
            label,
            clean_name(self.parts[-1]),
            self.path,
            self.size,
            self.read,
            checksum=self.checksum,
            crop=self.crop,
        )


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
    checksum: str | None = None  # its file's
    objects: tuple[Annotation, ...] | None = None
    """All that is in the frame, which may be nothing; None if it isn't annotated so. A frame has no `label`."""
    crop: Box | None = None  # the part of the original that `read` gives, if it has been cut already


class EpisodeOptions(TypedDict, total=False):
    """What an episode has besides its images."""

    name: str | None
    method: Method
    expires_at: int | None  # milliseconds since 1970
    normal: str | None
    detail: Detail
    normal_share: float | None
    unknown_below: float | None
    words: bool
    crop: Box | None


@dataclass(frozen=True, slots=True)
class Listing:
    entries: list[Entry]
    warnings: list[Notice]
    options: EpisodeOptions | None = None  # of an export
    others: Mapping[Role, list[Entry]] = field(default_factory=dict)  # rejects, holdout and pool
    metadata: Mapping[str, str] = field(default_factory=dict)  # of an export's classes, by label
    described: Mapping[str, str] = field(default_factory=dict)  # an export's `described_classes`
    normal: str | None = None  # the class without defects, in a data set that is laid out for inspection

    @classmethod
    def of(cls, placed: Iterable[tuple[Role, Entry]], warnings: Iterable[Notice] = ()) -> Self:
        by_role: dict[Role, list[Entry]] = {}
        for role, entry in placed:
            by_role.setdefault(role, []).append(entry)
        return cls(by_role.pop("support", []), list(warnings), None, by_role)

    def adding_to(self, role: Role) -> dict[Role, list[Entry]]:
        """Each set's new images. A holdout takes the data set's own if it has one, and then not its support."""
        sets = {role: self.entries, **self.others}
        if role == "holdout":
            sets.pop("reject", None)
        return sets


def split_path(path: str) -> Parts:
    return check_path(tuple(part for part in path.split("/") if part not in ("", ".", "..")) or ("_",))


def check_path(parts: Parts) -> Parts:
    if len(parts) - 1 > MAX_FOLDER_DEPTH or len("/".join(parts)) > MAX_PATH_LENGTH:
        raise LayoutLimitError(
            "path_too_long",
            f"The path {clean_name('/'.join(parts)[:80])}… is over the limit of {MAX_FOLDER_DEPTH} folders "
            f"or {MAX_PATH_LENGTH:,} characters.",
        )
    return parts


def too_large(limit: int) -> NoReturn:
    raise ImageError("image_too_large", f"The file is larger than the limit of {limit:,} bytes.")


def some_of(names: Sequence[str], count: int) -> str:
    """The first of `count` names, for a message."""
    more = f" and {count - MOST_NAMED:,} more" if count > MOST_NAMED else ""
    return ", ".join(clean_name(name[:200]) for name in names[:MOST_NAMED]) + more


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
    return tuple(map(clean_box, boxes))


def clean_box(box: Sequence[float]) -> Box:
    if len(box) != 4 or not (_spans(box[0], box[2]) and _spans(box[1], box[3])):
        raise LayoutError(
            "invalid_box",
            f"The box {str(list(box))[:80]} is not within the picture. A box is [x0, y0, x1, y1], in fractions of "
            "the width and the height: 0 <= x0 < x1 <= 1, and the same for y.",
        )
    x0, y0, x1, y1 = map(float, box)
    return x0, y0, x1, y1


def parse_box(text: str) -> Box:
    """From x0,y0,x1,y1."""
    try:
        return clean_box(list(map(float, text.split(","))))
    except ValueError:
        raise LayoutError("invalid_box", f"The box {text[:80]!r} is not four numbers: x0,y0,x1,y1.") from None


def _spans(low: float, high: float) -> bool:
    return 0 <= low <= high - _THINNEST_BOX and high <= 1
