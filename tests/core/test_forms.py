"""One data set gives one result, in whatever form it comes."""

import io
import zipfile
from dataclasses import replace

import pytest

from fewsight.datasets.export import Exported, write_export
from fewsight.datasets.folders import DataSetReader
from fewsight.datasets.label_files import GivenLabels
from fewsight.datasets.listing import File, LayoutError, LayoutLimitError, digest_of
from tests.drawing import png
from tests.zips import make_zip, read_zip


def named(*paths):
    return {path: path.encode() for path in paths}


def exported():
    images = [
        Exported(
            "AC/DC", "a.heic", "a" * 64, png("ring", 0, 16), "img_a", ((0, 0, 1, 1),), metadata='{"n":1}'
        ),
        Exported("cat", "b.png", "b" * 64, png("ring", 1, 16)),
        Exported("cat", "c.png", "c" * 64, png("ring", 2, 16), role="holdout"),
        Exported("", "d.png", "d" * 64, png("ring", 3, 16), role="pool"),
    ]
    write_export(file := io.BytesIO(), images, {"name": "Pets"}, metadata={"cat": '{"sku":7}'})
    with zipfile.ZipFile(file) as archive:
        return {path: archive.read(path) for path in archive.namelist()}


SPLITS = named("train/cat/1.jpg", "train/dog/2.jpg", "val/cat/3.jpg", "notes.txt", ".git/4.png")
CAT_AND_DOG = {"support": [("cat", "1.jpg"), ("dog", "2.jpg")]}
SETS = {
    "splits": (SPLITS, CAT_AND_DOG | {"holdout": [("cat", "3.jpg")]}),
    "label file": (
        named("1.jpg", "2.jpg", "3.jpg") | {"labels.csv": b"file,label\n1.jpg,cat\n2.jpg,dog"},
        CAT_AND_DOG | {"pool": [(None, "3.jpg")]},
    ),
    "zips": ({"cat-samples.zip": make_zip(["1.jpg"]), "dog.zip": make_zip(["2.jpg"])}, CAT_AND_DOG),
    "a zip beside images": (named("cat/1.jpg", "dog/2.jpg") | {"old.zip": make_zip(["3.jpg"])}, CAT_AND_DOG),
    "project": (named("a-!-0.jpg", "b-!-0.jpg"), {"support": [("a", "a-!-0.jpg"), ("b", "b-!-0.jpg")]}),
    "export": (
        exported(),
        {
            "support": [("AC/DC", "a.heic"), ("cat", "b.png")],
            "holdout": [("cat", "c.png")],
            "pool": [(None, "d.png")],
        },
    ),
}


def on_disk(files, folder):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return DataSetReader().folder(folder)


def staged(files, **options):
    """As a server that keeps only texts and digests reads it."""
    reader = DataSetReader(**options)

    def arrived(listed):
        wanted = reader.wanted(listed)
        for file in listed:
            match wanted.get(file):
                case "zip":
                    yield from arrived(reader.unzip(file))
                case "image":
                    yield File.at(file.path, file.size, checksum=digest_of(file.read()))
                case "text":
                    yield File.at(file.path, file.size, file.read)
                case None:
                    yield File.at(file.path)

    listed = [File.at(path, len(data), lambda data=data: data) for path, data in files.items()]
    return reader.files(list(arrived(listed)))


def names(sets):
    return {role: [(each.label, each.name) for each in entries] for role, entries in sets.items()}


def all_but_paths(listing):
    sets = listing.adding_to("support")
    return (
        {role: [replace(each, path="", checksum=None) for each in entries] for role, entries in sets.items()},
        [notice.code for notice in listing.warnings],
        listing.options,
        listing.metadata,
    )


@pytest.mark.parametrize(("files", "expected"), SETS.values(), ids=SETS)
def test_every_form_gives_the_same_listing(files, expected, tmp_path):
    folder, *others = (
        on_disk(files, tmp_path / "folder"),
        read_zip(io.BytesIO(make_zip(files))),
        on_disk({"set.zip": make_zip(files)}, tmp_path / "holder"),
        on_disk({"set.tm": make_zip(files)}, tmp_path / "projects"),
        staged(files),
        staged({"downloads/set.zip": make_zip(files)}),
    )
    assert names(folder.adding_to("support")) == expected
    assert list(map(all_but_paths, others)) == [all_but_paths(folder)] * len(others)


@pytest.mark.parametrize("name", ["splits", "export"])
def test_a_holdout_takes_a_data_sets_own_holdout_and_none_of_its_support(name):
    files, expected = SETS[name]
    assert names(staged(files).adding_to("holdout")) == {
        role: images for role, images in expected.items() if role != "support"
    }


def test_what_is_worth_sending_follows_from_the_names():
    paths = ["a/1.JPG", "a/._1.JPG", "@eaDir/1.jpg", "notes.txt", "Labels.csv", "old.zip", "a/old.zip"]

    def wanted(paths, **options):
        kinds = DataSetReader(**options).wanted(list(map(File.at, paths)))
        return {file.path: kind for file, kind in kinds.items()}

    assert wanted(paths) == {"a/1.JPG": "image", "Labels.csv": "text"}
    assert wanted(paths[1:]) == {"Labels.csv": "text", "old.zip": "zip", "a/old.zip": "zip"}
    assert wanted(paths, picked=True) == wanted(paths) | {"notes.txt": "image", "old.zip": "zip"}


def test_a_replaced_file_of_an_export_is_told_by_its_digest_alone():
    first, second = staged(exported() | {"AC_DC/a.png": b"other"}).entries
    assert (first.name, first.digest, first.boxes, first.checksum) == ("a.png", None, (), digest_of(b"other"))
    assert second.digest == "b" * 64


@pytest.mark.parametrize("name", ["a zip beside images", "export"])
def test_an_image_in_no_class_is_refused_or_pooled_as_asked(name):
    files = SETS[name][0] | named("stray.jpg")
    with pytest.raises(LayoutError, match=r"stray\.jpg is outside any class"):
        staged(files)
    assert staged(files, strays_to_pool=True).others["pool"][-1].name == "stray.jpg"


def test_a_named_label_file_is_not_dropped_for_an_exports_labels():
    with pytest.raises(LayoutError, match=r"To use mine\.csv, delete fewsight-manifest"):
        staged(exported(), labels=GivenLabels(File.at("mine.csv"), ()))


def test_the_limit_on_the_support_leaves_room_for_the_other_sets():
    assert len(staged(SPLITS, max_files=2, max_others=1).entries) == 2
    with pytest.raises(LayoutLimitError, match="2 images; the limit is 1"):
        staged(SPLITS, max_files=1, max_others=2)
