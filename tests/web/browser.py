"""Headless Chromium, kept off the network. `python -m tests.web.browser` remakes the README's screenshot."""

import io
import tempfile
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.programs import program
from tests.servers import Service, wait_until

PATIENCE = 120_000  # milliseconds; only a failing test waits this long
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--use-fake-device-for-media-stream",
]
OTHER_HOST = "workshop.test"  # reaches loopback, but is no secure context


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program("chromium"),
            args=[*_FLAGS, f"--host-resolver-rules=MAP {OTHER_HOST} 127.0.0.1", "--no-proxy-server"],
        )


def drop(target, *paths):
    """Drags files and folders from the desktop onto an element."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    session = target.page.context.new_cdp_session(target.page)
    for step in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
        )


def hold_parts(page, passing=1):
    """Lets the first parts through, and holds the others. Gives them all."""
    parts = []

    def hold(route):
        is_part = route.request.method == "POST"
        parts.extend([route] * is_part)
        if not is_part or len(parts) <= passing:
            route.continue_()

    page.route("**/uploads/*", hold)
    return parts


def until(page, condition):
    """Playwright calls a route's handler only while it is itself called."""
    wait_until(lambda: page.wait_for_timeout(1) or condition())


def lose_the_answer(route):
    """Playwright can't pass on a body that the page made as a Blob, so this is for requests that have none."""
    route.fetch()
    route.abort()


def try_example(page, name="Try an example", answers=5):
    page.get_by_role("button", name=name).click()
    expect(page.locator(".answer")).to_have_count(answers)
    expect(page.locator(".report .figure")).to_be_visible()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1340})
        page.goto(service.url)
        try_example(page, "Try finding defects", 4)
        page.get_by_label("Heat maps").check()
        expect(page.locator(".class .heat")).to_have_count(16)
        expect(page.locator(".picture:empty:visible")).to_have_count(0)
        shot = Image.open(io.BytesIO(page.screenshot()))
    shot.convert("RGB").save(Path(__file__).parents[2] / "docs/example.jpg", quality=88)
