"""What the page says of an answer."""

from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop
from tests.web.steps import go, region, shapes, stored, write, zone


def test_a_close_call_is_told_in_plain_words(page, service, tmp_path):
    twins = [(label, ("ring.png", png("ring"))) for label in ("one", "other")]
    page.goto(f"{service.url}/#{service.client.post('/episodes', files=twins).headers['location']}")
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("ring", 1)}))
    expect(page.get_by_role("article", name="q.png")).to_contain_text(
        "A close call, settled by comparing details"
    )


def test_an_unfamiliar_holdout_is_named_and_follows_the_episodes_threshold(page, service, episode):
    path = f"/episodes/{episode['id']}"
    service.client.post(f"{path}/holdout", files=shapes(seeds=[9])).raise_for_status()
    service.client.patch(path, json={"unknown_below": 1}).raise_for_status()
    go(page, "Check")
    page.reload()
    expect(region(page, "Check")).to_contain_text("another camera")
    expect(region(page, "Holdout").locator("strong")).to_have_text("100%")
    expect(region(page, "Holdout")).to_contain_text("Unknown")

    go(page, "Examples")
    page.get_by_label("Unknown under a familiarity of").select_option("0%")
    go(page, "Check")
    expect(region(page, "Holdout")).to_contain_text("Right, of")
    expect(region(page, "Holdout")).not_to_contain_text("Unknown")
    assert stored(page, service)["unknown_below"] == 0
