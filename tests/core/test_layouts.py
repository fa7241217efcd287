"""Data sets as people have them: splits, label files, and what other systems leave behind."""

import io

import pytest

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.listing import LayoutError
from fewsight.datasets.names import FileNames
from tests.zips import make_zip, read_zip


def read(*paths, **texts):
    """Keywords are label files, with `_` for the last dot."""
    files = dict.fromkeys(paths, b"image")
    files |= {
        ".".join(name.rsplit("_", 1)): text if isinstance(text, bytes) else text.encode()
        for name, text in texts.items()
    }
    listing = read_zip(io.BytesIO(make_zip(files)))
    sets = {"support": listing.entries, **listing.others}
    found = {role: [(entry.label, entry.name) for entry in entries] for role, entries in sets.items()}
    return found, {each.code: each.message for each in listing.warnings}


def test_splits_above_the_classes_are_the_support_and_the_holdout():
    found, warnings = read(
        "set/Train/cat/1.jpg", "set/Train/dog/2.jpg", "set/valid/cat/3.jpg", "set/test/4.jpg"
    )
    assert found == {
        "support": [("cat", "1.jpg"), ("dog", "2.jpg")],
        "holdout": [("cat", "3.jpg")],
        "pool": [(None, "4.jpg")],
    }
    assert list(warnings) == ["splits", "unlabelled_images"]


@pytest.mark.parametrize("paths", [("valid/1.jpg", "invalid/2.jpg"), ("train/old/1.jpg", "bus/old/2.jpg")])
def test_a_class_named_train_stays_a_class(paths):
    assert read(*paths) == ({"support": [(path.split("/")[0], path[-5:]) for path in paths]}, {})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata_csv", 'file_name,label\nimages/a.jpg,"Grün, 1"\nimages/b.jpg,7\n'),
        (
            "labels_csv",
            "\ufeffsep=;\r\nLine 3;;\r\n\r\nNote;Class ;File Name\r\nx; Grün, 1;images\\a.jpg\r\n;;\r\n;7;b.jpg",
        ),
        ("labels_csv", "image\tcategory\ra.jpg\tGrün, 1\r./images/b.jpg\t7\r"),
        (
            "metadata_jsonl",
            '{"file_name": "a.jpg", "label": "Grün, 1"}\r\n\n{"label": 7, "file_name": "b.jpg"}',
        ),
        ("labels_json", '{"a.jpg": "Grün, 1", "b.jpg": 7}'),
        ("labels_json", '{"classes": ["7", "Grün, 1"], "labels": {"a": 1, "b": 0}}'),
        ("labels_json", '{"classes": ["7", "Grün, 1"], "labels": {"a": "1", "b": "7"}}'),
        ("labels_json", '[{"image": "a.jpg", "label": ["Grün,\\u00a01"]}, {"image": "b.jpg", "label": 7.0}]'),
        ("labels_csv", "path;label\nC:\\Users\\me\\images\\a.jpg;['Grün, 1']\ns3://set/images/b.jpg;7.0"),
        ("labels_csv", 'path;label\na.jpg;["Gr\\u00fcn, 1"]\nb.jpg;[7]'),
        ("labels_csv", "choice;image\nGrün, 1;/data/upload/1/0c1d2e3f-a.jpg\n7;images/b"),
        ("_classes_csv", 'filename, "Grün, 1", 7\na.jpg, 1, 0\nb.jpg, 0, 1\n'),
    ],
)
def test_a_label_file_gives_the_classes(name, text):
    found = read("images/a.jpg", "images/b.jpg", **{name: text})
    assert found == ({"support": [("Grün, 1", "a.jpg"), ("7", "b.jpg")]}, {})


def test_each_split_may_have_its_own_label_file():
    tables = {
        f"{split}/_classes_csv": f"filename,x,y\na.jpg,{row}"
        for split, row in (("train", "1,0"), ("test", "0,1"))
    }
    assert read("train/a.jpg", "test/a.jpg", **tables)[0] == {
        "support": [("x", "a.jpg")],
        "holdout": [("y", "a.jpg")],
    }


def test_rows_without_an_image_and_images_without_a_row_are_named():
    found, warnings = read("a.jpg", "b.jpg", labels_csv="file,label\na.jpg,x\ngone.jpg,y")
    assert found == {"support": [("x", "a.jpg")], "pool": [(None, "b.jpg")]}
    assert "gone.jpg" in warnings["unmatched_rows"]
    assert "b.jpg" in warnings["unlabelled_images"]


@pytest.mark.parametrize(
    "missing", ["", ', "label": NaN', ', "label": "NA"', ', "label": []', ', "label": "#N/A"']
)
def test_a_missing_label_is_no_class(missing):
    records = f'{{"file": "images/a.jpg"{missing}}}\n{{"file": "images/b.jpg", "label": "None"}}'
    found, _ = read("images/a.jpg", "images/b.jpg", metadata_jsonl=records)
    assert found == {"support": [("None", "b.jpg")], "pool": [(None, "a.jpg")]}


def test_class_folders_win_over_a_label_file_and_say_so():
    found, warnings = read("x/a.jpg", "y/b.jpg", labels_csv="file,label\na.jpg,0\nb.jpg,1")
    assert (found, list(warnings)) == ({"support": [("x", "a.jpg"), ("y", "b.jpg")]}, ["label_file_ignored"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels_csv", "file,label,class\na.jpg,x,y", r"\['label', 'class'\] could be the label"),
        ("labels_csv", "a.jpg,x", "no header row"),
        ("labels_csv", "file,label\na.jpg,x\na.jpg,y", "both 'x' and 'y'"),
        ("labels_csv", "file,label\na.jpg,nut, hex", "more cells"),
        ("labels_csv", "file,label\na.jpg,Grün".encode("cp1252"), "not UTF-8"),
        ("labels_csv", "file,label\nb.jpg,x", "none of the data set's images"),
        ("_classes_csv", "filename,x,y\na.jpg,1,1", "one class at most"),
        ("_classes_csv", "filename,x,note\na.jpg,1,blurred", "'blurred' under 'note'"),
        ("labels_json", '{"a.jpg": ["x", "y"]}', "'a.jpg' has 2 labels"),
        ("labels_csv", 'file,label\na.jpg,"[""x"", ""y""]"', "'a.jpg' has 2 labels"),
        ("labels_json", '{"a.jpg": {"x": 1}}', "not one name"),
        ("metadata_jsonl", '{"file": "a.jpg", "label": "x"}\n{"label": "y"}', "has no file_name"),
        ("metadata_jsonl", '{"file": "a.jpg", "label": "x"}\n\n{"file": ', "line 3 is not one JSON record"),
        ("labels_csv", "file,label\nother/a.jpg,x", "none of the data set's images"),
        ("labels_json", '{"a.jpg": "x", "a.jpg": "y"}', "given twice"),
    ],
)
def test_an_ambiguous_label_file_is_refused_with_the_cause(name, text, cause):
    with pytest.raises(LayoutError, match=cause):
        read("a.jpg", **{name: text})


def test_no_break_spaces_and_formatted_marks_are_read_as_they_look():
    pasted = read("a b.jpg", "c.jpg", labels_csv="file,label\na\xa0b.jpg,hex\xa0nut\nc.jpg,hex nut")
    formatted = read("a b.jpg", "c.jpg", _classes_csv="filename;x;hex nut\na b.jpg;0,00;1,00\nc.jpg;;1E+00")
    assert pasted == formatted == ({"support": [("hex nut", "a b.jpg"), ("hex nut", "c.jpg")]}, {})


def test_what_a_file_server_leaves_is_neither_a_class_nor_an_example():
    found = read("x/a.jpg", "x/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/x/b.jpg", "y/c.jpg")
    assert found == ({"support": [("x", "a.jpg"), ("y", "c.jpg")]}, {})
    exported = {"@eaDir/a.jpg": b"image", MANIFEST: b'{"version": 1}'}
    assert [entry.label for entry in read_zip(io.BytesIO(make_zip(exported))).entries] == ["@eaDir"]
    assert FileNames().claim("#recycle") == "_#recycle"  # so that a class of that name survives an export


def test_a_teachable_machine_project_is_read_by_its_names():
    found, _ = read("Class 1-!-0.jpg", "Class 2-!-0.jpg", manifest_json="{}")
    assert [label for label, _ in found["support"]] == ["Class 1", "Class 2"]


@pytest.mark.parametrize(
    "text",
    [{"metadata_csv": "file_name,exposure\ngood/a.jpg,20"}, {"metadata_jsonl": '{"file_name": "a.jpg"}'}],
)
def test_metadata_without_labels_leaves_a_folder_one_class(text):
    found, warnings = read("good/a.jpg", **text)
    assert (found, list(warnings)) == ({"support": [("good", "a.jpg")]}, ["label_file_ignored"])
