"""The limit of the feature cache on disk."""

import multiprocessing
import os

import pytest
import torch

from fewsight.errors import FewsightError
from fewsight.model.cache import FeatureCache

ENCODER, OTHER_ENCODER = "0123456789abcdef-int8", "fedcba9876543210-float16"
LIMIT = 100_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FEWSIGHT_DISK_CACHE_BYTES", "100KB")
    return tmp_path / "features"


def entry(number, size=4000):
    return {"patches": torch.full((size,), number % 256, dtype=torch.uint8)}


def used(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*"))


def age(folder):
    """A file system's clock may be too coarse to order writes that follow each other at once."""
    for path in folder.glob("*/*"):
        os.utime(path, (path.stat().st_mtime - 1,) * 2)


def test_the_least_recently_used_entries_of_any_encoder_go_first(folder):
    FeatureCache(OTHER_ENCODER).put("stale", entry(0))
    cache = FeatureCache(ENCODER)
    for number in range(60):
        age(folder)
        cache.put(str(number), entry(number))
        assert cache.get("0")
        assert used(folder) <= LIMIT
    kept = [number for number in range(60) if cache.get(str(number))]
    assert kept == [0, *range(kept[1], 60)]
    assert used(folder) > 0.85 * LIMIT
    assert FeatureCache(OTHER_ENCODER).get("stale") is None


def test_many_short_runs_keep_to_the_limit(folder):
    for number in range(12):
        FeatureCache(ENCODER).put(str(number), entry(number, 30_000))
        assert used(folder) <= LIMIT


def test_a_users_own_files_are_never_evicted(folder):
    (folder / "steps").mkdir(parents=True)
    (own := folder / "steps" / "notes").write_bytes(bytes(2 * LIMIT))
    FeatureCache(ENCODER).put("a", entry(1))
    assert own.exists()


def test_a_limit_of_zero_writes_nothing_and_a_bad_one_is_named(folder, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_DISK_CACHE_BYTES", "0")
    assert FeatureCache(ENCODER).through("a", lambda: entry(7))["patches"][0] == 7
    assert not folder.exists()
    for bad in ("lots", "-1"):
        monkeypatch.setenv("FEWSIGHT_DISK_CACHE_BYTES", bad)
        with pytest.raises(FewsightError, match=f"FEWSIGHT_DISK_CACHE_BYTES must be a size.*'{bad}'"):
            FeatureCache(ENCODER)


def churn(step):
    cache = FeatureCache(ENCODER)
    for number in (turn * step % 61 for turn in range(300)):
        found = cache.through(str(number), lambda number=number: entry(number))
        assert found["patches"].tolist() == [number] * 4000


@pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")
def test_processes_that_evict_each_others_entries_read_whole_ones_or_none(folder):
    writers = [multiprocessing.get_context("fork").Process(target=churn, args=[step]) for step in (1, 7, 11)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
        writer.kill()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert used(folder) <= 1.2 * LIMIT  # each further writer may add its tenth
