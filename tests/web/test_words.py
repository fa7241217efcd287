"""The page, on an episode whose classes have words."""

from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop
from tests.web.steps import answer_dialog, labels, path_of, press, region, stored, write, zone


def test_an_episode_starts_from_names_and_is_described_answered_and_taught(page, service, tmp_path):
    press(page, "Start from names")
    page.locator("textarea").fill("circle: a black circle\r\n\n stripes \n")
    press(page, "Start")
    expect(labels(page)).to_have_text(["circle", "stripes"])
    expect(region(page, "circle")).to_contain_text("a black circle")
    expect(page.locator(".going-by")).to_have_text("It goes by your words (100%).")
    page.get_by_label("Use the class names as words").click()
    expect(page.locator("dialog")).to_contain_text("would go: stripes")
    press(page, "Cancel")
    expect(page.get_by_label("Use the class names as words")).to_be_checked()
    press(page, "Describe stripes")
    answer_dialog(page, "horizontal stripes")
    expect(region(page, "stripes")).to_contain_text("horizontal stripes")

    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("stripes")}))
    expect(page.locator(".answer .scores li").first).to_contain_text("stripes")
    expect(page.locator(".answer .evidence")).to_have_count(0)
    press(page, "Correct it: q.png")
    answer_dialog(page, "circle")
    expect(region(page, "circle").get_by_title("q.png")).to_be_visible()
    assert stored(page, service)["name"] == "circle, stripes"


def test_a_class_is_added_in_words(page, service):
    press(page, "Start from names")
    page.locator("textarea").fill("circle\ncross")
    press(page, "Start")
    press(page, "Add a class in words")
    page.locator("dialog").get_by_label("Class").fill("cross")
    answer_dialog(page, "horizontal stripes")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("There is already a class cross")
    page.locator("dialog").get_by_label("Class").fill("zebra")
    press(page, "Add")
    expect(region(page, "zebra")).to_contain_text("horizontal stripes")
    answer = service.client.post(f"{path_of(page)}/classify", content=png("stripes")).json()
    assert answer["predictions"][0]["label"] == "zebra"
