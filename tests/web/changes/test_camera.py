"""Teaching from the browser's fake camera."""

from playwright.sync_api import expect

from tests.web.browser import OTHER_HOST
from tests.web.steps import answer_dialog, go, path_of, press, region, stored

IS_ON = "Boolean(document.querySelector('video').srcObject)"


def test_a_held_button_teaches_and_live_frames_are_answered_but_not_stored(page, service):
    press(page, "Use a camera")
    press(page, "Start the camera")
    press(page, "New class…")
    answer_dialog(page, "green")
    page.get_by_title("green", exact=True).hover()
    page.mouse.down()
    expect(region(page, "Camera")).to_contain_text("frames taken")
    page.mouse.up()
    expect(region(page, "Live answer").locator("h3")).to_be_visible()
    expect(region(page, "Live answer")).not_to_contain_text("%")
    taught = stored(page, service)
    assert (taught["version"], taught["image_count"] > 1) == (2, True)

    page.get_by_label("Heat map", exact=True).first.check()
    expect(page.locator(".layer .heat")).to_be_visible()
    page.route("**/pool", lambda route: route.abort(), times=3)
    page.get_by_title("Keep a frame").press("Space")
    expect(page.get_by_role("alert")).to_contain_text("1 frame could not be added")
    press(page, "Try again")
    expect(page.locator(".heading")).to_contain_text("1 to label")
    assert stored(page, service)["image_count"] == taught["image_count"]
    assert service.client.get(f"{path_of(page)}/activity").json()["days"] == []
    assert page.evaluate(IS_ON)
    go(page, "Label")
    expect(page.locator(".offer img")).to_be_visible()
    assert not page.evaluate(IS_ON)

    page.goto(f"http://{OTHER_HOST}:{service.port}/#{path_of(page)}/camera")
    expect(region(page, "Camera")).to_contain_text("only over HTTPS or at localhost")
