"""How the client reads folders, zips and images in hand, and stages them."""

import hashlib
import os
import shutil
import tracemalloc

import numpy as np
import pytest

from fewsight_client import (
    ApiError,
    Client,
    ImageError,
    sources,
    uploads,
)
from tests import drawing
from tests.service.client.helpers import contents, parts_in
from tests.service.helpers import png
from tests.zips import make_zip


def write_split(folder, count=3):
    """A train/val data set: `count` images of each of three classes, and one more held out."""
    for shape in ("circle", "cross", "ring"):
        for split, seeds in (("train", range(count)), ("val", [count])):
            (folder / split / shape).mkdir(parents=True)
            for seed in seeds:
                (folder / split / shape / f"{seed}.png").write_bytes(png(shape, seed, 48))
    return folder


def everything(episode):
    sets = episode.support(), episode.images("holdout"), episode.images("pool")
    return [sorted((image.label, image.name, image.digest) for image in images) for images in sets]


def interrupt_at(count):
    def progress(done, total):
        if done >= count:
            raise KeyboardInterrupt

    return progress


def test_an_interrupted_folder_resumes_and_is_one_version(api, service, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 4)
    folder, episode = write_split(tmp_path / "set"), api.create({"dots": [png("dots", 1)]})
    with Client(service.url) as other, pytest.raises(KeyboardInterrupt) as caught:
        other.create(folder, id=episode.id, progress=interrupt_at(4))  # once 8 of the 12 have arrived
    assert episode.id in caught.value.__notes__[0]
    assert contents(episode) == {"dots": ["dots[0]"]}
    seen = []
    info = api.create(
        folder, id=episode.id, name="Whole", progress=lambda *counts: seen.append(counts)
    ).info()
    assert (info.version, info.image_count, info.holdout_count, info.name) == (2, 9, 3, "Whole")
    assert (len(parts_in(api.sent)), seen[0], seen[-1]) == (1, (4, 12), (12, 12))
    assert seen == sorted(seen)

    api.sent.clear()
    added = episode.add({"cross": [png("cross", seed) for seed in range(20, 29)]}, replace=True)
    assert (added.version, len(added.added), len(parts_in(api.sent))) == (3, 9, 3)
    assert contents(episode)["cross"] == [f"cross[{n}]" for n in range(9)]


def test_a_file_that_has_changed_is_not_taken_from_an_earlier_try(api, folder, monkeypatch):
    monkeypatch.setattr(uploads, "PART", 4)
    first = folder / "circle/0.png"
    first.write_bytes(png("circle", 5).ljust(100_000))
    with pytest.raises(KeyboardInterrupt):
        api.create(folder, id="rewritten", progress=interrupt_at(2))
    status = first.stat()
    first.write_bytes(png("circle", 6).ljust(100_000))
    os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` leaves it
    stored = api.create(folder, id="rewritten").support("circle")[0]
    assert stored.digest == hashlib.sha256(first.read_bytes()).hexdigest()


def test_what_would_be_refused_is_refused_before_the_images_travel(api, folder, monkeypatch):
    episode = api.create(folder)
    careful = episode.unless_changed(episode.info())
    episode.update(name="Changed")
    monkeypatch.setattr(uploads, "PART", 4)
    api.sent.clear()
    for code, call in (
        ("episode_exists", lambda: api.create(folder, id=episode.id, overwrite=False)),
        ("episode_exists", lambda: api.create(id=episode.id, overwrite=False)),
        ("episode_not_found", lambda: api.episode("nowhere").add(folder)),
        ("stale_version", lambda: careful.add(folder)),
        ("invalid_parameter", lambda: api.create(folder, method="best")),
    ):
        with pytest.raises(ApiError, match=code):
            call()
    (folder / "stray.png").write_bytes(png("dots", 1))
    with pytest.raises(ApiError, match="image_outside_class"):
        api.create(folder)
    assert not parts_in(api.sent)
    assert api.sent[-1].method == "DELETE"
    info = api.create(folder, strays_to_pool=True, overwrite=False).info()
    assert (info.image_count, info.pool_count) == (9, 1)


def test_a_folder_its_zip_and_an_unpacked_export_are_one_episode(api, tmp_path):
    folder = write_split(tmp_path / "set")
    episode = api.create(folder)
    expected = everything(episode)
    assert list(map(len, expected)) == [9, 3, 0]
    archive = shutil.make_archive(tmp_path / "packed", "zip", folder)
    episode.export(tmp_path / "export.zip")
    shutil.unpack_archive(tmp_path / "export.zip", tmp_path / "export")
    for source in (archive, tmp_path / "export"):
        assert everything(api.create(source)) == expected
    for source in (folder, archive):
        (other := api.create()).add(source)
        assert everything(other) == expected
        other.empty("holdout")
        assert other.add(source, "holdout").holdout_count == 3

    (folder / "val/ring/3.png").rename(folder / "val/cross/ring.png")
    held_out = api.create(folder, id=episode.id).images("holdout")
    assert sorted(image.label for image in held_out) == ["circle", "cross", "cross"]


def test_images_in_hand_wait_on_disk(api, monkeypatch):
    """A camera's frames, in one array that it reuses."""

    def frames():
        frame = np.zeros((128, 128, 3), np.uint8)
        for shade in range(100):
            frame[:] = shade
            yield frame

    episode = api.create()
    api._transport.http.event_hooks["request"] = []  # which would keep every part
    monkeypatch.setattr(uploads, "PART", 5)
    monkeypatch.setattr(uploads, "PART_BYTES", 1000)
    tracemalloc.start()
    try:
        assert episode.add(frames(), "pool").pool_count == 100
        assert tracemalloc.get_traced_memory()[1] < 100 * 128 * 128 * 3 / 2
    finally:
        tracemalloc.stop()


def test_an_unreadable_file_is_named_or_left_out(api, folder):
    (folder / "cross/bad.png").write_bytes(b"junk")
    with pytest.raises(ApiError) as caught:
        api.create(folder)
    assert (caught.value.code, [bad.name for bad in caught.value.errors]) == (
        "unreadable_images",
        ["cross/bad.png"],
    )
    (folder / "cross/gone.png").symlink_to("nowhere")
    with pytest.raises(ImageError, match=r"gone\.png: .*No such file"):
        api.create(folder)
    for images, count in ((folder, 9), ({"cross": sorted((folder / "cross").iterdir())}, 3)):
        api.warnings.clear()
        assert api.create(images, skip_unreadable=True).info().image_count == count
        bad, gone = (each for each in api.warnings if each.code == "unreadable_image")
        assert (bad.name.endswith("bad.png"), "No such file" in gone.message) == (True, True)
    with pytest.raises(ImageError, match="No such file"):  # a label file is never left out
        api.create(folder, labels=folder / "gone.csv", skip_unreadable=True)


def test_data_sets_are_read_by_the_servers_rules(api, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PART_BYTES", 100)  # so that the zips are streamed
    for split in ("train", "valid"):
        drawing.write_classes(tmp_path / "set" / split, count=1, size=40 + len(split) + (split == "valid"))
    drawing.write_classes(tmp_path / "set" / "@eaDir", count=1)
    info = api.create(tmp_path / "set").info()
    assert (info.class_count, info.image_count, info.holdout_count) == (3, 3, 3)

    (flat := tmp_path / "flat").mkdir()
    for name in "abc":
        (flat / f"{name}.png").write_bytes(png("dots", ord(name)))
    (tmp_path / "mine.csv").write_text("file;label\na.png;Mutter\nb.png;Größe\nz.png;x\n", "utf-8-sig")
    episode = api.create(flat, labels=tmp_path / "mine.csv")
    assert (contents(episode), episode.info().pool_count) == ({"Mutter": ["a.png"], "Größe": ["b.png"]}, 1)
    assert "unmatched_rows" in [each.code for each in api.warnings]
    assert episode.add(flat, "reject").reject_count == 3

    (zips := tmp_path / "zips").mkdir()
    for shape in ("ring", "dots"):
        (zips / f"{shape}.zip").write_bytes(make_zip({"1.png": png(shape, 1)}))
    assert contents(api.create(zips)) == {"dots": ["1.png"], "ring": ["1.png"]}
