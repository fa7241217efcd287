"""Labelling, sorting and inspecting examples."""

import pytest
from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop, try_example
from tests.web.steps import (
    answer_dialog,
    go,
    labels,
    offered,
    path_of,
    press,
    region,
    settled,
    shapes,
    stored,
    write,
    zone,
)


def test_the_example_shows_its_misfiled_image_first_and_one_click_moves_it(page):
    expect(page.get_by_label("Use the class names as words")).to_be_checked()
    page.get_by_label("Use the class names as words").uncheck()  # which spares the second encoder
    try_example(page)
    expect(page.locator(".answer h3")).to_have_text(["bolt", "gear", "nut", "spring", "Unknown"])
    expect(page.locator(".answer").first.get_by_role("img", name="bolt-")).to_have_count(3)
    suspect = region(page, "Looks misfiled").get_by_title("misfiled.png")
    expect(suspect).to_be_in_viewport()
    expect(page.locator(".figure strong")).to_have_text("95%")
    expect(page.locator(".going-by")).to_contain_text("It goes by")
    press(page, "nut taken for spring")
    expect(labels(page)).to_have_text(["nut", "spring"])
    press(page, "Rename nut")
    answer_dialog(page, "hex nut")
    expect(labels(page)).to_have_text(["bolt", "gear", "hex nut", "spring"])

    suspect.click()
    press(page, "Move to spring")
    expect(page.locator(".figure strong")).to_have_text("100%")


def test_a_pile_is_labelled_by_keyboard_and_a_label_is_undone(page, service, tmp_path):
    pile = write(tmp_path, {name: data for _, (name, data) in shapes(seeds=range(4))})
    page.get_by_label("Use the class names as words").uncheck()
    drop(page.locator(".drop"), *pile)
    press(page, "Several things: label them one by one")
    settled(page, "8 to label")
    keys = {}
    for left in range(8, 2, -1):
        expect(page.locator(".offer")).to_contain_text(f"{left} images left")
        shape = (name := offered(page)).rstrip("0123.png")
        if f"Is this {shape}?" in page.locator(".offer h3").text_content():
            page.keyboard.press("Enter")
        elif shape in keys:
            page.keyboard.press(keys[shape])
        else:
            page.keyboard.press("n")
            answer_dialog(page, shape)
            keys[shape] = str(len(keys) + 1)
        expect(page.locator(".heading")).to_contain_text(f"{left - 1} to label")
    expect(page.locator(".offer h3")).to_contain_text("Is this")
    page.keyboard.press("u")
    expect(page.locator(".offer .name")).to_have_text(name)
    classes = stored(page, service)["classes"]
    assert [image["name"].startswith(group["label"]) for group in classes for image in group["support"]] == [
        True
    ] * 5


def test_defects_are_shown_and_a_box_is_drawn(page, service):
    try_example(page, "Try finding defects", 4)
    expect(page.get_by_label("Normal class")).to_have_value("good")
    expect(page.locator(".answer h3")).to_have_text(["good", "pit", "scratch", "Unknown"])
    expect(page.get_by_role("article", name="scratch.png").locator(".region").first).to_be_visible()
    expect(page.get_by_role("article", name="good.png").locator(".region")).to_have_count(0)
    press(page, "Open: scratch.png")
    expect(page.locator("dialog").get_by_role("img", name="Heat map")).to_be_visible()
    press(page, "Close")

    region(page, "pit").get_by_title("pit-1.png").click()
    expect(page.locator("dialog .heat")).to_be_visible()
    area = page.locator(".marks").bounding_box()
    for share, action in ((0.6, page.mouse.down), (0.2, page.mouse.up)):
        page.mouse.move(area["x"] + share * area["width"], area["y"] + share * area["height"])
        action()
    page.get_by_label("Right of box 1").fill("70")
    press(page, "Save the boxes")
    expect(page.locator("dialog")).to_have_count(0)
    boxes = {
        image["name"]: image["boxes"]
        for group in stored(page, service)["classes"]
        for image in group["support"]
    }
    assert boxes["pit-1.png"] == [pytest.approx([0.2, 0.2, 0.7, 0.6], abs=0.01)]

    page.get_by_label("Normal class").select_option(index=0)
    expect(page.locator("dialog")).to_contain_text("find and count those as objects")
    press(page, "Cancel")
    expect(page.get_by_label("Normal class")).to_have_value("good")


def test_a_cropped_inspection_is_marked_asked_again_and_merged(new_page, service, tmp_path):
    page, support = new_page, shapes(seeds=range(3))
    made = service.client.post("/episodes?normal=circle&crop=0.5,0,1,1", files=support)
    page.goto(f"{service.url}/#{made.headers['location']}")
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("cross", 7)}))
    expect(page.locator(".answer h3")).to_have_text("cross")
    page.reload()  # which leaves the page only the cropped picture of the query

    region(page, "cross").get_by_title("cross0.png").click()
    press(page, "Add a box")
    with page.expect_response("**/classify?*") as again:
        press(page, "Save the boxes")
    marked = next(each for each in stored(page, service)["classes"][1]["support"] if each["boxes"])
    assert marked["boxes"] == [pytest.approx([0.7, 0.4, 0.8, 0.6])]
    whole = service.client.post(f"{path_of(page)}/classify", content=png("cross", 7)).json()
    anomalies = [each["predictions"][0]["anomaly"] for each in (again.value.json(), whole)]
    assert anomalies[0] == pytest.approx(anomalies[1], rel=0.05)

    press(page, "Rename circle")
    answer_dialog(page, "cross")
    expect(page.locator("dialog")).to_contain_text("circle is the normal class, so cross becomes it")
    press(page, "Merge")
    expect(page.get_by_label("Normal class")).to_have_value("cross")
    go(page, "Ship")
    expect(region(page, "Take it away")).to_contain_text("thumbnails of the normal images")
