import os
from pathlib import Path

# Read as torch loads. Its idle threads would spin on the cores that the other worker and the servers need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import settings

from tests import programs

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["PATH"] += f"{os.pathsep}{programs.BIN}"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One cache for the run, in place of the user's. Workers share it, and the processes that they start inherit it."""
    run = tmp_path_factory.getbasetemp()
    folder = run.parent if "PYTEST_XDIST_WORKER" in os.environ else run
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSIGHT_CACHE_DIR", str(folder / "fewsight-cache"))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Public images, which are not part of the repository."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the public images in ../shared/data")
    return path


@pytest.fixture(scope="session")
def model():
    """The default checkpoint on its real backbone."""
    from fewsight.model import Model

    return Model.load(device="cpu")
