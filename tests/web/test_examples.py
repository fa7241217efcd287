"""Labelling, sorting and inspecting examples."""

import pytest
from playwright.sync_api import expect

from tests.drawing import png
from tests.web.browser import drop, try_example
from tests.web.steps import answer_dialog, go, labels, path_of, press, region, settled, shapes, stored, write


def test_the_example_shows_its_misfiled_image_first_and_one_click_moves_it(page):
    try_example(page)
    expect(page.locator(".answer h3")).to_have_text(["bolt", "gear", "nut", "spring", "Unknown"])
    expect(page.locator(".answer").first.get_by_role("img", name="bolt-")).to_have_count(3)
    suspect = region(page, "Looks misfiled").get_by_title("misfiled.png")
    expect(suspect).to_be_in_viewport()
    expect(page.locator(".figure strong")).to_have_text("95%")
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
    drop(page.locator(".drop"), *pile)
    press(page, "Several things: label them one by one")
    settled(page, "8 to label")
    offered, keys = page.locator(".offer figcaption"), {}
    for left in range(8, 2, -1):
        expect(page.locator(".offer")).to_contain_text(f"{left} images left")
        shape = (name := offered.text_content()).rstrip("0123.png")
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
    expect(offered).to_have_text(name)
    classes = stored(page, service)["classes"]
    assert [image["name"].startswith(group["label"]) for group in classes for image in group["support"]] == [
        True
    ] * 5

    page.get_by_label("Label images").select_option(index=1)
    expect(page.locator(".offer h3")).to_have_text("What does this show?")
    press(page.locator(".offer"), "cross")
    expect(page.locator(".heading")).to_contain_text("2 to label")
    assert stored(page, service)["holdout_count"] == 1
    page.keyboard.press("u")
    expect(page.locator(".heading")).to_contain_text("3 to label")
    assert stored(page, service)["holdout_count"] == 0


def test_many_are_selected_moved_and_put_back(page, service, episode):
    page.get_by_label("Select circle0.png").check()
    page.get_by_label("Select circle1.png").click(modifiers=["Shift"])
    page.get_by_label("Select cross0.png").check()
    press(page, "Move to…")
    answer_dialog(page, "other")
    expect(labels(page)).to_have_text(["cross", "other"])
    assert stored(page, service)["version"] == 2
    press(page, "Undo")
    expect(labels(page)).to_have_text(["circle", "cross"])
    assert stored(page, service)["classes"] == episode["classes"]
    press(page, "Select circle")
    press(page, "Move to…")
    press(page, "None of the classes")
    expect(region(page, "None of the classes").locator(".tile")).to_have_count(2)


def test_renaming_onto_another_class_asks_before_it_merges(page, episode):
    press(page, "Rename circle")
    answer_dialog(page, "cross")
    press(page, "Merge")
    expect(labels(page)).to_have_text(["cross"])
    expect(page.locator(".class .tile")).to_have_count(4)


def test_a_stale_removal_is_refused_until_the_user_has_seen_the_change(page, service, episode):
    service.client.post(f"{path_of(page)}/support", files=shapes(["cross"], [7])).raise_for_status()
    press(page, "Remove cross")
    expect(page.locator("dialog")).to_contain_text("its 2 images")
    press(page, "Remove class")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("changed elsewhere")
    expect(region(page, "cross").locator(".tile")).to_have_count(3)
    assert stored(page, service)["image_count"] == 5
    press(page, "Remove class")
    expect(labels(page)).to_have_text(["circle"])


def test_nothing_offers_to_cancel_what_has_been_sent(page, episode):
    routes = []
    page.route("**/support?label=*", lambda route: routes.append(route))
    press(page, "Remove cross")
    press(page, "Remove class")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_visible()
    routes[0].continue_()
    expect(labels(page)).to_have_text(["circle"])


def test_a_dismissed_warning_stays_away(page, service, episode):
    service.client.post(f"{path_of(page)}/support?label=cross", content=png("circle", 0)).raise_for_status()
    page.reload()
    press(page, "Dismiss")
    go(page, "Ship")
    page.get_by_label("Method").select_option("IPN")
    expect(page.locator(".dock")).to_contain_text("Changed the method")
    page.reload()
    settled(page, "5 examples")
    expect(page.locator(".warning")).to_have_count(0)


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
    expect(page.locator(".dock")).to_contain_text("Marked pit-1.png")
    boxes = {
        image["name"]: image["boxes"]
        for group in stored(page, service)["classes"]
        for image in group["support"]
    }
    assert boxes["pit-1.png"] == [pytest.approx([0.2, 0.2, 0.7, 0.6], abs=0.01)]

    page.get_by_label("Normal class").select_option(index=0)
    expect(page.locator(".badge.good")).to_have_count(0)
