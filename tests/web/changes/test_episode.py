"""An episode as a whole, and the keyboard alone."""

import pytest
from playwright.sync_api import expect

from tests.rounding import same
from tests.web.browser import drop
from tests.web.steps import answer_dialog, press, region, stored
from tests.zips import read_zip


def test_an_episode_is_renamed_listed_exported_imported_and_deleted(page, service, episode, tmp_path):
    press(page, "Rename")
    answer_dialog(page, "Formen & 形")
    expect(page).to_have_title("Formen & 形 · Fewsight")
    expect(page.get_by_role("button", name="Rename", exact=True)).to_be_focused()
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("link", name="Formen & 形").click()

    with page.expect_download() as download:
        press(page, "Export")
    download.value.save_as(exported := tmp_path / "exported.zip")
    with exported.open("rb") as file:
        assert [entry.label for entry in read_zip(file).entries] == ["circle", "circle", "cross", "cross"]

    press(page, "Delete")
    press(page, "Delete episode")
    expect(page.locator(".start")).to_contain_text("To import an episode")
    assert service.client.get(f"/episodes/{episode['id']}").status_code == 404
    drop(page.locator(".drop"), exported)
    expect(page).to_have_title("Formen & 形 · Fewsight")
    assert stored(page, service)["classes"] == same(episode["classes"])


def test_the_keyboard_alone_moves_and_removes_an_image(page, episode):
    def tab_to(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.title || document.activeElement.textContent") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    tab_to("circle0.png")
    tab_to("Move to…")
    page.keyboard.type("cross\n")
    expect(region(page, "cross").get_by_title("circle0.png")).to_be_focused()
    page.keyboard.press("Enter")
    tab_to("Remove image")
    expect(page.locator(".class .tile")).to_have_count(3)
    page.keyboard.press("Control+z")
    expect(page.locator(".class .tile")).to_have_count(4)


def test_a_busy_service_is_asked_again(page, episode):
    page.route("**/report", lambda route: route.fulfill(status=429, headers={"Retry-After": "0.1"}), times=2)
    page.reload()
    expect(page.locator(".figure strong")).to_contain_text("%")
