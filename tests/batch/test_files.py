"""What `fewsight batch` reads and writes, and what it refuses. Nothing here starts Ray."""

import os
import sys
from contextlib import closing

import pytest

from fewsight.errors import FewsightError
from fewsight_client import Offline
from fewsight_service.batch import rows
from fewsight_service.batch.inputs import Pending, paths_in
from fewsight_service.batch.output import Output
from fewsight_service.batch.run import check_reach
from fewsight_service.cli import main
from tests.batch.archives import COLOURS, colour_model, decisions, rows_in, write_archive


def pending(source, done=(), warn=pytest.fail):
    with closing(Pending(paths_in(str(source), warn), done)) as found:
        return [os.fsdecode(path) for chunk in found.chunks(2) for path in chunk]


@pytest.fixture
def refusal(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewsight_service.batch.cluster.connected", lambda *_: pytest.fail("Ray was started"))

    def refusal(*words):
        monkeypatch.setattr("sys.argv", ["fewsight", "batch", *map(str, words)])
        with pytest.raises(SystemExit, match="2"):
            main()
        return capsys.readouterr().err

    return refusal


def test_a_folder_gives_its_images_and_says_what_else_it_has(tmp_path):
    images, warnings = list(write_archive(tmp_path, 5, 8)), []
    for name in (".hidden.png", "@eaDir/1.png", "notes.txt", "raw.NEF"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "day 0/up").symlink_to(tmp_path)
    assert sorted(pending(tmp_path, images[:2], warnings.append)) == sorted(
        [*images[2:], f"{tmp_path}/raw.NEF"]
    )
    assert warnings == [
        f"Files that aren't named as images were passed over: 1, such as {tmp_path}/notes.txt."
    ]


def test_a_list_gives_each_path_once_however_it_was_saved(tmp_path):
    (tmp_path / "é 1.png").touch()
    lines = ["é 1.png", "", f'"{tmp_path}/b.png"', "./é 1.png", " sub/../c "]
    (tmp_path / "list.txt").write_text("\r\n".join(lines), "utf-8-sig")
    expected = [f"{tmp_path}/{name}" for name in ("é 1.png", "b.png", "c")]
    assert pending(tmp_path / "list.txt") == expected


def test_a_row_has_the_answer_or_the_error(colours, tmp_path):
    (image,) = write_archive(tmp_path, 1, 8)
    os.mkfifo(tmp_path / "pipe.png")
    paths = [image, *(f"{tmp_path}/{name}" for name in ("gone.png", "pipe.png", "day 0"))]
    answered, *failed = rows.rows(Offline(colours), paths).to_pylist()
    assert (answered["decision"], answered["confidence"], answered["error"]) == ("red", 1, None)
    assert [score["label"] for score in answered["scores"]] == list(COLOURS)
    assert {(row["label"], row["error_code"], row["version"]) for row in failed} == {
        (None, "unreadable_file", 3)
    }


def test_a_file_that_only_its_machine_cant_read_is_not_written_off(colours, tmp_path):
    table = rows.rows(Offline(colours), [f"{tmp_path}/1.png"])
    check_reach(table, str(tmp_path))
    with pytest.raises(FewsightError, match="is gone"):
        check_reach(table, f"{tmp_path}/unmounted")
    (tmp_path / "1.png").touch()
    with pytest.raises(FewsightError, match="can be read here, but not"):
        check_reach(table, str(tmp_path))


def test_of_two_runs_on_one_output_the_slower_stops(colours, tmp_path):
    truth = write_archive(tmp_path / "archive", 3, 8)
    table = rows.rows(Offline(colours), truth)
    first, second = (Output(f"{tmp_path}/answers", "model", 0) for _ in range(2))
    first.add(table)
    with pytest.raises(FewsightError, match="Another run"):
        second.add(table)
    assert decisions(rows_in(tmp_path / "answers")) == truth


def test_mistakes_are_refused_before_any_work(refusal, colours, tmp_path):
    (image,) = write_archive(tmp_path / "archive", 1, 8)
    (tmp_path / "cut.onnx").write_bytes(colours.read_bytes()[:-9])
    (tmp_path / "newer.onnx").write_bytes(colour_model(version=4))
    (tmp_path / "elsewhere.txt").write_text("photos/1.png\n")
    (tmp_path / "utf-16.txt").write_text(image, "utf-16")
    (tmp_path / "empty").mkdir()
    Output(f"{tmp_path}/done", rows.checksum(colours.read_bytes()), 0).add(
        rows.rows(Offline(colours), [image])
    )
    for words, cause in [
        (("gone.onnx", "archive", "out"), "gone.onnx: No such file"),
        (("cut.onnx", "archive", "out"), f"{tmp_path}/cut.onnx is cut short"),
        ((colours, "gone", "out"), "There is nothing at"),
        ((colours, "empty", "out"), "has no images"),
        ((colours, "gs://bucket", "out"), "neither a path nor"),
        ((colours, "elsewhere.txt", "out"), "the list's own folder"),
        ((colours, "utf-16.txt", "out"), "a list of paths in UTF-8"),
        ((colours, image, "out"), "neither a folder nor a list"),
        ((colours, "archive", "archive"), "holds other files"),
        ((colours, "archive", colours), "is a file"),
        (("newer.onnx", "archive", "done"), "another model's answers"),
    ]:
        assert cause in refusal(*words)
    (tmp_path / "done/part-000001.parquet").write_bytes(b"PAR1")
    assert "part-000001.parquet can't be read" in refusal(colours, "archive", "done")
    assert not (tmp_path / "out").exists()


def test_without_the_extra_the_error_says_what_to_install(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'fewsight[batch]'" in refusal("a", "b", "c")
