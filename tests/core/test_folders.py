import io
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
import unicodedata
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewsight.datasets.folders import read_folder
from fewsight.datasets.listing import LayoutError, LayoutLimitError, clean_label
from fewsight.errors import ImageError
from tests.zips import make_zip, read_zip

GRUENFINK_NFD = unicodedata.normalize("NFD", "Grünfink")


def unzip(data, **options):
    return read_zip(io.BytesIO(data), **options)


def pairs(listing):
    return [(entry.label, entry.name) for entry in listing.entries]


def refusal(data, **options):
    with pytest.raises(LayoutError) as caught:
        unzip(data, **options)
    return caught.value


def write_tree(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(os.fsencode(path))
    return root


def with_directory_field(data, offset, value):
    """The zip, with one 16-bit or 32-bit field of its last directory record overwritten."""
    start = data.rindex(b"PK\x01\x02") + offset
    packed = struct.pack("<H" if offset < 16 else "<I", value)
    return data[:start] + packed + data[start + len(packed) :]


@pytest.fixture(params=["folder", "zip"])
def read(request, tmp_path):
    if request.param == "zip":
        return lambda paths, **options: unzip(make_zip(paths), **options)
    return lambda paths, **options: read_folder(write_tree(tmp_path, paths), **options)


@pytest.mark.parametrize("wrapper", ["", "pets/", "download/pets/"])
def test_each_folder_below_the_wrappers_is_a_class(read, wrapper):
    listing = read([f"{wrapper}cat/a.jpg", f"{wrapper}cat/young/b.PNG", f"{wrapper}dog/c.jpg"])
    assert pairs(listing) == [("cat", "a.jpg"), ("cat", "b.PNG"), ("dog", "c.jpg")]
    assert (
        listing.entries[1].read() == listing.entries[1].path.encode() == f"{wrapper}cat/young/b.PNG".encode()
    )
    assert listing.warnings == []


@pytest.mark.parametrize("wrapper", ["", "pets/"])
def test_a_sole_folder_of_images_is_one_class(read, wrapper):
    listing = read([f"{wrapper}cat/a.jpg"])
    assert (pairs(listing), listing.warnings) == ([("cat", "a.jpg")], [])


def test_a_stray_image_that_turns_a_wrapper_into_a_class_is_named(read):
    listing = read(["pets/cat/a.jpg", "pets/dog/b.jpg", "pets/stray.jpg"])
    assert {entry.label for entry in listing.entries} == {"pets"}
    assert [(notice.code, notice.name) for notice in listing.warnings] == [("single_class", "pets/stray.jpg")]


def test_hidden_files_are_passed_over_silently_and_other_files_with_a_warning(read):
    listing = read(
        ["pets/cat/a.jpg", "pets/.DS_Store", "pets/.git/x.png", "__MACOSX/pets/cat/._a.jpg", "notes.txt"]
    )
    assert pairs(listing) == [("cat", "a.jpg")]
    assert [(notice.code, notice.name) for notice in listing.warnings] == [("not_an_image", "notes.txt")]


def test_hundreds_of_sidecar_files_give_a_few_warnings(read):
    listing = read(["cat/a.jpg", *(f"cat/{number}.xml" for number in range(300))])
    assert len(listing.warnings) == 21
    assert listing.warnings[-1].message.startswith("280 more")


@pytest.mark.parametrize("paths", [["a.jpg"], ["a.jpg", "cat/b.jpg"]])
def test_an_image_outside_any_class_is_refused_by_name(read, paths):
    with pytest.raises(LayoutError, match=r"a\.jpg is outside any class"):
        read(paths)


def test_queries_need_no_class(read):
    assert pairs(read(["a.jpg", "more/b.jpg"], labelled=False)) == [(None, "a.jpg"), (None, "b.jpg")]


def test_no_images_is_an_error(read):
    with pytest.raises(LayoutError) as caught:
        read(["cat/notes.txt"])
    assert caught.value.code == "no_images"


def test_labels_are_kept_as_text_in_nfc(read):
    labels = ['12" pizza', "Cat", GRUENFINK_NFD, "a\\b", "cat", "寿司"]
    listing = read([f"{label}/a.jpg" for label in labels])
    assert [entry.label for entry in listing.entries] == [
        '12" pizza',
        "Cat",
        "Grünfink",
        "a\\b",
        "cat",
        "寿司",
    ]


def test_a_zip_keeps_its_order_and_a_folder_is_sorted(tmp_path):
    paths = ["dog/b.jpg", "cat/z.jpg", "dog/a.jpg"]
    assert [entry.path for entry in unzip(make_zip(paths)).entries] == paths
    assert [entry.path for entry in read_folder(write_tree(tmp_path, paths)).entries] == sorted(paths)


def test_a_macos_zip_has_unflagged_decomposed_names():
    paths = [f"Vögel/{GRUENFINK_NFD}/a.jpg", f"__MACOSX/Vögel/{GRUENFINK_NFD}/._a.jpg", "Vögel/寿司/b.jpg"]
    assert pairs(unzip(make_zip(paths, encoding="utf-8"))) == [("Grünfink", "a.jpg"), ("寿司", "b.jpg")]


@pytest.mark.parametrize(("encoding", "label"), [("cp850", "Grünfink"), ("cp932", "表示"), ("cp866", "кот")])
def test_a_windows_zip_in_a_legacy_encoding_asks_for_it(encoding, label):
    paths = ["pets\\", f"pets\\{label}\\a.jpg", "pets\\dog\\b.jpg"]  # 表 ends in a backslash's byte
    data = make_zip(paths, encoding=encoding, system=0)
    assert refusal(data).code == "zip_encoding"
    assert "zip_encoding=" in refusal(data).message
    listing = unzip(data, encoding=encoding)
    assert (pairs(listing), listing.warnings) == ([(label, "a.jpg"), ("dog", "b.jpg")], [])
    assert listing.entries[0].read() == paths[1].encode()


@pytest.mark.parametrize("encoding", ["klingon", "hex", "undefined", "a\0"])
def test_an_unknown_encoding_is_named(encoding):
    assert "not a known text encoding" in refusal(make_zip(["cat/a.jpg"]), encoding=encoding).message


@pytest.mark.skipif(not shutil.which("zip"), reason="needs the zip program")
def test_a_zip_made_by_zip_r_from_another_folder_reads_like_the_folder(tmp_path):
    pets = write_tree(tmp_path / "pets", ["Grünfink/a.jpg", "寿司/b.jpg", '12" pizza/c.jpg'])
    (tmp_path / "here").mkdir()
    subprocess.run(["zip", "-qr", "pets.zip", "../pets"], cwd=tmp_path / "here", check=True)
    assert sorted(pairs(unzip((tmp_path / "here/pets.zip").read_bytes()))) == pairs(read_folder(pets))


def test_zips_that_cannot_be_read_are_refused_by_cause():
    data = make_zip(["cat/a.jpg"])
    assert refusal(data[:-10]).code == "bad_zip"
    assert refusal(b"").code == "bad_zip"
    assert refusal(with_directory_field(data, 8, 1)).code == "encrypted_zip"
    assert refusal(with_directory_field(data, 20, 2**30)).code == "bad_zip"
    assert refusal(make_zip(["cat/a.jpg"], compression=zipfile.ZIP_BZIP2)).code == "zip_compression"


def test_zips_over_a_limit_are_refused_with_its_value():
    data = make_zip({"cat/a.jpg": bytes(600), "cat/b.jpg": bytes(600), "cat/notes.txt": b""})
    for limit, code in [({"max_unpacked": 1000}, "zip_too_large"), ({"max_files": 1}, "too_many_files")]:
        error = refusal(data, **limit)
        assert (type(error), error.code) == (LayoutLimitError, code)
        assert f"limit is {max(limit.values()):,}" in error.message
    assert len(unzip(data, max_unpacked=1200, max_files=2).entries) == 2


def test_a_huge_directory_is_refused_before_it_is_parsed():
    data = make_zip({"a": b""})
    start, end = data.index(b"PK\x01\x02"), data.index(b"PK\x05\x06")
    directory = data[start:end] * 150_000
    trailer = data[end : end + 12] + struct.pack("<I", len(directory)) + data[end + 16 :]
    assert refusal(data[:start] + directory + trailer).code == "too_many_files"


def test_one_oversized_file_fails_alone():
    small, large = unzip(make_zip({"cat/a.jpg": b"ok", "cat/b.jpg": bytes(11)}), max_file_bytes=10).entries
    assert small.read() == b"ok"
    with pytest.raises(ImageError, match="limit of 10 bytes"):
        large.read()


def test_a_member_that_understates_its_size_is_not_unpacked():
    (entry,) = unzip(with_directory_field(make_zip({"cat/a.jpg": bytes(2**25)}), 24, 100)).entries
    tracemalloc.start()
    try:
        with pytest.raises(ImageError, match="damaged within the zip"):
            entry.read()
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(0, 230), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_zip_gives_a_named_error_or_the_right_bytes(changes):
    data = bytearray(make_zip({"cat/a.jpg": b"picture", "dög/b.jpg": b"picture"}))
    for position, value in changes:
        data[position % len(data)] = value
    with suppress(LayoutError, ImageError):
        assert all(entry.read() == b"picture" for entry in unzip(bytes(data)).entries)


def test_a_zip_can_be_read_from_many_threads():
    entries = unzip(make_zip([f"cat/{number}.jpg" for number in range(300)])).entries
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda entry: entry.read() == entry.path.encode(), entries))


def test_links_are_followed_but_not_in_circles(tmp_path):
    pets = write_tree(tmp_path / "pets", ["cat/a.jpg"])
    (pets / "dog").symlink_to(write_tree(tmp_path / "elsewhere", ["b.jpg"]))
    (pets / "cat/loop").symlink_to(pets)
    (pets / "cat/gone.jpg").symlink_to(tmp_path / "missing")
    listing = read_folder(pets)
    assert pairs(listing) == [("cat", "a.jpg"), ("cat", "gone.jpg"), ("dog", "b.jpg")]
    with pytest.raises(ImageError, match="No such file"):
        listing.entries[1].read()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that allows any bytes in names")
def test_names_on_disk_that_are_not_utf8(tmp_path):
    (entry,) = read_folder(write_tree(tmp_path / "one", ["cat/caf\udce9.jpg"])).entries
    assert (entry.name, entry.read()) == ("caf?.jpg", b"cat/caf\xe9.jpg")
    with pytest.raises(LayoutError, match="not valid UTF-8"):
        read_folder(write_tree(tmp_path / "two", ["caf\udce9/a.jpg"]))


def test_a_label_is_trimmed_and_composed():
    assert clean_label(f" {GRUENFINK_NFD}\n") == "Grünfink"
    assert clean_label("é" * 200) == "é" * 200


@pytest.mark.parametrize("text", ["", "  ", "a\tb", "a\x00", "a\x85b", "\ud800", "x" * 201])
def test_an_unusable_label_is_refused(text):
    with pytest.raises(LayoutError) as caught:
        clean_label(text)
    assert caught.value.code == "invalid_label"
    assert caught.value.message.isprintable()
