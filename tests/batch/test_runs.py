"""`fewsight batch` on Ray. `check_nodes.py` has what takes too long for every run of the tests."""

import os
import sys
from contextlib import suppress

import psutil

from tests.batch.archives import decisions, rows_in, write_archive
from tests.servers import wait_until


def is_working(process):
    """Ray's two agents outlive the rest by a minute, in which they try to report its death."""
    with suppress(psutil.NoSuchProcess):
        return not process.name().startswith(("ray::DashboardA", "ray::RuntimeEnv"))


def test_a_killed_run_does_only_what_is_left_and_stays_on_loopback(machine, colours, tmp_path):
    archive, output = tmp_path / "archive", tmp_path / "answers"
    truth = write_archive(archive, 400)
    (archive / "junk.jpg").write_bytes(b"junk")
    (archive / "gone.png").symlink_to("nowhere")
    (archive / os.fsdecode(b"caf\xe9.PNG")).symlink_to("day 0/0.png")
    truth |= {f"{archive}/junk.jpg": "unsupported_format", f"{archive}/gone.png": "unreadable_file"}
    truth[f"{archive}/caf\\udce9.PNG"] = "red"

    with machine.start_batch(colours, archive, output, "--save-every=0", "--cores=1") as first:
        wait_until(lambda: first.poll() is not None or any(output.glob("*.parquet")))
        sockets = machine.network.listening()
        first.kill()
        wait_until(lambda: not any(map(is_working, machine.network.processes())))
        assert first.stdout.read() == ""
    assert sockets
    assert all(is_loopback for is_loopback, _ in sockets)
    parts, earlier = {part: part.read_bytes() for part in output.glob("*.parquet")}, len(rows_in(output))
    assert 0 < earlier < len(truth)

    (tmp_path / "link").symlink_to(archive)
    again = machine.batch(colours.name, "link/", output.name, "--cores=1", cwd=tmp_path)
    assert again.stdout.startswith(f"Added {len(truth) - earlier} rows to {earlier}.")
    assert again.stderr == ""
    assert decisions(rows := rows_in(output)) == truth
    assert {(row["episode"], row["version"], row["fingerprint"]) for row in rows} == {("colours", 3, "f00d")}
    assert all(part.read_bytes() == data for part, data in parts.items())
    wait_until(lambda: not machine.network.processes())


def test_the_model_the_archive_and_the_answers_may_lie_in_s3(machine, colours, tmp_path):
    def in_s3(code, status=0):
        prelude = (
            "from fewsight_service.batch import places; from pathlib import Path; import pyarrow.fs as fs\n"
        )
        return machine.network.run(
            sys.executable, "-c", prelude + code, env=machine.environment, cwd=tmp_path, status=status
        )

    truth = write_archive(tmp_path / "photos", 9)
    (tmp_path / "photos/50% é+#?.png").write_bytes(b"")
    (tmp_path / "photos-not/1.png").parent.mkdir()
    (tmp_path / "photos-not/1.png").touch()
    (tmp_path / "list.txt").write_text("photos/day 0/0.png\ns3://things/photos/day 1/1.png\n")
    truth = {path.replace(str(tmp_path), "s3://things"): colour for path, colour in truth.items()}
    truth["s3://things/photos/50% é+#?.png"] = "empty_file"
    with machine.seaweedfs() as server:
        in_s3("""if True:
            fs.FileSystem.from_uri("s3://things?allow_bucket_creation=true")[0].create_dir("things")
            for path in filter(Path.is_file, list(Path().rglob("*"))):
                places.write(f"s3://things/{path}", path.read_bytes())""")
        words = ("s3://things/colours.onnx", "s3://things/photos/", "s3://things/answers")
        assert machine.batch(*words, "--cores=1").stdout.startswith("Added 10 rows to 0. Of their files, 1 ")
        again = machine.batch(words[0], "s3://things/list.txt", words[2])
        assert again.stdout.startswith("Added 0 rows to 10.")
        (tmp_path / "answers").mkdir()
        in_s3("fs.copy_files('s3://things/answers', str(Path('answers').absolute()))")
        assert decisions(rows_in(tmp_path / "answers")) == truth

        # A file that isn't there gets a row. While the store is away, none does.
        read = "places.read('s3://things/gone.png')"
        assert "FileNotFoundError" in in_s3(read, status=1).stderr
        server.kill()
        assert "StoreError" in in_s3(read, status=1).stderr
