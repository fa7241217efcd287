"""Which set each image of a data set is in, and its class or its objects: by its folders, or by the files beside it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fewsight.datasets.class_folders import Group, Labels, check_one_data_set, group
from fewsight.datasets.label_files import GivenLabels, LabelFiles, Said
from fewsight.datasets.listing import Entry, File, LayoutError, Listing, clean_boxes, clean_label, some_of
from fewsight.datasets.masks import Masks
from fewsight.datasets.objects import objects_of
from fewsight.datasets.sidecars import read_split_lists, read_voc, read_yolo
from fewsight.datasets.structure import ROLE_OF, Split, common_folder, is_normal, split_among
from fewsight.datasets.text import head
from fewsight.errors import ImageError
from fewsight.images import Decoder
from fewsight.results import Notice, Role

_SIGNS = ({"-1", "1"}, {"-1", "+1"})  # the only labels among which -1 is a class


@dataclass(kw_only=True)
class DataSet:
    images: Sequence[File]
    texts: Sequence[File]
    masks: Sequence[File]
    max_length: int
    given: GivenLabels | None = None
    strays_to_pool: bool = False

    def lay_out(self) -> tuple[Listing, set[File]]:
        """Also gives the texts that were heeded. What they or a split leave unlabelled goes to the pool."""
        decoder, groups = Decoder(), group(self.images, strays_to_pool=self.strays_to_pool)
        said, masks = self._read_texts(groups), Masks(self.masks, self.images, decoder)
        marks_defects = bool(said.objects) and _marks_defects(groups, said)
        if said.objects and not marks_defects:
            read_split_lists(self.images, self.texts, said)
            entries = {image: self._frame(image, said, masks, decoder) for image in self.images}
            by_folder: Collection[File] = ()
        else:
            labels, by_folder = self._labels(groups, said)
            entries = {image: self._example(image, labels.get(image), masks) for image in self.images}
            for image in labels if marks_defects else ():
                frame = self._frame(image, said, masks, decoder)
                boxes = clean_boxes([each.box for each in frame.objects or ()])
                entries[image] = replace(entries[image], boxes=boxes, read=frame.read)
        roles = self._roles(groups, said, entries, by_folder)
        listing = Listing.of(((roles[image], entries[image]) for image in self.images), said.warnings)
        listing = replace(listing, normal=_normal(listing, has_marks=marks_defects or bool(self.masks)))
        listing.warnings.extend(masks.warnings + _summary(listing, said))
        return listing, said.used

    def _read_texts(self, groups: Sequence[Group]) -> Said:
        """The first kind of file that says anything has the say."""
        settled = {image for each in groups if each.is_settled for image in each.images}
        has_folders = any(each.classes for each in groups)
        files = LabelFiles(self.images, settled, said := Said(), self.max_length)
        if self.given:
            files.read_given(self.given)
            return said
        for read in (
            partial(files.read_usual, self.texts, has_folders=has_folders),
            partial(files.read_tools, self.texts),
            partial(read_voc, self.images, self.texts, said),
            partial(read_yolo, self.images, self.texts, said, has_classes=bool(settled)),
            partial(files.read_others, self.texts),
        ):
            read()
            if said.objects or any(record.label for _, record in said.records.values()):
                return said
            said.records.clear()
            said.covered.clear()
        if files.failures and not has_folders:
            raise files.failures[0]
        return said

    def _labels(self, groups: Sequence[Group], said: Said) -> tuple[Labels, set[File]]:
        """Also gives the images whose folders label them."""
        labels = {image: record.label for image, (_, record) in said.records.items() if record.label}
        if set(labels.values()) not in _SIGNS:
            labels = {image: label for image, label in labels.items() if label != "-1"}
        known, by_folder = {name for each in groups for name in each.classes}, set[File]()
        for each in groups:
            if (each.is_settled and not self.given) or said.objects or said.covered.isdisjoint(each.images):
                if len(groups) == 1 and each.classes:
                    check_one_data_set(each, has_masks=bool(self.masks))
                try:
                    found, warnings = each.labels(known, strays_to_pool=self.strays_to_pool)
                except LayoutError as error:
                    raise LayoutError(error.code, error.message + self._unread(said)) from None
                labels = {
                    image: label for image, label in labels.items() if image not in each.folders
                } | found
                by_folder.update(each.images)
                said.warnings += warnings
        if not said.records and len(known) == 1 and not is_normal(min(known)):
            self._check_unread(said, min(known))
        return labels, by_folder

    def _unread(self, said: Said) -> str:
        paths = [file.path for file in self.texts if file not in said.used]
        return f" No labels could be read from {some_of(paths, len(paths))}." if paths else ""

    def _check_unread(self, said: Said, label: str) -> None:
        """A sole folder is no class where a file that isn't understood speaks of its images."""
        names = {image.parts[-1] for image in self.images}
        for file in self.texts:
            if (
                file not in said.used
                and len(names.intersection(re.split(r"""[/\\"',;|<>\t\r\n]""", head(file)))) > 1
            ):
                raise LayoutError(
                    "unknown_layout",
                    f"{file.path} speaks of the images, in a format that isn't read. Export the labels as COCO, YOLO, "
                    f"VOC or a labels.csv. If the images are all of the class {label[:200]!r}, remove that file.",
                )

    def _example(self, image: File, label: str | None, masks: Masks) -> Entry:
        if label is None:
            return image.as_entry(None)
        return replace(image.as_entry(clean_label(label, self.max_length)), boxes=masks.boxes(image))

    def _frame(self, image: File, said: Said, masks: Masks, decoder: Decoder) -> Entry:
        entry, shape = image.as_entry(None), None
        if image not in said.records or said.records[image][1].marks is None:
            return entry
        source, record = said.records[image]
        if record.in_pixels and record.marks:
            try:
                shape = image.shape or decoder.shape(image.read())
            except ImageError as error:  # its boxes can't be placed, so the entry's reader must hear of it
                entry = replace(entry, read=partial(_fail, error.detached()))
        return replace(entry, objects=objects_of(image, source, record, shape, masks.boxes, self.max_length))

    def _roles(
        self, groups: Sequence[Group], said: Said, entries: dict[File, Entry], by_folder: Collection[File]
    ) -> dict[File, Role]:
        depth = len(common_folder(self.images))
        splits: dict[File, Split | None] = {}
        for each in groups:
            for image in each.images:
                if entries[image].label is None and entries[image].objects is None:
                    splits[image] = "unlabelled"
                elif image in by_folder:
                    splits[image] = each.split
                else:
                    split = said.records[image][1].split or split_among(image.parts[depth:-1]) or each.split
                    splits[image] = None if split == "unlabelled" else split
        present = set(splits.values())
        # With nothing to train on, the validation split stands in, or else the test split.
        learned = None if present & {"train", None} else "val" if "val" in present else "test"
        return {image: "support" if split == learned else ROLE_OF[split] for image, split in splits.items()}


def _marks_defects(groups: Sequence[Group], said: Said) -> bool:
    """Whether the objects are the defects in an inspection's class folders: its normal images have none."""
    normal = [image for each in groups for image, name in each.folders.items() if is_normal(name)]
    return (
        bool(normal)
        and not any(each.structural for each in groups)
        and not any(said.records[image][1].marks for image in normal if image in said.records)
    )


def _normal(listing: Listing, *, has_marks: bool) -> str | None:
    """The class without defects, where marks or a support of nothing else show that the task is inspection."""
    classes = {entry.label for entry in listing.entries if entry.label}
    is_inspection = has_marks or (len(classes) == 1 and "holdout" in listing.others)
    normal = list(filter(is_normal, classes))
    return normal[0] if is_inspection and len(normal) == 1 else None


def _summary(listing: Listing, said: Said) -> list[Notice]:
    """What was decided without being asked for."""
    notices = []
    if held := listing.others.get("holdout"):
        folders = list(dict.fromkeys(entry.path.rpartition("/")[0] or entry.path for entry in held))
        message = f"{len(held):,} of the images are held out, from {some_of(folders, len(folders))}."
        notices.append(Notice("splits", None, message))
    if crowds := sum(record.crowds for _, record in said.records.values()):
        message = f"Regions that are marked iscrowd are no objects: {crowds:,} were passed over."
        notices.append(Notice("crowds_ignored", None, message))
    if pool := listing.others.get("pool"):
        message = f"With no label, so in the pool: {some_of([each.path for each in pool], len(pool))}."
        notices.append(Notice("unlabelled_images", None, message))
    return notices


def _fail(error: ImageError) -> bytes:
    raise error.detached()
