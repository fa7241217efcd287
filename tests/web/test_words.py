"""The page, on an episode whose classes have words and no images."""

from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop
from tests.web.steps import answer_dialog, labels, press, region, write, zone


def test_a_class_without_images_is_shown_answered_and_taught(new_page, service, tmp_path):
    page, body = new_page, {"descriptions": {"circle": "a black circle", "stripes": "horizontal stripes"}}
    page.goto(f"{service.url}/#{service.client.post('/episodes', json=body).headers['location']}")
    expect(labels(page)).to_have_text(["circle", "stripes"])
    expect(region(page, "circle")).to_contain_text("0 images")
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("stripes")}))
    expect(page.locator(".answer .scores li").first).to_contain_text("stripes")
    expect(page.locator(".answer .evidence")).to_have_count(0)
    press(page, "Correct it: q.png")
    answer_dialog(page, "circle")
    expect(region(page, "circle").get_by_title("q.png")).to_be_visible()
