import pytest
from playwright.sync_api import expect

from tests.servers import Service
from tests.service.helpers import write_checkpoint
from tests.web.browser import OTHER_HOST, PATIENCE, chromium
from tests.web.steps import shapes


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def service(browser, tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="package")
def keyed(browser, tmp_path_factory):
    """Two tenants, a tiny model for tests that need many images, and room for few scores."""
    folder = tmp_path_factory.mktemp("keyed")
    with Service(
        folder,
        checkpoint=write_checkpoint(folder / "tiny"),
        api_keys="acme:secret,acme:spare,zeta:other",
        max_scores=35,
    ) as service:
        service.client.headers["Authorization"] = "Bearer secret"
        yield service


@pytest.fixture
def device():
    return {}


@pytest.fixture
def new_page(browser, device):
    """A script error, a breach of the CSP or a request to another host fails the test."""
    faults = []
    with browser.new_context(
        permissions=["clipboard-read", "clipboard-write", "camera"], **device
    ) as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console",
            lambda line: (
                line.type != "error" or line.text.startswith("Failed to load") or faults.append(line.text)
            ),
        )
        page.on("dialog", lambda question: question.accept())  # before leaving an upload
        own = ("http://127.0.0.1:", f"http://{OTHER_HOST}:", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
def page(new_page, service, request):
    """The service's first view, unless the test begins at an episode."""
    if "episode" not in request.fixturenames:
        new_page.goto(service.url)
    return new_page


@pytest.fixture
def episode(new_page, service):
    """Opens an episode of two circles and two crosses."""
    episode = service.client.post("/episodes?name=Shapes", files=shapes()).json()
    new_page.goto(f"{service.url}/#/episodes/{episode['id']}")
    expect(new_page.locator(".class .tile")).to_have_count(4)
    return episode
