"""Which image a row names, and which one a file of its own, such as a mask, belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from fewsight.datasets.listing import MAX_FOLDER_DEPTH, File, Parts
from fewsight.datasets.names import stem
from fewsight.datasets.paths import Endings, parts_of, plain
from fewsight.datasets.structure import Split, own_folders, split_among

# A root, a drive or a URL's scheme.
_ELSEWHERE = re.compile(r"[/\\~]|\.\.|[a-z][a-z0-9]*:[/\\]", re.IGNORECASE)
_UPLOADED = re.compile(r"^.*[/\\][0-9a-f]{8}-(?=[^/\\]*$)")  # what Label Studio puts before a file's name
_LONGEST_URL = 4096
_MOST_NAMESAKES = 64  # among more, a name tells nothing
_LOCAL_FILES = re.compile(r"^.*/data/local-files/\?d=")


class Paths:
    """The images by their paths from a label file, which begin at the part `start` of their own."""

    def __init__(self, images: Sequence[File], start: int, root: Parts = ()) -> None:
        self.images: dict[Parts, list[File]] = defaultdict(list)
        for image in images:
            if path := parts_of("/".join(image.parts[start:])):
                self.images[path].append(image)
        root = parts_of("/".join(root))
        self._whole = Endings((root + path, path) for path in self.images)
        self._bare = Endings(((*root, *path[:-1], stem(path[-1])), path) for path in self.images)
        self._folded = Endings((_folded(root + path), path) for path in self.images)

    def named_by(self, written: str) -> list[Parts]:
        """A row gives the path or any end of it, with or without its suffix, or else where the file once lay."""
        written = plain(written[:_LONGEST_URL])
        for spelling in dict.fromkeys(_spellings(written)):
            if found := self._find(parts_of(spelling), is_elsewhere=bool(_ELSEWHERE.match(spelling))):
                return found
        return []

    def _find(self, parts: Parts, *, is_elsewhere: bool) -> list[Parts]:
        if found := [parts] if parts in self.images else self._ending_in(parts):
            return found
        ends = [parts[-length:] for length in range(min(len(parts), MAX_FOLDER_DEPTH + 1), 0, -1)]
        if found := [end for end in ends if end in self.images and (is_elsewhere or len(end) > 1)]:
            return found[:1]
        split = split_among(parts[-3:-1])
        moved = next(filter(None, map(self._ending_in, ends if is_elsewhere else ())), [])
        is_of_another_split = len(moved) == 1 and split and split_among(moved[0][:-1]) not in (split, None)
        return [] if is_of_another_split else moved

    def _ending_in(self, end: Parts) -> list[Parts]:
        return self._whole.find(end) or self._bare.find(end) or self._folded.find(_folded(end))


def _spellings(written: str) -> Iterator[str]:
    yield written
    yield (decoded := unquote(_LOCAL_FILES.sub("/", written).partition("?")[0]))
    yield _UPLOADED.sub("", decoded)


def _folded(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


class Namesakes:
    """Images by their stems. `labels/train/a.txt` and `train/labels/a.txt` both belong to `train/images/a.jpg`."""

    def __init__(self, images: Sequence[File]) -> None:
        self._images: dict[tuple[object, ...], list[File]] = defaultdict(list)
        self._folders = {name for image in images for name in own_folders(image.parts)}
        for image in images:
            for key in _keys(image.parts, image.stem):
                self._images[key].append(image)

    def of(self, parts: Parts, names: Sequence[str]) -> list[File]:
        """The images that have one of these stems, and the most in common with that path.

        A file whose image is gone doesn't take its namesake in another split or class.
        """
        ranked = zip(*(_keys(parts, name) for name in names), strict=True)
        found = next((self._images[key] for keys in ranked for key in keys if key in self._images), [])
        if len(found) > _MOST_NAMESAKES:
            return []
        split, folders = split_among(parts[:-1]), self._folders.intersection(parts[:-1])
        return [
            image
            for image in found
            if folders.issubset(image.parts) and (not split or split_among(image.parts[:-1]) in (split, None))
        ]


def _keys(parts: Parts, name: str) -> list[tuple[object, ...]]:
    """From the most telling to the least."""
    split: Split | None = split_among(parts[:-1])
    folders, name = own_folders(parts), plain(name)
    numbers = tuple(re.findall(r"\d+", "/".join(parts[:-1])))  # tells `train2014` from `train2017`
    return [
        ("beside", parts[:-1], name),
        ("numbered", split, folders, numbers, name),
        ("split", split, folders, name.casefold()),
        ("folders", folders, name.casefold()),
        ("in split", split, name.casefold()),
        ("anywhere", name.casefold()),
    ]
