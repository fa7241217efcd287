"""The example's tray, through the command line."""

import csv
import json

import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests.service.helpers import write_checkpoint

VALID = "tray/parts/valid"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return "--checkpoint", write_checkpoint(tmp_path_factory.mktemp("tiny") / "tiny.safetensors")


def test_it_writes_a_row_for_each_object_and_draws_them(run, tiny, tmp_path):
    (junk := tmp_path / "junk.jpg").write_bytes(b"junk")
    queries = ("tray/queries/tray-1.jpg", junk)
    done = run(
        "classify", "tray/parts", *queries, "--format=csv", "--min-score=0", "--drawn", tmp_path, *tiny
    )
    *rows, failed = csv.DictReader(done.out.removeprefix("\ufeff").splitlines())
    assert (done.status, {row["name"] for row in rows}, failed["x0"]) == (1, {queries[0]}, "")
    assert all(float(row["x0"]) < float(row["x1"]) and row["label"] for row in rows)
    assert "not a readable" in failed["error"]
    with Image.open(tmp_path / "tray-1-objects.png") as drawn:
        assert drawn.size == (640, 480)


def test_coco_results_take_the_ids_of_the_queries_own_file(run, tiny):
    results = json.loads(run("classify", "tray/parts", VALID, "--format=coco", "--min-score=0", *tiny).out)
    truth = COCO(f"{VALID}/_annotations.coco.json")
    assert truth.loadRes(results).getImgIds() == truth.getImgIds()
    for each in results:
        assert each["file_name"].endswith(truth.imgs[each["image_id"]]["file_name"])
        assert each["label"] == truth.cats[each["category_id"]]["name"]


def test_it_evaluates_the_data_sets_own_holdout(run, tiny):
    done = run("evaluate", "tray/parts", *tiny)
    assert (done.status, done.lines[0][:9], done.lines[1][:18]) == (0, "Frames: 6", "AP50 of any object")


def test_coco_needs_objects(run, tiny):
    done = run("classify", "support", "queries", "--format=coco", *tiny)
    assert (done.status, "need a support of frames" in done.err) == (2, True)
