import csv
import json
import sys

from PIL import Image

from tests.videos import write_video


def test_a_video_gives_a_row_for_each_frame_with_its_time(run, model, example, tmp_path):
    names = ["gear", "nut"]
    stills = [Image.open(example / f"queries/{name}.png").convert("RGB") for name in names]
    clip = write_video(tmp_path / "line.mp4", [stills[0]] * 5 + [stills[1]] * 5, crf="12")
    (tmp_path / "junk.mov").write_bytes(b"junk")
    result = run(
        "classify", "support", clip, tmp_path / "junk.mov", "queries/gear.png", "--fps=2", "--format=csv"
    )
    rows = list(csv.DictReader(result.out[1:].splitlines()))
    assert [
        (row["name"], row["time"], row["decision"], row["version"], row["fingerprint"]) for row in rows
    ] == [
        (str(clip), "0.0000", "gear", "", model.fingerprint),
        (str(clip), "0.5000", "nut", "", model.fingerprint),
        (str(tmp_path / "junk.mov"), "", "", "", ""),
        ("queries/gear.png", "", "gear", "", model.fingerprint),
    ]
    assert (result.status, "1 of 4 queries" in result.err) == (1, True)

    line = json.loads(run("classify", "support", clip, "--format=jsonl", "--heatmaps", tmp_path / "maps").out)
    assert (line["time"], line["version"], line["fingerprint"]) == (0, None, model.fingerprint)
    assert [path.name for path in (tmp_path / "maps").iterdir()] == ["line-0.000s-heatmap.png"]


def test_a_videos_mistakes_stop_the_command_before_any_work(run, tmp_path, monkeypatch):
    (clip := tmp_path / "a.mp4").touch()
    assert "needs a video" in run("classify", "support", "queries", "--fps=2").err
    assert "above 0" in run("classify", "support", clip, "--fps=0").err
    monkeypatch.setitem(sys.modules, "av", None)
    result = run("classify", "support", clip)
    assert (result.status, result.out, "pip install 'fewsight[video]'" in result.err) == (2, "", True)
