import pytest

from tests.batch import archives


@pytest.fixture
def machine():
    with archives.machine() as machine:
        yield machine


@pytest.fixture
def colours(tmp_path):
    (path := tmp_path / "colours.onnx").write_bytes(archives.colour_model())
    return path
