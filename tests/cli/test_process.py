"""What only a real process shows: its imports, its terminal and its pipes."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

FEWSIGHT = Path(sys.executable).with_name("fewsight")


def test_help_imports_nothing_heavy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run([FEWSIGHT, "--help"], env=environment, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "PIL", "fastapi", "pydantic", "redis"}
    assert all(command in result.stdout for command in ("serve", "classify", "inspect", "example"))


def test_progress_goes_to_the_terminal_and_utf8_to_the_pipe_whatever_the_locale(example, tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "寿司.png").write_bytes((example / "queries/gear.png").read_bytes())
    screen, terminal = pty.openpty()
    command = [FEWSIGHT, "classify", example / "support", "寿司.png", "--format=csv"]
    environment = os.environ | {"PYTHONIOENCODING": "latin-1", "TERM": "xterm"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux's way to say that the terminal was closed
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        header, row = process.stdout.read().decode("utf-8-sig").splitlines()
    assert process.returncode == 0
    assert header == "name,label,confidence,unknown,familiarity,error,decision,version,fingerprint"
    assert row.startswith("寿司.png,gear,")
    assert b"Learning the support" in shown
    assert b"Classifying" in shown
