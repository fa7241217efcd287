"""Both wheels, built and then used outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("folder", "packages", "files"),
    [
        (
            "client",
            {"fewsight", "fewsight_client"},
            ["fewsight_client/py.typed", "fewsight/images/decoder.py"],
        ),
        (
            ".",
            {"fewsight", "fewsight_client", "fewsight_service", "fewsight_training"},
            ["fewsight/checkpoints/default.safetensors", "fewsight_service/web/static/index.html"],
        ),
    ],
)
def test_a_wheel_holds_its_packages(folder, packages, files, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT / folder, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info" not in name} == packages
        assert set(files) <= set(wheel.namelist())
    code = "import fewsight_client; print(fewsight_client.__file__)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).startswith(
        str(tmp_path)
    )
    # With no site-packages but the wheel's, the decoder must find all that it imports of the core.
    code = (
        "import sys, sysconfig; sys.path.append(sysconfig.get_path('purelib', vars={'base': sys.argv[1]}));"
        "import fewsight.images.reading as module; assert 'torch' not in sys.modules; print(module.__file__)"
    )
    found = subprocess.check_output([sys.executable, "-ES", "-c", code, sys.prefix], cwd=tmp_path, text=True)
    assert found.startswith(str(tmp_path))
