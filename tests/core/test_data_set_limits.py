"""A small zip can unpack to much. It is refused with a limit's value, or read in memory that follows the result."""

import io
import json
import tracemalloc

import pytest

from fewsight.datasets.export import MANIFEST
from fewsight.datasets.folders import DataSetReader, read_folder
from fewsight.datasets.listing import File, LayoutLimitError
from tests.zips import make_zip, read_zip

MIB = 2**20
HEADER = b'{"version": 2}\n'
LINE = {"path": "x/a.jpg", "label": "x", "name": "a", "digest": "0" * 64, "checksum": "c"}


def zipped(texts, image="x/a.jpg"):
    return io.BytesIO(make_zip({image: b"image", **texts}))


def nested(depth):
    return {"inner.zip": make_zip(nested(depth - 1))} if depth else {"x/a.jpg": b"image"}


@pytest.mark.parametrize(
    ("name", "parts", "limit"),
    [
        ("labels.csv", (b"file,label\n", b"\n", MIB), "1,000,000 lines"),
        ("labels.csv", (b"file,label\n", b",", 2 * MIB), "1,048,576 characters"),
        ("labels.csv", (b"file,label\n", b'"\n",,,,,,,,', MIB // 8), "1,048,576 characters"),
        ("metadata.jsonl", (b"[", b"[],", MIB), "1,048,576 characters"),
        ("labels.json", (b"[", b"[],", MIB), "1,000,000 values"),
        (MANIFEST, (HEADER + b"[", b"[],", MIB), "1,048,576 characters"),
    ],
    ids=range(6),
)
def test_a_text_past_a_limit_is_refused_with_its_value(name, parts, limit):
    start, piece, count = parts
    with pytest.raises(LayoutLimitError, match=f"{name} is over the limit of {limit}"):
        read_zip(zipped({name: start + piece * count}))


@pytest.mark.parametrize(("name", "limit"), [("labels.csv", 64), ("labels.json", 16), (MANIFEST, 64)])
def test_a_text_that_is_too_large_is_not_read(name, limit):
    with pytest.raises(LayoutLimitError, match=f"{limit * MIB:,} bytes"):
        DataSetReader().files([File.at("x/a.jpg"), File.at(name, limit * MIB + 1)])


def test_the_manifest_of_many_images_may_be_larger():
    images = [File.at(f"x/{number}.jpg") for number in range(5000)]
    assert len(DataSetReader().files([*images, File.at(MANIFEST, 65 * MIB, lambda: HEADER)]).entries) == 5000


@pytest.mark.parametrize(
    ("name", "start", "piece"),
    [
        ("labels.csv", "file,label\na.jpg,x\n", f"{'gone' * 500},x\n"),
        ("_classes.csv", "file,x" + ",c" * 10_000 + "\na.jpg,1\n", f"{'gone' * 500}\n"),
        ("metadata.jsonl", "", json.dumps({"file": "a.jpg", "label": "x", "note": "n" * 2000}) + "\n"),
        (MANIFEST, HEADER.decode(), json.dumps(LINE | {"metadata": {"note": "n" * 2000}}) + "\n"),
    ],
    ids=range(4),
)
def test_a_text_is_never_whole_in_memory(name, start, piece):
    file = zipped({name: (start + piece * 2000).encode()})
    tracemalloc.start()
    try:
        assert [entry.label for entry in read_zip(file).entries] == ["x"]
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("path", ["x/" * 65 + "a.jpg", "x" * 1020 + "/a.jpg"])
def test_a_path_past_a_limit_is_refused(path):
    with pytest.raises(LayoutLimitError, match="64 folders or 1,024 characters"):
        read_zip(zipped({}, path))


def test_so_is_one_on_disk_and_one_that_a_zips_name_lengthens(tmp_path):
    (tmp_path / ("x/" * 66)).mkdir(parents=True)
    with pytest.raises(LayoutLimitError, match="64 folders"):
        read_folder(tmp_path)
    with pytest.raises(LayoutLimitError, match="1,024 characters"):
        read_zip(io.BytesIO(make_zip({"z" * 1019 + ".zip": make_zip(["x/a.jpg"])})))


def test_zips_in_zips_are_bounded_in_depth_and_in_bytes():
    assert len(read_zip(io.BytesIO(make_zip(nested(3)))).entries) == 1
    with pytest.raises(LayoutLimitError, match="too many zips; the limit is 3"):
        read_zip(io.BytesIO(make_zip(nested(4))))
    padded = make_zip({"a.zip": bytes(6000) + make_zip({})})
    with pytest.raises(LayoutLimitError, match="the limit is 10,000"):
        read_zip(io.BytesIO(make_zip({"a.zip": padded, "b.zip": padded})), max_unpacked=10_000)
