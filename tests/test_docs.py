"""The manual, run as written. `sh` and `python` blocks run in order; `console` blocks need what tests don't have."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fewsight_service.settings import Settings
from tests.servers import Service

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def script(page, language):
    return "".join(code for kind, code in BLOCK.findall(PAGES[page]) if kind == language)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("service"))
    service.command = ["make", "-C", str(ROOT), "serve", "--old-file=install", f"BIN={BIN}"]
    with service:
        yield service


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn") / "example"
    subprocess.run([BIN / "fewsight", "example", folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, kind) for page in sorted(PAGES) for kind in INTERPRETERS if script(page, kind)],
)
def test_a_pages_examples_run(page, language, service, example, tmp_path):
    code = script(page, language).replace("localhost:8000", f"localhost:{service.port}")
    (tmp_path / ".venv").symlink_to(BIN.parent)
    if "fewsight example" not in code:
        shutil.copytree(example, tmp_path / "example")
    environment = os.environ | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "FEWSIGHT_CACHE_DIR": str(service.folder / "cache"),
        "no_proxy": "localhost",
    }
    done = subprocess.run(
        [*INTERPRETERS[language], code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"type":"about:blank"' not in done.stdout  # a problem, from a curl without -f


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_pages_links_and_make_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|\$ )make ([\w-]+)", PAGES[page])) <= set(targets)


def test_the_configuration_page_has_every_setting_with_its_default(monkeypatch):
    page = PAGES["docs/configuration.md"]
    settings = {name.upper() for name in Settings.model_fields} | {"CPU_PRECISION"}  # which the core reads
    assert set(re.findall(r"FEWSIGHT_(\w+)", page)) == settings
    defaults = Settings.load()
    for name, value in re.findall(r"^\| `(FEWSIGHT_\w+)` \| `?(\d+\w*)`? \|", page, re.MULTILINE):
        monkeypatch.setenv(name, value)
    assert Settings.load() == defaults


def test_the_api_page_has_every_route(service):
    for path in service.client.get("/openapi.json").json()["paths"]:
        assert path in PAGES["docs/api.md"]
