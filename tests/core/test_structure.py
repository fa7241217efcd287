"""What a data set's folders say: splits, masks, and names that are no classes."""

import pytest

from fewsight.datasets.listing import LayoutError
from fewsight.datasets.sources import open_listing
from tests.data_sets import kaggle, mask, mvtec, read
from tests.drawing import encode, grainy

PHOTO = encode(grainy(30, 0, 48))
QUARTER = ((0, 0, 0.5, 0.5),)


def laid_out(*paths, files=None):
    return placed(read(dict.fromkeys(paths, PHOTO) | (files or {})))


def placed(listing):
    sets = {"support": listing.entries, **listing.others}
    return {role: [entry.label for entry in entries] for role, entries in sets.items()}


@pytest.mark.parametrize(
    ("train", "held"),
    [
        ("Training/{}", "testing/{}"),
        ("train/{}", "dev/{}"),
        ("TRAIN/{}", "eval/{}"),
        ("support/{}", "query/{}"),
        ("val/{}", "test/{}"),
        ("training_set/training_set/{}", "test_set/test_set/{}"),
        ("casting_train/{}", "casting_test/{}"),
        ("images/train/{}", "images/Validation/{}"),
        ("train/images/{}", "val/images/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_splits_are_known_by_their_usual_names(train, held):
    paths = [f"{folder.format(label)}/1.jpg" for folder in (train, held) for label in ("bus", "cat")]
    assert laid_out(*paths) == {"support": ["bus", "cat"], "holdout": ["bus", "cat"]}


@pytest.mark.parametrize("name", ["train", "support", "fold", "mask", "label", "test tube"])
def test_an_everyday_word_among_classes_is_a_class(name):
    labels = ["good", "dent", "crack", name]
    assert laid_out(*(f"{label}/1.jpg" for label in labels)) == {"support": labels}


def test_a_folder_of_unlabelled_images_is_the_pool():
    assert laid_out("a/1.jpg", "b/1.jpg", "Unlabeled/1.jpg") == {"support": ["a", "b"], "pool": [None]}


@pytest.mark.parametrize(
    ("paths", "seen"),
    [
        (["images/1.jpg", "images/2.jpg"], r"lie in images \(2\)"),
        (["train/1.jpg", "test/2.jpg"], r"lie in train \(1\)"),
        (["train/a/1.jpg", "train/b/1.jpg", "figures/1.jpg"], "'train'"),
        (["box_train/1.jpg", "box_test/1.jpg", "gallery/1.jpg"], "'box_test'"),
        (["fold_1/a/1.jpg", "fold_2/a/1.jpg"], "'fold_1'"),
        (["skin_images_part_1/1.jpg", "skin_images_part_2/2.jpg"], "'skin_images_part_1'"),
        (
            [f"{part}/{split}/good/1.jpg" for part in ("cap", "nut") for split in ("train", "test")],
            "cap, nut",
        ),
    ],
)
def test_structure_never_becomes_a_class(paths, seen):
    with pytest.raises(LayoutError, match=seen) as caught:
        laid_out(*paths)
    assert caught.value.code == "unknown_layout"


def test_nor_does_a_sole_folder_whose_annotations_are_not_understood():
    notes = {"notes.xml": '<images><image name="1.jpg"/><image name="2.jpg"/></images>'}
    with pytest.raises(LayoutError, match=r"notes\.xml speaks of the images"):
        laid_out("frames/1.jpg", "frames/2.jpg", files=notes)


@pytest.mark.parametrize("folder", ["{}_images", "{}", "{0}/{0}", "images/{}"])
def test_a_kaggle_folder_is_labelled_by_its_training_table(folder):
    files = {
        f"{folder.format(path.split('_')[0])}/{path[-6:]}" if "/" in path else path: data
        for path, data in kaggle().items()
    }
    assert placed(read(files)) == {"support": ["circle", "cross"], "pool": [None]}


def test_so_is_one_with_further_folders_or_a_column_of_splits():
    assert laid_out("extra/1.png", files=kaggle()) == {"support": ["circle", "cross"], "pool": [None, None]}
    table = {"index.csv": "path,class,split\n1.jpg,a,train\n2.jpg,a,Validation"}
    assert laid_out("images/1.jpg", "images/2.jpg", files=table) == {"support": ["a"], "holdout": ["a"]}


@pytest.mark.parametrize(
    ("labels", "support"),
    [("0 1 -1 -1.0 nan NA Unlabeled #REF! #DIV/0!", ["0", "1"]), ("1 -1", ["1", "-1"])],
)
def test_marks_for_no_label_are_no_classes(labels, support):
    rows = {f"{at}.jpg": label for at, label in enumerate(labels.split())}
    table = "file,label\n" + "".join(f"{path},{label}\n" for path, label in rows.items())
    as_csv, as_json = (laid_out(*rows, files=each) for each in ({"labels.csv": table}, {"labels.json": rows}))
    assert as_csv == as_json
    assert as_csv["support"] == support


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": 'Line 3\n\nfile,label,note\n0.jpg,x,"two\nlines"\nC:\\set\\1.jpg,"[1, 2]"'},
        {"labels.json": '{\n"0.jpg":\n"x",\n\n\n"C:\\\\set\\\\1.jpg": [1, 2]}'},
    ],
)
def test_an_error_gives_the_line_and_the_path_as_written(files):
    with pytest.raises(LayoutError) as caught:
        laid_out("0.jpg", "1.jpg", files=files)
    assert "on line 6, 'C:\\set\\1.jpg' has 2 labels" in caught.value.message


def test_mvtec_is_an_inspection_whose_masks_are_boxes():
    listing = read(mvtec())
    assert (listing.normal, placed(listing)) == (
        "good",
        {"support": ["good"] * 3, "holdout": ["good", "crack"]},
    )
    assert [entry.boxes for entry in listing.others["holdout"]] == [(), QUARTER]


@pytest.mark.parametrize(
    ("normal", "defect", "its_mask"),
    [
        ("train/ok/0.bmp", "test/ko/0.bmp", "ground_truth/ko/0.png"),
        ("train/good/0.png", "test/logical/0.png", "ground_truth/logical/0/000.png"),
        ("train/good/0.png", "test_public/bad/0_lit.png", "test_public/ground_truth/bad/0_lit_mask.png"),
        ("Data/Images/Normal/0.JPG", "Data/Images/Anomaly/0.JPG", "Data/Masks/Anomaly/0.png"),
        ("good/0.jpg", "crack/0.jpg", "mask/crack/0.png"),
        ("OK/0.jpg", "NG/1.jpg", "NG/1_mask.png"),
    ],
    ids=["BTAD", "LOCO", "MVTec AD 2", "VisA", "anomalib", "beside"],
)
def test_so_are_its_kin(normal, defect, its_mask):
    listing = read({normal: PHOTO, defect: PHOTO, its_mask: mask((0, 0, 24, 24), level=1)})
    entries = listing.entries + listing.others.get("holdout", [])
    assert [(entry.path, entry.label, entry.boxes) for entry in entries] == [
        (normal, listing.normal, ()),
        (defect, defect.split("/")[-2], QUARTER),
    ]


def test_each_region_of_a_mask_is_a_box_and_specks_are_joined_to_fit_the_limit():
    def boxes(*regions):
        files = mvtec() | {"plate/ground_truth/crack/000_mask.png": mask(*regions)}
        return read(files).others["holdout"][1].boxes

    assert boxes((0, 0, 24, 24), (36, 36, 48, 48)) == (*QUARTER, (0.75, 0.75, 1, 1))
    assert boxes(*((x, y, x + 1, y + 1) for x in range(0, 24, 2) for y in range(0, 24, 2))) == QUARTER


def test_a_mask_that_gives_no_boxes_is_named():
    listing = read(mvtec() | {"plate/ground_truth/crack/001_mask.png": mask()})
    assert "001_mask.png" in next(each.message for each in listing.warnings if each.code == "unused_masks")
    with pytest.raises(LayoutError, match=r"000_mask\.png is named as a mask"):
        read(mvtec() | {"plate/ground_truth/crack/000_mask.png": PHOTO})


def test_a_name_that_many_images_share_ties_a_mask_to_none():
    files = {f"test/kind {n}/0.png": PHOTO for n in range(70)} | {"ground_truth/0.png": mask()}
    assert "unused_masks" in [each.code for each in read(files | {"train/good/1.png": PHOTO}).warnings]


def test_a_photograph_that_is_named_like_a_mask_is_an_example():
    assert laid_out("a/1.jpg", "a/1_label.jpg", "b/1.jpg") == {"support": ["a", "a", "b"]}


PAIRS = {"support": ["bolt", "bolt", "gear", "gear"]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, PAIRS) for name in ("fiftyone", "label-studio", "windows-paths", "no-extensions")),
        ("kaggle", PAIRS | {"pool": [None] * 2}),
        ("missing-values", {"support": ["0", "0", "1", "1"], "pool": [None] * 2}),
        ("no-break-space", {"support": ["bolt", "bolt", "hex nut", "hex nut"]}),
        ("mvtec", {"support": ["good"] * 4, "holdout": ["crack", "crack", "good", "good", "hole", "hole"]}),
    ],
)
def test_the_shared_layouts(name, expected, shared_data):
    with open_listing(shared_data.parent / f"inputs/layouts/{name}.zip", labelled=True) as listing:
        assert {role: sorted(labels, key=str) for role, labels in placed(listing).items()} == expected
