"""Boxes, as annotation tools write them."""

import pytest
from PIL import Image

from fewsight.datasets.formats.coco import Frame, coco_document
from fewsight.datasets.listing import LayoutError
from fewsight.errors import ImageError
from tests import data_sets as sets
from tests.data_sets import FRAMES, HEIGHT, WIDTH, frame, images, read, voc_file

NAMES = "names: [gear, hex nut]\n"
FORMATS = {
    "COCO": images("train2017/") | {"annotations/instances_train2017.json": sets.coco()},
    "COCO of Roboflow": images("train/") | {"train/_annotations.coco.json": sets.coco()},
    "COCO of FiftyOne": images("data/") | {"labels.json": sets.coco()},
    "YOLO": images("images/") | sets.yolo("labels/") | {"data.yaml": NAMES},
    "Darknet": images("obj/") | sets.yolo("obj/") | {"obj.names": "\ufeffgear\r\nhex nut\r\n"},
    "YOLO, loose": images() | sets.yolo() | {"classes.txt": "gear\nhex\xa0nut"},
    "VOC": images("VOC2012/JPEGImages/") | sets.voc("VOC2012/Annotations/"),
    "VOC, loose": images() | sets.voc(),
    "Create ML": images() | {"any name.json": sets.create_ml()},
    "Label Studio": images("images/") | {"project-1-at-2025.json": sets.label_studio()},
    "Label Studio, short": images("parts/") | {"export.json": sets.label_studio_short()},
    "FiftyOne": images("data/") | {"labels.json": sets.fiftyone()},
    "FiftyOne, samples": images("data/") | {"samples.json": sets.fiftyone_samples(), "metadata.json": {}},
    "LabelMe": images() | sets.labelme(),
}


def in_pixels(entries, size=(WIDTH, HEIGHT)):
    return {
        entry.name.removesuffix(".jpg"): [
            (
                each.label,
                tuple(round(value * side, 3) for value, side in zip(each.box, size * 2, strict=True)),
            )
            for each in entry.objects
        ]
        for entry in entries
    }


def warned(listing):
    return [each.code for each in listing.warnings]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_objects(name):
    listing = read(FORMATS[name])
    assert (in_pixels(listing.entries), listing.others) == (FRAMES, {})
    assert {entry.label for entry in listing.entries} == {None}


def test_what_is_written_as_coco_is_read_back():
    entries = read(FORMATS["YOLO"]).entries
    document = coco_document([Frame(each.name, (WIDTH, HEIGHT), each.objects) for each in entries], ["bolt"])
    assert [each["name"] for each in document["categories"]] == ["bolt", "gear", "hex nut"]
    first = {"id": 1, "image_id": 1, "category_id": 2, "bbox": [20, 10, 40, 40], "area": 1600, "iscrowd": 0}
    assert document["annotations"][0] == first
    assert in_pixels(read(images() | {"annotations.json": document}).entries) == FRAMES


@pytest.mark.parametrize(
    "split",
    [
        lambda name: images(f"{name}/images/") | sets.yolo(f"{name}/labels/") | {"data.yaml": NAMES},
        lambda name: images(f"images/{name}/") | sets.yolo(f"labels/{name}/") | {"data.yaml": NAMES},
        lambda name: images(f"{name}2017/") | {f"annotations/instances_{name}2017.json": sets.coco()},
        lambda name: images(f"{name}/") | sets.voc(f"{name}/"),
    ],
)
def test_splits_keep_their_own_annotations_and_one_without_any_is_the_pool(split):
    unannotated = {path: data for path, data in split("test").items() if path.endswith(".jpg")}
    listing = read(split("train") | split("valid") | unannotated)
    assert in_pixels(listing.entries) == in_pixels(listing.others["holdout"]) == FRAMES
    assert all("valid" in entry.path for entry in listing.others["holdout"])
    assert [entry.objects for entry in listing.others["pool"]] == [None] * 3


@pytest.mark.parametrize(
    ("name", "lists"),
    [
        ("VOC", {"VOC2012/ImageSets/Main/trainval.txt": "a\nb\nc", "VOC2012/ImageSets/Main/val.txt": "b\n"}),
        ("Darknet", {"train.txt": "data/obj/a.jpg\ndata/obj/c.jpg", "valid.txt": "data/obj/b.jpg"}),
        ("YOLO", {"autosplit_val.txt": "./images/b.jpg"}),
    ],
)
def test_a_list_holds_frames_out(name, lists):
    assert list(in_pixels(read(FORMATS[name] | lists).others["holdout"])) == ["b"]


def test_polygons_confidences_and_keypoints_leave_a_box():
    def boxes(row, settings=NAMES):
        return in_pixels(read({"a.jpg": frame(), "a.txt": row, "data.yaml": settings}).entries)["a"]

    assert (
        boxes("0 .1 .1 .3 .2 .2 .5")
        == boxes("0 .2 .3 .2 .4 .97")
        == boxes("0 .2 .3 .2 .4 .9 .9 2", NAMES + "kpt_shape: [1, 3]")
        == FRAMES["a"][:1]
    )
    assert boxes("1 .2 .3 .2 .4", "names: {0: 007, 1: no}")[0][0] == "no"


def test_what_is_assumed_is_said():
    unnamed = read(images("x/images/") | sets.yolo("x/labels/") | {"y/images/d.jpg": frame()})
    assert [label for label, _ in in_pixels(unnamed.entries)["a"]] == ["0", "1"]
    assert warned(unnamed) == ["unnamed_classes", "unlabelled_images"]
    background = read(FORMATS["YOLO"] | {"images/d.jpg": frame()})
    assert (in_pixels(background.entries)["d"], warned(background)) == ([], ["empty_frames"])
    crowded = read(coco_with(iscrowd=1))
    assert (in_pixels(crowded.entries)["a"], warned(crowded)) == (FRAMES["a"][1:], ["crowds_ignored"])


def test_boxes_follow_an_image_that_was_resized_or_is_stored_sideways():
    halved = read({"a.jpg": frame(size=(100, 50)), "a.xml": voc_file(FRAMES["a"])})
    assert in_pixels(halved.entries)["a"] == FRAMES["a"]
    (exif := Image.Exif())[274] = 6  # shown turned a quarter clockwise, so 100 × 200
    for size, upright in (((100, 200), (20, 10, 60, 50)), ((200, 100), (50, 20, 90, 60))):
        listing = read({"a.jpg": frame(exif=exif), "a.xml": voc_file(FRAMES["a"][:1], size)})
        assert in_pixels(listing.entries, (100, 200))["a"] == [("gear", upright)]


def test_a_damaged_frame_fails_alone_when_it_is_read():
    entries = read(FORMATS["VOC, loose"] | {"a.jpg": b"damaged"}).entries
    assert in_pixels(entries[1:2])["b"] == FRAMES["b"]
    with pytest.raises(ImageError):
        entries[0].read()


def test_boxes_in_an_inspections_class_folders_mark_its_defects():
    listing = read({"good/c.jpg": frame("c"), "dent/b.jpg": frame("b"), "dent/b.xml": voc_file(FRAMES["b"])})
    assert [(each.label, each.boxes, each.objects) for each in listing.entries] == [
        ("good", (), None),
        ("dent", ((0, 0, 0.25, 0.25),), None),
    ]
    assert listing.normal == "good"


def coco_with(**changes):
    document = sets.coco()
    document["annotations"][0] |= changes
    return images() | {"coco.json": document}


def without(files, path):
    return {name: data for name, data in files.items() if name != path}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (coco_with(bbox=[190, 10, 40, 40]), r"annotation 0.*'gear'.*\(230, 50\).*a.jpg, which is 200 × 100"),
        (coco_with(bbox=[20, 10, 0, 40]), "must have an area"),
        (coco_with(bbox=[20, 10, float("nan"), 40]), "must have an area"),
        (coco_with(bbox=[20, 10]), "annotation 0 needs a bbox"),
        (coco_with(bbox="wide"), r"annotations\[0\].bbox"),
        (coco_with(category_id=99), "category_id '99', which no category has"),
        (coco_with(image_id=99), "image_id '99', which no image has"),
        (without(coco_with(), "b.jpg"), "coco.json.*missing: b.jpg"),
        (coco_with(bbox=[1, 1, 5, 5]) | {"old.json": sets.coco()}, "annotated in two ways"),
        (
            FORMATS["YOLO"] | {"labels/b.txt": "\n5 .5 .5 .1 .1"},
            "b.txt.*line 2, the class 5 is not among the 2",
        ),
        (FORMATS["YOLO"] | {"labels/b.txt": "0 50 50 10 10"}, "labels/b.txt, line 1.*from 0 to 1"),
        (FORMATS["YOLO"] | {"labels/b.txt": "0 0,5 0,5 0,1 0,1"}, "line 1, '0 0,5 0,5 0,1 0,1' is not"),
        (FORMATS["YOLO"] | {"data.yaml": "names: [gear"}, "data.yaml.*not YAML"),
        (without(FORMATS["YOLO"], "images/b.jpg"), "missing: labels/b.txt"),
        (without(FORMATS["VOC, loose"], "b.jpg"), "missing: b.xml"),
        (images("train/") | {"val/b.xml": voc_file(FRAMES["b"])}, "missing: val/b.xml"),
        (FORMATS["YOLO"] | {"data.yaml": "names: [gear, '']"}, "a.txt, line 2: A label can't be empty"),
        (images() | {"coco.json": '{"images": [{},]}'}, "coco.json.*not JSON.*line 1"),
        (FORMATS["VOC, loose"] | {"b.xml": ""}, "b.xml.*not well-formed"),
        (FORMATS["VOC, loose"] | {"b.xml": '<!DOCTYPE a [<!ENTITY e "">]><annotation/>'}, "entities"),
        (FORMATS["VOC, loose"] | {"b.jpg": frame(size=(80, 80))}, "is 200 × 100, and it is 80 × 80"),
        (
            images() | {"train.csv": "file,class,xmin,ymin,xmax,ymax\na.jpg,x,1,1,2,2"},
            "aren't read from tables",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(files, cause):
    with pytest.raises(LayoutError, match=cause):
        read(files)
