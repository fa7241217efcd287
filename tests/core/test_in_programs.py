"""The library as programs use it: arrays, open files, saving, growing and tables."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fewsight
from fewsight import Classifier
from tests import drawing
from tests.rounding import close
from tests.zips import make_zip

SHAPES = ("circle", "cross")


@pytest.fixture(scope="module", autouse=True)
def _cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewsight.model.cache.cache_dir", lambda: folder)
        yield


@pytest.fixture(scope="module")
def classifier():
    arrays = {
        n: np.stack([np.asarray(drawing.draw(shape, seed)) for seed in range(3)])
        for n, shape in enumerate(SHAPES)
    }
    return Classifier.from_images(arrays, metadata={1: {"sku": "X"}})


def test_arrays_and_open_files_are_the_same_image(classifier, tmp_path):
    (image := drawing.draw("cross", 9)).save(path := tmp_path / "q.png")
    with path.open("rb") as file:
        answers = list(
            classifier.classify_many([path, file, np.asarray(image), np.asarray(image)[..., ::-1][..., ::-1]])
        )
    assert [(each.label, each.confidence) for each in answers] == close([("1", answers[0].confidence)] * 4)
    assert answers[0].metadata == {"sku": "X"}
    assert classifier.classify(path, classes=[0]).label == "0"
    first, second = fewsight.embed([path, image])
    assert np.dot(first, second) == pytest.approx(1, abs=1e-4)
    with pytest.raises(fewsight.ImageError, match="height"):
        classifier.classify(np.asarray(image).transpose(2, 0, 1))


def test_adding_embeds_only_the_new_images(classifier):
    counts = []
    grown = classifier.add({"ring": [drawing.png("ring", 0)]}, progress=lambda *each: counts.append(each))
    assert counts[-1] == (1, 1)
    assert (classifier.classes, grown.classes) == (("0", "1"), ("0", "1", "ring"))
    assert grown.classify(drawing.png("ring", 5)).label == "ring"


def test_an_added_data_set_keeps_its_holdout(classifier, tmp_path):
    files = {
        f"{split}/ring/{n}.png": drawing.png("ring", n) for n, split in enumerate(["train", "val", "val"])
    }
    (tmp_path / "set.zip").write_bytes(make_zip(files))
    grown = classifier.add(tmp_path / "set.zip")
    assert (len(grown.support), grown.evaluate().images) == (7, 2)
    measured = classifier.add(tmp_path / "set.zip", "holdout")
    assert (len(measured.support), measured.evaluate().images) == (6, 2)


def test_a_corrected_holdout_label_replaces_the_old_one(classifier):
    image, other = drawing.png("cross", 20), drawing.png("circle", 20)
    wrong = classifier.add({0: [other, image]}, "holdout")
    corrected = wrong.add({1: [image], 0: [other]}, "holdout")
    assert [(each.images, each.accuracy) for each in (wrong.evaluate(), corrected.evaluate())] == [
        (2, 0.5),
        (2, 1),
    ]
    (notice,) = (each for each in corrected.warnings if each.code == "holdout_relabelled")
    assert notice.message == "1[0] is now 1 in the holdout, where it was 0."


def test_answers_go_into_a_data_frame(classifier):
    frame = pd.DataFrame(classifier.records([drawing.png("circle", 9), b"junk"]))
    assert (frame["label"][0], frame["name"][1], frame["error"].isna().tolist()) == (
        "0",
        "image[1]",
        [True, False],
    )


def test_a_saved_classifier_answers_alike_with_no_network(classifier, tmp_path):
    classifier.save(tmp_path / "saved.zip")
    (tmp_path / "q.png").write_bytes(drawing.png("cross", 9))
    code = """if True:
        import sys
        def refuse(event, _):
            if event in ("socket.connect", "socket.getaddrinfo"):
                raise SystemExit("It used the network.")
        sys.addaudithook(refuse)
        import fewsight
        answer = fewsight.Classifier.load("saved.zip").classify("q.png")
        print(answer.label, answer.metadata["sku"], answer.confidence)"""
    environment = os.environ | {"HF_HUB_OFFLINE": "0"}
    label, sku, confidence = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    ).split()
    assert (label, sku, float(confidence)) == (
        "1",
        "X",
        pytest.approx(classifier.classify(tmp_path / "q.png").confidence, abs=1e-4),
    )


def test_a_folder_of_zips_and_a_given_label_file(tmp_path):
    (zips := tmp_path / "zips").mkdir()
    for shape in SHAPES:
        (zips / f"{shape}-samples.zip").write_bytes(make_zip({"0.png": drawing.png(shape, 0)}))
    assert Classifier.from_folder(zips).classes == SHAPES
    folder = drawing.write_classes(tmp_path / "photos", SHAPES, 1)
    (tmp_path / "mine.csv").write_text("path,class\nphotos/circle/0.png,o\ncross/0.png,x\n")
    assert Classifier.from_folder(folder, labels=tmp_path / "mine.csv").classes == ("o", "x")
