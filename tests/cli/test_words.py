import json
import re

import pytest

from tests.drawing import write_classes
from tests.service.helpers import write_checkpoint

DESCRIBED = ("--describe", "circle=a black circle", "--describe", "stripes=horizontal stripes, like =")


@pytest.fixture
def shapes(tmp_path):
    return write_classes(tmp_path / "shapes", ["circle", "stripes"], 1)


@pytest.mark.parametrize(
    "queries", [["."], ["circle/0.png", "stripes"], ["circle", "stripes", "--no-support"]], ids=" ".join
)
def test_classify_needs_no_support(run, shapes, queries, monkeypatch):
    monkeypatch.chdir(shapes)
    result = run("classify", *queries, *DESCRIBED, "--format", "jsonl")
    assert [json.loads(line)["label"] for line in result.lines] == ["circle", "stripes"]


def test_a_described_class_joins_those_of_the_support(run, shapes):
    result = run(
        "classify",
        "support",
        shapes / "stripes",
        "--words",
        "--describe",
        "stripes",
        "--top-k",
        9,
        "--format",
        "jsonl",
    )
    assert {score["label"] for score in json.loads(result.out)["scores"]} == {
        "bolt",
        "gear",
        "nut",
        "spring",
        "stripes",
    }


def test_evaluate_and_suggest_go_by_words(run, shapes):
    assert run("evaluate", "--no-support", shapes, *DESCRIBED).out.startswith("Accuracy: 100.0% of 2 images")
    assert sorted(line.split()[0] for line in run("suggest", shapes, *DESCRIBED).lines[1:]) == [
        "circle",
        "stripes",
    ]


def test_inspect_says_what_the_episode_goes_by(run):
    views = json.loads(run("inspect", *DESCRIBED, "--format", "jsonl").out)["views"]
    assert re.search(
        rf"^Goes by: {max(views, key=views.get)} \d", run("inspect", *DESCRIBED).out, re.MULTILINE
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect"], "Give SUPPORT, or --describe"),
        (["classify", "--no-support", "queries"], "Give SUPPORT, or --describe"),
        (["inspect", "--describe", "gear"], "needs a description"),
        (["inspect", "--describe", "=round"], "can't be empty"),
        (["inspect", "--describe", "gear=" + "x" * 301], "the limit is 300"),
        (["classify", "--episode", "parts", "--words", "queries"], "the episode's own"),
        (["evaluate", "--no-support", "support", "support"], "only HOLDOUT"),
    ],
)
def test_a_mistake_about_words_is_one_line(run, arguments, cause):
    result = run(*arguments)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err


def test_a_checkpoint_without_a_text_encoder_names_one_that_has_it(run, tmp_path):
    result = run("inspect", "support", "--words", "--checkpoint", write_checkpoint(tmp_path / "tiny"))
    assert result.status == 2
    assert "Use the checkpoint `default`" in result.err
