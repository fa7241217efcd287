import io
import json
import shutil
import unicodedata
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewsight.datasets.export import MANIFEST, Exported, write_export
from fewsight.datasets.folders import read_folder
from fewsight.datasets.listing import LayoutError, clean_label, digest_of
from tests.drawing import draw, encode, png
from tests.zips import make_zip, read_zip

LABELS = [
    *("Grünfink", "寿司", '12" pizza', "AC/DC", "AC_DC", "AC_DC (2)", "a\\b", "cat", "Cat", "CAT"),
    *("..", ".", ".hidden", "end.", "CON", "nul.txt", "__MACOSX", MANIFEST, "寿" * 200, "寿" * 199),
]


def image(label, name="a.png", seed=0):
    return Exported(label, name, digest_of(f"{label}/{name}/{seed}".encode()), png("ring", seed, 16))


def export(images):
    file = io.BytesIO()
    write_export(file, images)
    return file


def contents(listing):
    return [Exported(entry.label, entry.name, entry.digest, entry.read()) for entry in listing.entries]


def unpack(images, folder):
    with zipfile.ZipFile(export(images)) as archive:
        archive.extractall(folder)
    return folder


def test_an_export_reads_back_the_same_in_the_same_order():
    names = ["z.heic", "a.png", "a.png", "A.PNG", "", ".dot", "../up.png", "no suffix", "x" * 500]
    images = [image(label, name, seed) for seed, name in enumerate(names) for label in LABELS]
    listing = read_zip(export(images))
    assert (contents(listing), listing.warnings) == (images, [])


def is_clean(text):
    try:
        return clean_label(text) == text
    except LayoutError:
        return False


@given(st.lists(st.tuples(st.text(min_size=1).filter(is_clean), st.text()), min_size=1, max_size=6))
def test_any_label_and_name_survive(pairs):
    images = [image(label, name) for label, name in pairs]
    assert contents(read_zip(export(images))) == images


def test_folder_names_are_safe_and_distinct_on_every_system():
    with zipfile.ZipFile(export(map(image, LABELS))) as archive:
        folders = [path.split("/")[0] for path in archive.namelist() if path != MANIFEST]
    assert folders[:5] == ["Grünfink", "寿司", "12_ pizza", "AC_DC", "AC_DC (2)"]
    assert len({folder.casefold() for folder in folders}) == len(LABELS)
    for folder in folders:
        assert len(folder.encode()) < 255
        assert folder == folder.strip(". ")
        assert not set(folder) & set('<>:"\\|?*')
        assert folder.split(".")[0].upper() not in ("CON", "NUL")


def test_a_file_is_named_after_the_format_of_its_picture():
    jpeg = Exported("cat", "photo.HEIC", "0" * 64, encode(draw("ring"), "JPEG"))
    with zipfile.ZipFile(export([jpeg, image("cat", "scan.tif")])) as archive:
        assert archive.namelist() == ["cat/photo.jpg", "cat/scan.png", MANIFEST]


@pytest.mark.parametrize("labels", [["AC/DC"], LABELS])
def test_an_unpacked_export_reads_like_the_zip(tmp_path, labels):
    images = [image(label) for label in labels]
    unpack(images, tmp_path / "episode")
    assert contents(read_folder(tmp_path / "episode")) == images
    assert contents(read_folder(tmp_path)) == images


def test_an_export_zipped_again_on_macos_keeps_its_labels():
    images = [image("Grünfink/♂", "größer.png")]
    with zipfile.ZipFile(export(images)) as archive:
        files = {unicodedata.normalize("NFD", f"x/{path}"): archive.read(path) for path in archive.namelist()}
    assert contents(read_zip(io.BytesIO(make_zip(files, encoding="utf-8")))) == images


def test_the_edits_in_an_unpacked_export_win_over_its_manifest(tmp_path):
    names = ["kept.heic", "moved.png", "deleted.png", "replaced.heic"]
    kept, *others = [image("AC/DC", name, seed) for seed, name in enumerate(names)]
    root = unpack([kept, *others, image("a:b"), image("old")], tmp_path / "episode")
    (root / "AC_DC/moved.png").rename(root / "a_b/moved.png")
    (root / "AC_DC/deleted.png").unlink()
    (root / "AC_DC/replaced.png").write_bytes(png("cross"))
    (root / "AC_DC/added.png").write_bytes(png("dots"))
    (root / "old").rename(root / "new")
    zipped = Path(shutil.make_archive(tmp_path / "edited", "zip", tmp_path, "episode"))

    found = {entry.name: (entry.label, entry.digest) for entry in read_folder(root).entries}
    assert found == {
        "kept.heic": ("AC/DC", kept.digest),
        "replaced.png": ("AC/DC", None),
        "added.png": ("AC/DC", None),
        "moved.png": ("a:b", None),
        "a.png": ("new", None),
    }
    assert set(contents(read_zip(io.BytesIO(zipped.read_bytes())))) == set(contents(read_folder(root)))


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_released_export_opens_whole(release):
    folder = Path(__file__).parents[1] / "fixtures" / release
    episode = json.loads((folder / "episode.json").read_bytes())
    listing = read_zip(io.BytesIO((folder / "export.zip").read_bytes()))
    later = release != "v1"  # the first release wrote no ids, options or other sets
    assert [(each.label, each.name, each.id, list(map(list, each.boxes))) for each in listing.entries] == [
        (group["label"], image["name"], image["id"] if later else None, image.get("boxes", []))
        for group in episode["classes"]
        for image in group["support"]
    ]
    for name in ("name", "method", "normal"):
        assert listing.options.get(name) == (episode[name] if later else None)
    assert {role: len(entries) for role, entries in listing.others.items()} == (
        {"reject": 1, "holdout": 1, "pool": 1} if later else {}
    )


def test_an_export_can_be_read_as_queries():
    listing = read_zip(export([image("cat", "photo.heic")]), labelled=False)
    assert ([(entry.label, entry.name) for entry in listing.entries], listing.warnings) == (
        [(None, "photo.heic")],
        [],
    )


def test_an_export_can_be_written_to_a_stream():
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise io.UnsupportedOperation

    write_export(pipe := Pipe(), iter([image("cat")]))
    assert contents(read_zip(io.BytesIO(pipe.getvalue()))) == [image("cat")]


@pytest.mark.parametrize(
    ("manifest", "code"),
    [
        (b'{"version": 4}', "newer_export"),
        (b"", "bad_manifest"),
        (b"[" * 50_000, "bad_manifest"),
        (b'{"version": "1"}', "bad_manifest"),
        (b'{"version": 1}\n{"path": "cat/a.png"}', "bad_manifest"),
        (b'{"version": 1}\n{"path": 1, "label": 1, "name": 1, "digest": 1, "checksum": 1}', "bad_manifest"),
    ],
    ids=range(6),
)
def test_a_newer_or_damaged_manifest_is_refused(manifest, code):
    with pytest.raises(LayoutError) as caught:
        read_zip(io.BytesIO(make_zip({"cat/a.png": b"", MANIFEST: manifest})))
    assert caught.value.code == code
