from types import SimpleNamespace

import pytest

from fewsight_service.cli import main
from fewsight_service.cli.example import example as write_example


@pytest.fixture(scope="package")
def example(tmp_path_factory):
    write_example(folder := tmp_path_factory.mktemp("example"))
    return folder


@pytest.fixture
def run(monkeypatch, capsys, example, model):
    """Runs `fewsight` in this process, in the example's folder, so that the tests share one model.

    `model` is loaded first, so that the notice of a first download is in no command's output.
    """
    monkeypatch.chdir(example)
    monkeypatch.setattr("fewsight.model.cache.cache_dir", lambda: example / "cache")

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["fewsight", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=caught.value.code, out=out, err=err, lines=out.splitlines())

    return run
