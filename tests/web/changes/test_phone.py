"""Labelling by touch on a narrow screen."""

import pytest
from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop
from tests.web.steps import add, answer_dialog, go, offered, path_of, region, shapes, stored, write, zone

LONG = [
    f"{letter} very long name of a class of parts, with its size and its maker" for letter in "ABCDEFGHIJK"
]


@pytest.fixture
def device():
    return {"viewport": {"width": 340, "height": 640}, "has_touch": True, "is_mobile": True}


def tap(page, name):
    """Taps that come too soon after an answer are passed over."""
    offered(page)
    page.wait_for_timeout(500)
    page.locator(".offer").get_by_role("button", name=name, exact=True).tap()


def test_the_holdout_is_labelled_first_and_every_tab_fits(page, service, tmp_path):
    path = service.client.post("/episodes?empty=true&name=" + "n" * 100).headers["location"]
    service.client.post(f"{path}/pool", files=shapes(seeds=range(3))).raise_for_status()
    page.goto(f"{service.url}/#{path}/label")
    page.get_by_label("Label images").select_option(index=1)
    tap(page, "New class…")
    answer_dialog(page, "Pomegranate")
    expect(page.locator(".heading")).to_contain_text("1 held out")
    page.reload()
    expect(page.locator(".offer figcaption")).to_contain_text("For the holdout")
    tap(page, "New class…")
    answer_dialog(page, "pomegranate")
    page.get_by_role("button", name="Use Pomegranate").tap()
    expect(page.locator(".offer")).to_contain_text("2 images in the holdout")
    tap(page, "None of the classes")
    expect(page.locator(".heading")).to_contain_text("3 held out")
    held = [image["label"] for image in service.client.get(f"{path_of(page)}/holdout").json()["images"]]
    assert held == ["Pomegranate", "Pomegranate", "(none of the classes)"]

    for role, seed in (("support", 0), ("holdout", 50)):
        add(
            page,
            service,
            role,
            [(label, ("1.png", png("dots", seed + n, 32))) for n, label in enumerate(LONG)],
        )
    page.get_by_label("Label images").select_option(index=0)
    offered(page)
    last = page.locator(".of-classes").get_by_role("button", name=LONG[-1])
    last.scroll_into_view_if_needed()
    expect(page.locator(".offer .picture")).to_be_in_viewport(ratio=1)
    page.wait_for_timeout(500)
    box = last.bounding_box()
    page.evaluate(  # twice within the browser, since a busy machine would part two taps from here
        """async (point) => {
            for (const detail of [1, 1]) {
                document.elementFromPoint(...point).dispatchEvent(new MouseEvent("click", { bubbles: true, detail }));
                await new Promise((resolve) => setTimeout(resolve, 120));
            }
        }""",
        [box["x"] + 20, box["y"] + box["height"] / 2],
    )
    expect(page.locator(".heading")).to_contain_text("12 examples")
    expect(page.locator(".offer")).to_contain_text("2 images left")
    assert len(stored(page, service)["classes"][-1]["support"]) == 2

    go(page, "Examples")
    page.evaluate("scrollTo(0, 400)")
    for tab, mark in [
        ("Camera", "button"),
        ("Classify", ".drop"),
        ("Ship", ".command"),
        ("Check", ".matrix"),
    ]:
        page.get_by_role("link", name=tab).dispatch_event("click")
        expect(page.locator(f".panels {mark}:visible").first).to_be_visible()
        expect(region(page, "Examples")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.locator(".matrix tbody td").last.scroll_into_view_if_needed()
    assert page.locator(".matrix").evaluate("matrix => matrix.scrollLeft") > 0
    expect(page.locator(".matrix tbody th").last).to_be_in_viewport(ratio=0.9)
    page.get_by_role("link", name="Examples").dispatch_event("click")
    expect(region(page, "Examples")).to_be_visible()
    assert page.evaluate("scrollY") == 400
    go(page, "Classify")
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("ring")}))
    expect(page.locator(".answer h3")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
