"""Which images are masks, whose they are, and the boxes around what they mark."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fewsight.datasets.listing import MAX_BOXES, File, LayoutError, Parts, some_of
from fewsight.datasets.matching import Namesakes
from fewsight.datasets.structure import holds_images, holds_labels, holds_masks, is_normal, split_among
from fewsight.errors import ImageError
from fewsight.images import Decoder
from fewsight.results import Box, Notice

_SUFFIX = re.compile(r"[-_.](mask|gt|label|seg|segmentation)$", re.IGNORECASE)
_ONLY_FOR_MASKS = re.compile(r"ground.?truths?|segmentation(class|object)", re.IGNORECASE)
_FINEST_GRID = 1024


def find_masks(images: Sequence[File]) -> set[File]:
    """By names alone. `mask` beside `no_mask` is a class, so a mask needs more than its folder's name."""
    children: dict[Parts, set[str]] = defaultdict(set)
    for folder in {image.parts[:-1] for image in images}:
        for at, name in enumerate(folder):
            children[folder[:at]].add(name)
    folders = {(*parent, name) for parent, names in children.items() for name in _mask_folders(names)}
    within: dict[Parts | None, list[File]] = defaultdict(list)
    for image in images:
        starts = (image.parts[:at] for at in range(1, len(image.parts) if folders else 0))
        within[next((start for start in starts if start in folders), None)].append(image)
    others = within.pop(None, [])
    stems, beside = {each.stem for each in others}, {(*each.parts[:-1], each.stem) for each in others}
    masks = {
        each
        for each in others
        if _SUFFIX.search(each.stem) and (*each.parts[:-1], _names(each)[-1]) in beside
    }
    for start, files in within.items() if others else ():
        paired = sum(not stems.isdisjoint(_names(file)) for file in files)
        if 2 * paired >= len(files) or (start and _ONLY_FOR_MASKS.fullmatch(start[-1])):
            masks.update(files)
    return masks


def photographs_among(masks: Sequence[File], decoder: Decoder) -> list[File]:
    """Those that are only named as masks are, as a defect class `label` is. A folder's first speaks for it."""

    def is_a_photograph(file: File) -> bool:
        try:
            decoder.mask(file.read())
        except ImageError as error:
            return error.code == "not_a_mask"
        return False

    by_folder: dict[Parts, list[File]] = defaultdict(list)
    for mask in masks:
        if not any(map(_ONLY_FOR_MASKS.fullmatch, mask.parts[:-1])):
            by_folder[mask.parts[:-1]].append(mask)
    return [file for files in by_folder.values() if is_a_photograph(files[0]) for file in files]


def _mask_folders(names: Collection[str]) -> list[str]:
    """Among folders side by side."""
    beside_images = any(map(holds_images, names)) or (len(names) > 2 and any(map(is_normal, names)))
    return [
        name
        for name in names
        if _ONLY_FOR_MASKS.fullmatch(name) or (beside_images and (holds_masks(name) or holds_labels(name)))
    ]


def _names(mask: File) -> list[str]:
    return [mask.stem, _SUFFIX.sub("", mask.stem)]


class Masks:
    def __init__(self, masks: Sequence[File], images: Sequence[File], decoder: Decoder) -> None:
        self._decoder = decoder
        self._of: dict[File, list[File]] = defaultdict(list)
        self._unmatched: list[str] = []
        self._unreadable: list[str] = []
        namesakes = Namesakes(images if masks else ())
        folders = {name for each in images for name in each.parts[:-1]}
        for mask in masks:
            # MVTec LOCO has a folder of masks for each image.
            is_nested = (
                len(mask.parts) > 2 and mask.parts[-2] not in folders and not holds_masks(mask.parts[-2])
            )
            found = namesakes.of(mask.parts[:-1], [mask.parts[-2]]) if is_nested else []
            if len(its := _likeliest(mask, found or namesakes.of(mask.parts, _names(mask)))) == 1:
                self._of[its[0]].append(mask)
            else:
                self._unmatched.append(mask.path)

    def boxes(self, image: File) -> tuple[Box, ...]:
        """One around each region that its masks mark."""
        regions: list[Box] = []
        for mask in self._of.get(image, [])[:MAX_BOXES]:
            try:
                regions += _regions(
                    self._decoder.mask(mask.read()), MAX_BOXES // min(MAX_BOXES, len(self._of[image]))
                )
            except ImageError as error:
                if error.code == "not_a_mask":
                    raise LayoutError(
                        "unknown_layout",
                        f"{mask.path} is named as a mask of {image.path}, and is none. {error.message} "
                        "If it is an example, rename it or its folder.",
                    ) from None
                self._unreadable.append(f"{mask.path} ({error.message.rstrip('.')})")
        return tuple(dict.fromkeys(regions))

    @property
    def warnings(self) -> list[Notice]:
        causes: Mapping[str, list[str]] = {
            "fit no image, or several": self._unmatched,
            "can't be read": self._unreadable,
        }
        return [
            Notice(
                "unused_masks",
                None,
                f"These masks {cause}, so they give no boxes: {some_of(paths, len(paths))}.",
            )
            for cause, paths in causes.items()
            if paths
        ]


def _likeliest(mask: File, images: Sequence[File]) -> Sequence[File]:
    """Of those with its name: a defective one, unless it is filed as normal itself, and then the one to test with."""
    if not any(map(is_normal, mask.parts[-2:-1])):
        images = [each for each in images if not any(map(is_normal, each.parts[-2:-1]))]
    return [each for each in images if split_among(each.parts[:-1]) == "test"] or images


def _regions(marked: NDArray[np.bool_], most: int) -> list[Box]:
    """The connected ones, on the finest grid on which they are so many at most."""
    from scipy import ndimage  # here, since few data sets have masks and the import is slow

    (height, width), cell = marked.shape, 1
    while True:
        if max(marked.shape) <= _FINEST_GRID:
            numbered, count = ndimage.label(marked, np.ones((3, 3)))
            if count <= most:
                break
        for axis in (0, 1):
            marked = np.logical_or.reduceat(marked, np.arange(0, marked.shape[axis], 2), axis)
        cell *= 2
    return [
        (
            xs.start * cell / width,
            ys.start * cell / height,
            min(1.0, xs.stop * cell / width),
            min(1.0, ys.stop * cell / height),
        )
        for ys, xs in ndimage.find_objects(numbered)
    ]
