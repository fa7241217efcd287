"""The page beside another user, or its own upload. The other user is the API."""

import re

from playwright.sync_api import expect

from tests.drawing import png
from tests.web.steps import (
    add,
    answer_dialog,
    go,
    key,
    labels,
    offered,
    path_of,
    press,
    region,
    shapes,
    stored,
)


def names(episode):
    return {group["label"]: len(group["support"]) for group in episode["classes"]}


def test_two_people_label_one_pile(page, service, episode):
    add(page, service, "pool", shapes(["ring"], range(4)))
    path, alert = path_of(page), page.get_by_role("alert")
    page.route("**/versions", lambda route: route.abort())  # so that the page doesn't notice by itself
    go(page, "Label")
    name = offered(page)
    pool = {image["name"]: image["id"] for image in service.client.get(f"{path}/pool").json()["images"]}
    service.client.patch(f"{path}/images", json={"images": [{"id": pool[name], "label": "cross"}]})
    key(page, "1")
    expect(alert).to_contain_text(f"{name} has been moved since: it is now in the support, as 'cross'")

    service.client.patch(path, json={"rename_classes": {"circle": "zero"}}).raise_for_status()
    key(page, "1")
    expect(alert).to_contain_text("circle has been renamed to zero")
    key(page, "1")
    expect(page.locator(".heading")).to_contain_text("6 examples")
    assert names(stored(page, service)) == {"zero": 3, "cross": 3}

    service.client.delete(f"{path}/support?label=zero").raise_for_status()
    key(page, "2")
    expect(page.locator(".heading")).to_contain_text("1 class · 4 examples")
    page.reload()
    expect(page.locator(".of-classes button")).to_have_text(["2cross"])
    expect(page.locator(".offer h3")).to_have_text("Is this cross?")


def test_a_dialog_is_refused_only_for_what_it_showed_and_only_once(page, service, episode):
    path, alert = path_of(page), page.locator("dialog").get_by_role("alert")
    press(page, "Rename circle")
    service.client.post(f"{path}/support?label=cross", content=png("circle", 0)).raise_for_status()
    answer_dialog(page, "disc")
    expect(labels(page)).to_have_text(["disc", "cross"])
    press(page, "Dismiss")

    page.get_by_label("Normal class").select_option("disc")
    expect(region(page, "disc")).to_contain_text("Normal")
    region(page, "cross").get_by_title("cross0.png").click()
    press(page, "Add a box")
    service.client.post(f"{path}/support", files=shapes(["ring"], [1])).raise_for_status()
    press(page, "Save the boxes")
    expect(page.locator("dialog")).to_have_count(0)

    press(page, "Remove ring")
    expect(page.locator("dialog")).to_contain_text("its 1 image")
    service.client.post(f"{path}/support", files=shapes(["ring"], [2])).raise_for_status()
    press(page, "Remove class")
    expect(alert).to_contain_text("ring was changed elsewhere")
    expect(page.locator("dialog")).to_contain_text("its 2 images")
    press(page, "Remove class")
    expect(labels(page)).to_have_text(["disc", "cross"])
    page.reload()
    expect(labels(page)).to_have_count(2)
    expect(page.locator(".warning", has_text="same bytes")).to_have_count(0)

    press(page, "Rename cross")
    answer_dialog(page, "disc")
    expect(page.locator("dialog")).to_contain_text("Every image of cross will count as normal")
    press(page, "Merge")
    expect(labels(page)).to_have_text(["disc"])
    region(page, "disc").get_by_title("cross0.png").click()
    page.locator(".mark").focus()
    page.keyboard.press("Delete")
    press(page, "Save the boxes")
    expect(page.locator("dialog")).to_have_count(0)
    assert [image["boxes"] for image in stored(page, service)["classes"][0]["support"]] == [[]] * 4


def test_a_tag_is_set_with_care_and_the_commands_change_only_when_asked(page, service):
    path = service.client.post("/episodes?empty=true").headers["location"]
    service.client.post(f"{path}/support", files=shapes()).raise_for_status()
    service.client.post(f"{path}/holdout", files=shapes(seeds=[5])).raise_for_status()
    page.reload()
    page.locator(f'a[href="#{path}"]', has_text="Unnamed episode").click()
    go(page, "Ship")
    command, alert = page.locator("pre").first, page.locator("dialog").get_by_role("alert")
    expect(region(page, "Call it").get_by_label("Method")).to_have_count(0)
    press(page, "Tag version 1")
    page.keyboard.press("Enter")
    expect(alert).to_contain_text("Version 1 has no classes")
    press(page, "Cancel")
    press(page, "Tag version 2")
    service.client.patch(path, json={"method": "ipn"}).raise_for_status()
    page.keyboard.press("Enter")
    page.get_by_label("Promise", exact=True).select_option("at most 20% wrong")
    expect(command).to_contain_text("version=production&max_error=0.2")

    press(page, "Tag version 3")
    answer_dialog(page, "Production")
    expect(page.locator("dialog").last).to_contain_text("There is already a tag production")
    press(page, "Close")
    answer_dialog(page, "candidate")
    expect(page.get_by_role("button", name="Remove the tag candidate")).to_be_visible()
    press(page, "API key")
    answer_dialog(page, "spare")
    expect(page.get_by_label("Version", exact=True).locator("option")).to_have_count(3)
    expect(command).to_contain_text(re.compile("version=production&max_error=0.2"))
