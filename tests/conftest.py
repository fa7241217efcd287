import gc
import os
from pathlib import Path

# Read as torch loads. More threads, or idle ones that spin, only take the cores that the other worker needs.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import settings

from tests import programs
from tests.servers import Service

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["FEWSIGHT_CPU_PRECISION"] = "int8"  # the same path on every processor; test_amx.py has the other
os.environ["PATH"] += f"{os.pathsep}{programs.BIN}"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


# Their servers start in new interpreters: the start and the exit are the point, or each replica's own hash seed is.
_WITHOUT_FORKS = {"test_docker", "test_embedded", "test_replicas", "test_startup"}


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that no worker is left to run it alone at the end."""
    items.sort(key=lambda item: item.path.stem != "test_docs")


def pytest_collection_finish():
    gc.freeze()  # or else each full collection walks all of torch and transformers


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    torch.set_num_threads(1)  # an engine that ran in this process has chosen its own
    Service.forks = item.path.stem not in _WITHOUT_FORKS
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
