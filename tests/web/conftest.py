import pytest

from tests.servers import Service
from tests.web.browser import PATIENCE, chromium


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def service(browser, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture
def page(browser, service):
    """The service's page. A script error, a breach of the CSP or a request to another host fails the test."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        own = ("http://127.0.0.1:", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(service.url)
        yield page
    assert faults == []
