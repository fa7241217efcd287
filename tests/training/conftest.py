import pytest

from tests.drawing import SHAPES, write_classes
from tests.training.tiny import RECIPE


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_classes(root / "train", SHAPES[:4], count=8, size=32)
    write_classes(root / "val", SHAPES[4:], count=8, size=32)
    (root / "tiny.toml").write_text(RECIPE)
    return root
