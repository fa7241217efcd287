"""The commands that reach a server through the client."""

import re
import subprocess


def test_the_commands_for_a_server(service, folder, tmp_path):
    def run(*arguments, status=0):
        command = [service.command[0], *map(str, arguments), "--url", service.url]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    assert "3 classes, 9 images" in run("push", folder, "--episode", "pushed")
    assert "episode_exists" in run("push", folder, "--episode", "pushed", "--no-overwrite", status=2)
    assert re.search(r"pushed +1 +3 +9", run("list"))
    assert run("tag", "live", "--episode", "pushed") == "live is version 1.\n"
    run("export", "out.zip", "--episode", "pushed", "--version", "live")
    assert (tmp_path / "out.zip").read_bytes().startswith(b"PK")
    (folder / "bad.png").write_bytes(b"junk")
    lines = run(
        "classify", "photos", "--episode", "pushed", "--format", "csv", "--classes", "cross", status=1
    ).splitlines()
    assert lines[1].startswith("photos/bad.png,,")
    assert [line.split(",")[1] for line in lines[2:11]] == ["cross"] * 9
    assert lines[0].endswith(",decision,version,fingerprint")
    assert lines[2].endswith(f",1,{service.client.get('/model').json()['fingerprint']}")
    assert "episode_not_found" in run("classify", "photos", "--episode", "other", status=2)
