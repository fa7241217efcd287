"""What a user does on the page, and what the service then holds."""

from playwright.sync_api import expect

from tests.drawing import png


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def go(page, tab):
    page.get_by_role("navigation", name="Steps").get_by_role("link", name=tab).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def zone(page, panel):
    return region(page, panel).locator(".drop")


def answer_dialog(page, text):
    page.locator("dialog .field input").last.fill(text)
    page.keyboard.press("Enter")


def labels(page):
    return page.locator(".class h3")


def path_of(page):
    return "/".join(page.url.partition("#")[2].split("/")[:3])


def stored(page, service):
    """The open episode as the API has it."""
    return service.client.get(path_of(page)).json()


def settled(page, text):
    """Waits for the heading's counts, and for the upload's end."""
    expect(page.locator(".heading")).to_contain_text(text)
    expect(page.locator(".upload")).to_have_count(0)


def add(page, service, route, files):
    """As another user would, after which the page comes back into view."""
    service.client.post(f"{path_of(page)}/{route}", files=files).raise_for_status()
    with page.expect_response(f"**{path_of(page)}"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def offered(page):
    """The name of the image to label, once its picture is there."""
    expect(page.locator(".offer:not([aria-busy]) img")).to_be_visible()
    return page.locator(".offer .name").text_content()


def key(page, pressed):
    offered(page)
    page.keyboard.press(pressed)


def shapes(names=("circle", "cross"), seeds=range(2)):
    return [(shape, (f"{shape}{n}.png", png(shape, n))) for shape in names for n in seeds]


def write(folder, files):
    """Gives their paths."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return [folder / name for name in files]
