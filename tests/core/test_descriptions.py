"""What a description may be, and how an export carries it. No model is needed."""

import io
import json
import shutil
import zipfile

import pytest

from fewsight.datasets.export import MANIFEST, Exported, write_export
from fewsight.datasets.folders import DataSetReader, read_folder
from fewsight.datasets.listing import LayoutError
from fewsight.datasets.words import clean_description, effective_descriptions
from tests.drawing import png
from tests.zips import make_zip


def export(labels, described, metadata=None):
    images = [Exported(label, "1.png", "0" * 16, png("dots", 0, 16)) for label in labels]
    write_export(file := io.BytesIO(), images, {"words": True}, described, metadata)
    return file


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (" a\tround\r\n thing\x00 ", "a round thing"),
        ("cafe\N{COMBINING ACUTE ACCENT}" * 75, "café" * 75),
        ("می\N{ZERO WIDTH NON-JOINER}رود", "می\N{ZERO WIDTH NON-JOINER}رود"),
        *((blank, "") for blank in (None, "", " \n", "\x00\x1b\x85", "\N{ZERO WIDTH SPACE} \ufeff")),
    ],
)
def test_a_description_is_kept_as_one_line_and_a_blank_one_is_none(given, kept):
    assert clean_description(given) == kept


@pytest.mark.parametrize(
    ("given", "cause"),
    [("x" * 301, "301 characters; the limit is 300"), ("x" * 10**6, "the limit is 300"), ("\ud800", "UTF-8")],
    ids=["long", "huge", "surrogate"],
)
def test_a_bad_description_is_refused_in_a_short_message(given, cause):
    with pytest.raises(LayoutError, match=cause) as caught:
        clean_description(given)
    assert len(caught.value.message.encode()) < 200


def test_with_words_a_label_is_read_as_a_phrase():
    classes = {"hex_nut-M8": "", "gear": "a toothed_wheel", "--": ""}
    assert effective_descriptions(classes, words=False) == {"gear": "a toothed_wheel"}
    assert effective_descriptions(classes, words=True) == {
        "hex_nut-M8": "hex nut M8",
        "gear": "a toothed_wheel",
        "--": "--",
    }


@pytest.mark.parametrize("labels", [["cat"], []])
def test_an_export_carries_words_with_images_or_without(labels):
    described = {"cat": 'a "cat"', "AC/DC": "", "犬": "いぬ"}
    listing = DataSetReader().zip(export(labels, described, {"犬": '{"id":7}'}))
    assert (listing.described, listing.metadata) == (described, {"犬": '{"id":7}'})
    assert (listing.options, listing.warnings) == ({"words": True}, [])


def test_an_export_holds_the_longest_descriptions_of_the_most_classes():
    described = {f"{number:犬>200}": "犬" * 300 for number in range(2000)}
    assert DataSetReader().zip(export([], described)).described == described


def test_a_class_whose_folder_is_deleted_from_an_export_goes_with_its_words(tmp_path):
    zipfile.ZipFile(export(["cat", "dog"], {"cat": "a cat", "dog": "a dog", "owl": "an owl"})).extractall(
        tmp_path
    )
    shutil.rmtree(tmp_path / "dog")
    assert read_folder(tmp_path).described == {"cat": "a cat", "owl": "an owl"}


@pytest.mark.parametrize(
    ("classes", "code"),
    [
        (["cat"], "bad_manifest"),
        ({"cat": "a cat"}, "bad_manifest"),
        ({"cat": {"description": 7}}, "bad_manifest"),
        ({"cat": {"description": "x" * 301}}, "invalid_description"),
        ({"cat": {"description": "\ud800"}}, "invalid_description"),
        ({"": {"description": "nothing"}}, "invalid_label"),
    ],
)
def test_an_edited_manifests_words_are_checked(classes, code):
    manifest = json.dumps({"version": 2, "classes": classes}).encode()
    with pytest.raises(LayoutError) as caught:
        DataSetReader().zip(io.BytesIO(make_zip({MANIFEST: manifest})))
    assert caught.value.code == code
