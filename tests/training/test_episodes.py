"""The sampler, the class splits and the augmentation."""

import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewsight_training.data.augment import augment
from fewsight_training.data.folders import DataError, Source, read_split
from fewsight_training.data.sampler import Shape, sample

EACH = 20
MEMBERS = list(torch.arange(12 * EACH).split(EACH))


def drawn(seed, **shape):
    return sample(Shape(**shape), MEMBERS, random.Random(seed), torch.device("cpu"))


@given(st.integers(), st.booleans(), st.sampled_from([0, 0.5]), st.sampled_from([None, 2]))
def test_no_image_is_drawn_twice_and_wrong_labels_stay_a_minority(seed, unequal, two_looks, dirichlet):
    shape = {"way": (1, 30), "shot": (1, 30), "wrong": (0, 3), "foreign": 0.3, "strangers": 3}
    episode = drawn(seed, unequal=unequal, two_looks=two_looks, dirichlet=dirichlet, **shape)
    rows = torch.cat([episode.support, episode.queries, episode.strangers]).tolist()
    assert len(set(rows)) == len(rows)
    assert len(episode.queries) == len(episode.truth) > 0
    assert (2 * episode.grouping.sum(episode.clean.long()) > episode.grouping.sizes).all()


@given(st.integers())
def test_a_noisy_episode_takes_its_wrong_images_from_its_other_classes(seed):
    episode = drawn(seed, wrong=2, strangers=4)
    origins = (episode.support // EACH).view(5, 5)
    classes = origins[:, 0]
    assert (
        (origins == classes[:, None]).flatten().tolist()
        == episode.clean.tolist()
        == [True, True, True, False, False] * 5
    )
    assert torch.isin(origins, classes).all()
    assert torch.equal(episode.queries // EACH, classes[episode.truth])
    assert not torch.isin(episode.strangers // EACH, classes).any()


def test_two_looks_are_equally_frequent():
    for origins in (drawn(0, shot=6, two_looks=1).support // EACH).view(5, 6):
        assert origins.unique(return_counts=True)[1].tolist() == [3, 3]


def test_dirichlet_queries_are_unbalanced():
    assert drawn(0, shot=1, queries=6).truth.bincount().tolist() == [6] * 5
    assert len(drawn(0, shot=1, queries=6, dirichlet=2).truth.bincount().unique()) > 1


def test_class_splits_come_from_the_named_file(data, tmp_path):
    def classes(splits, encoding="utf-8"):
        (tmp_path / "splits.json").write_text(json.dumps(splits), encoding)
        return list(read_split(Source(path=data / "train", splits=tmp_path / "splits.json"), "val").classes)

    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert classes({"train": ["circle"], "val": ["stripes", "cross"]}, encoding) == ["stripes", "cross"]
    for splits, message in (
        ({"val": ["star"]}, "lacks: star"),
        ({"train": ["cross"], "val": ["cross"]}, "cross in two splits"),
        (["cross"], "must be JSON"),
    ):
        with pytest.raises(DataError, match=message):
            classes(splits)


def test_augmentation_is_seeded_and_each_kind_does_its_own_job():
    pixels = torch.arange(0, 240, 15, dtype=torch.uint8)[:, None].expand(
        32, 16, 16, 3
    )  # brighter to the right
    assert torch.equal(augment(pixels, [], 0), pixels.float())
    assert set(augment(pixels, ["flip"], 0)[:, 0, 0, 0].tolist()) == {0, 225}
    cropped = augment(pixels, ["crop"], 0)[:, 0, :, 0]
    assert (cropped.diff() > 0).all()
    assert 100 < (cropped[:, -1] - cropped[:, 0]).min() < 200
    jittered = augment(pixels, ["jitter"], 0)
    assert torch.equal(jittered, augment(pixels, ["jitter"], 0))
    assert not torch.equal(jittered, augment(pixels, ["jitter"], 1))
    assert 0 <= jittered.min() < jittered.max() <= 255
