"""What the page says of an answer, and how one is corrected."""

from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop
from tests.web.steps import answer_dialog, press, region, write, zone


def test_a_correction_offers_the_class_that_exists_and_can_be_redone(page, episode, tmp_path):
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("stripes")}))
    press(page, "Correct it: q.png")
    answer_dialog(page, "Cross")
    press(page, "Use cross")
    expect(region(page, "cross").get_by_title("q.png")).to_be_visible()
    press(page, "Correct it: q.png")
    answer_dialog(page, "stripes")
    expect(page.locator(".answer h3")).to_have_text("stripes")
    expect(region(page, "stripes").get_by_title("q.png")).to_be_visible()
    expect(region(page, "cross").locator(".tile")).to_have_count(2)


def test_a_close_call_is_told_in_plain_words(page, service, tmp_path):
    twins = [(label, ("ring.png", png("ring"))) for label in ("one", "other")]
    page.goto(f"{service.url}/#{service.client.post('/episodes', files=twins).headers['location']}")
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("ring", 1)}))
    expect(page.get_by_role("article", name="q.png")).to_contain_text(
        "A close call, settled by comparing details"
    )
