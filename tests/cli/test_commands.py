import csv
import io
import json
import re
from importlib.metadata import version

import pytest
from PIL import Image

from tests.drawing import png
from tests.zips import make_zip


def rows(result):
    assert result.out.startswith("\N{BYTE ORDER MARK}")
    return list(csv.DictReader(io.StringIO(result.out[1:])))


def test_the_example_is_classified_and_its_stranger_is_unknown(run):
    result = run("classify", "support", "queries", "--format", "jsonl")
    *known, stranger = answers = [json.loads(line) for line in result.lines]
    assert (result.status, result.err) == (0, "")
    assert [(answer["name"], answer["label"], answer["unknown"]) for answer in known] == [
        (f"queries/{label}.png", label, False) for label in ("bolt", "gear", "nut", "spring")
    ]
    assert (stranger["name"], stranger["unknown"]) == ("queries/stranger.png", True)
    assert answers[0]["evidence"][0]["name"].startswith("bolt-")


def test_inspect_puts_the_examples_misfiled_image_first(run):
    result = run("inspect", "support")
    assert result.status == 0
    assert re.fullmatch(r"nut +0\.\d\d +0\.\d\d +suspect +support/nut/misfiled\.png", result.lines[1])
    assert result.out.count("suspect") == 1
    assert "Leave-one-out accuracy: 95.2%" in result.lines  # 20 of 21
    assert result.lines[-1].split() == ["nut", "spring", "1"]


def test_inspect_prints_data_too(run):
    table = rows(run("inspect", "support", "--format", "csv"))
    *images, last = map(json.loads, run("inspect", "support", "--format", "jsonl").lines)
    assert [row["name"] for row in table] == [image["name"] for image in images]
    assert (len(table), table[0]["suspect"], images[0]["suspect"]) == (21, "true", True)
    assert last["report"]["confusions"] == [{"label": "nut", "predicted": "spring", "count": 1}]


def test_the_options_of_the_api_are_flags(run):
    flags = ["--method=ipn", "--top-k=1", "--tau0=1e30", "--unknown-below=1", "--format=jsonl"]
    answer = json.loads(run("classify", "support", "queries/gear.png", *flags).out)
    assert (len(answer["scores"]), answer["stage"], answer["unknown"]) == (1, "local", True)


def test_an_unreadable_query_is_reported_and_the_rest_go_on(run, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/bad\x1b[2J\n.jpg").write_bytes(b"text")
    result = run("classify", "support", tmp_path, "queries/gear.png")
    header, bad, good = result.lines
    assert header.split() == ["decision", "label", "confidence", "note", "name"]
    assert re.search(r"error .*deep/bad\\x1b\[2J\\n\.jpg: The file is not a readable", bad)
    assert re.fullmatch(r"gear +gear +\d+\.\d% +queries/gear\.png", good)
    assert (result.status, result.err) == (1, "fewsight: 1 of 2 queries could not be read.\n")


def test_an_unreadable_support_image_is_reported_and_the_rest_are_used(run, tmp_path):
    (tmp_path / "s.zip").write_bytes(make_zip({"ring/a.png": png("ring"), "ring/b.png": b""}))
    result = run("classify", tmp_path / "s.zip", "queries/gear.png", "--format=csv")
    assert (result.status, rows(result)[0]["label"]) == (1, "ring")
    assert "s.zip/ring/b.png: The file is empty." in result.err


def test_csv_keeps_accents_and_runs_no_formula(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support = {'Grün, "fink"/a.png': png("ring"), "=1+1/a.png": png("cross")}
    (tmp_path / "s.zip").write_bytes(make_zip(support, encoding="cp850", system=0))
    (tmp_path / "@寿司.png").write_bytes(png("ring", 1))
    (tmp_path / "q.zip").write_bytes(make_zip({"cross.png": png("cross", 1), "empty.png": b""}))
    table = rows(run("classify", "s.zip", "@寿司.png", "q.zip", "--format=csv", "--zip-encoding=cp850"))
    assert list(table[0])[:7] == [
        "name",
        "label",
        "confidence",
        "unknown",
        "familiarity",
        "error",
        "decision",
    ]
    assert [(row["name"], row["label"], row["error"]) for row in table] == [
        ("'@寿司.png", 'Grün, "fink"', ""),
        ("q.zip/cross.png", "'=1+1", ""),
        ("q.zip/empty.png", "", "The file is empty."),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("classify support/nut queries", "support/nut: misfiled.png is outside any class"),
        ("classify nowhere queries", "nowhere: No such file"),
        ("classify support queries nowhere.png", "nowhere.png: No such file"),
        ("classify queries/nut.png support", "queries/nut.png: This is neither a folder nor a zip"),
        ("classify support queries --method ipn --transductive", "Only the icrl method"),
        ("classify support queries --tau0 nan", "tau0 must be at least 1"),
        ("inspect support --device tpu", "no device 'tpu'"),
        ("inspect support --checkpoint best", "best"),
        ("example queries/nut.png", "Not a directory"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, cause):
    result = run(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert re.fullmatch(rf"fewsight: .*{cause}.*\n", result.err)


def test_the_example_can_be_written_twice_but_overwrites_nothing(run, tmp_path):
    assert [run("example", tmp_path).status for _ in range(2)] == [0, 0]
    (tmp_path / "queries/nut.png").write_bytes(b"mine")
    assert "would be overwritten" in run("example", tmp_path).err
    assert (tmp_path / "queries/nut.png").read_bytes() == b"mine"


def test_the_version(run):
    assert run("--version").out == f"fewsight {version('fewsight')}\n"


def test_an_inspection_writes_overlays_and_adds_the_anomaly(run, tmp_path):
    (boxes := tmp_path / "boxes.json").write_text('{"pit/pit-1.png": [[0, 0, 0.5, 1]]}', encoding="utf-8-sig")
    options = ("--normal", "good", "--format", "csv", "--heatmaps")
    result = run(
        "classify", "inspection/support", "inspection/queries", "queries/gear.png", *options, tmp_path / "q"
    )
    rows = [line.split(",") for line in result.lines]
    assert (result.status, result.err, rows[0][6:]) == (
        0,
        "",
        ["anomaly", "decision", "version", "fingerprint"],
    )
    assert [row[7] for row in rows[1:]] == ["good", "pit", "scratch", "", ""]
    assert [row[1] for row in rows[1:4]] == ["good", "pit", "scratch"]
    assert [row[3] for row in rows[1:]] == ["false"] * 3 + ["true"] * 2
    with Image.open(tmp_path / "q/pit-heatmap.png") as drawn:
        assert (drawn.size, (255, 230, 0) in {colour for _, colour in drawn.getcolors(1 << 20)}) == (
            (560, 360),
            True,
        )

    assert run("inspect", "inspection/support", "--boxes", boxes, *options, tmp_path / "s").status == 0
    assert len(list((tmp_path / "s").iterdir())) == 16
    with Image.open(tmp_path / "s/pit-1-heatmap.png") as drawn:
        assert drawn.getpixel((0, 180)) == (255, 230, 0)
    assert "no such class" in run("inspect", "inspection/support", "--normal", "fine").err


def test_evaluate_and_suggest_measure_and_order_the_example(run, tmp_path):
    run("example", tmp_path, "--photos=8")
    order = [
        json.loads(line) for line in run("suggest", tmp_path / "photos", "--format=jsonl").out.splitlines()
    ]
    assert len({row["name"].rpartition("/")[2].split("-")[0] for row in order[:4]}) == 4
    for photo in (tmp_path / "photos").iterdir():
        (folder := tmp_path / "holdout" / photo.name.split("-")[0]).mkdir(parents=True, exist_ok=True)
        photo.rename(folder / photo.name)
    scores = json.loads(run("evaluate", "support", tmp_path / "holdout", "--format=json").out)
    assert (scores["images"] + len(scores["leaks"]), scores["accuracy"]) == (8, 1)
    assert "Accuracy: 100" in run("evaluate", "support", tmp_path / "holdout").out
    refused = run("classify", "support", "queries", "--holdout", tmp_path / "holdout", "--max-error=0.05")
    assert "it would take about 45" in refused.err
