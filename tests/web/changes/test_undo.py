"""Whatever the user did last is what Undo takes back."""

from playwright.sync_api import expect

from tests.drawing import png, write_classes
from tests.web.browser import drop, hold_parts, lose_the_answer, until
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
    write,
    zone,
)


def everything(page, service):
    episode, path = stored(page, service), path_of(page)
    versions = service.client.get(f"{path}/versions").json()["versions"]
    return (
        episode["name"],
        [(each["label"], [image["id"] for image in each["support"]]) for each in episode["classes"]],
        [service.client.get(f"{path}/{name}").json()["images"] for name in ("holdout", "rejects")],
        episode["pool_count"],
        {tag: each["version"] for each in versions for tag in each["tags"]},
    )


def test_every_kind_of_change_is_undone_exactly_the_last_first(page, service, episode, tmp_path):
    dock, states = page.locator(".dock"), [(None, everything(page, service))]

    def done(text):
        expect(dock).to_contain_text(text)
        until(page, lambda: everything(page, service) != states[-1][1])
        expect(page.locator("dialog, .upload")).to_have_count(0)
        states.append((text, everything(page, service)))

    page.get_by_label("Select circle0.png").check()
    page.get_by_label("Select circle1.png").click(modifiers=["Shift"])
    press(page, "Move to…")
    answer_dialog(page, "other")
    done("Moved 2 images to other")
    drop(region(page, "cross"), write_classes(tmp_path / "more", ("ring", "dots"), count=1))
    press(page, "Keep the folders as classes")
    done("Added more")
    expect(labels(page)).to_have_text(["cross", "other", "dots", "ring"])
    drop(zone(page, "Classify"), *write(tmp_path, {"q.png": png("stripes")}))
    press(page, "Correct it: q.png")
    answer_dialog(page, "Cross")
    press(page, "Use cross")
    done("Added q.png to cross")
    press(page, "Correct it: q.png")
    answer_dialog(page, "stripes")
    done("Moved q.png to stripes")
    expect(page.locator(".answer h3")).to_have_text("stripes")
    page.get_by_label("Select cross0.png").check()
    region(page, "cross").get_by_title("cross0.png").click()
    press(page, "Remove image")
    done("Removed cross0.png")  # in place of "1 image selected"
    press(page, "Select dots")
    press(page, "Move to…")
    press(page, "None of the classes")
    done("to none of the classes")
    expect(region(page, "None of the classes").locator(".tile")).to_have_count(1)
    go(page, "Check")
    write(tmp_path, {f"held/cross/{seed}.png": png("cross", seed) for seed in (8, 9)})
    drop(zone(page, "Check"), tmp_path / "held")
    done("Added held")
    page.locator(".matrix button").first.click()
    region(page, "The cell's images").locator(".tile").first.click()
    press(page, "Remove image")
    done("Removed")
    go(page, "Ship")
    page.get_by_role("button", name="Tag version").first.click()
    page.keyboard.press("Enter")
    done("as production")

    page.reload()
    while len(states) > 1:
        expect(dock).to_contain_text(states.pop()[0])
        press(page, "Undo")
        until(page, lambda: everything(page, service) == states[-1][1])
    expect(dock).not_to_contain_text("Undo")
    assert stored(page, service)["classes"] == episode["classes"]


def test_a_slip_a_skip_and_an_upload_are_undone_on_a_slow_or_failing_network(
    page, service, episode, tmp_path
):
    add(page, service, "pool", shapes(["ring"], range(4)))
    go(page, "Label")
    key(page, "1")
    expect(page.locator(".heading")).to_contain_text("5 examples")
    before, slip, held = everything(page, service), offered(page), []
    page.route("**/images", lambda route: held.append(route), times=1)
    key(page, "2")
    page.keyboard.press("u")
    until(page, lambda: held)
    with page.expect_response("**/undo/*"):
        held[0].continue_()
    expect(page.locator(".offer .name")).to_have_text(slip)
    assert everything(page, service) == before

    key(page, "s")
    assert offered(page) != slip
    page.keyboard.press("u")
    expect(page.locator(".offer .name")).to_have_text(slip)
    parts = hold_parts(page)
    drop(zone(page, "Label"), write_classes(tmp_path / "more", ("dots",), count=13, size=32))
    expect(page.locator(".upload")).to_contain_text("12 of 13")
    press(page, "Undo")
    expect(page.locator(".upload")).to_have_count(0)
    assert service.client.get(f"{parts[0].request.url}/layout").json()["code"] == "upload_not_found"
    assert everything(page, service) == before

    key(page, "2")
    expect(page.locator(".heading")).to_contain_text("6 examples")
    for failure in (lambda route: route.abort(), lose_the_answer):
        page.route("**/undo/*", failure, times=3)
        page.keyboard.press("u")
        expect(page.get_by_role("alert")).to_contain_text("has not been undone yet")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".heading")).to_contain_text("5 examples")
    page.keyboard.press("u")
    expect(page.locator(".offer .name")).to_have_text(slip)
    assert everything(page, service) == before

    service.client.patch(path_of(page), json={"name": "Theirs"}).raise_for_status()
    page.keyboard.press("u")
    expect(page.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert stored(page, service)["image_count"] == 5


def test_a_change_is_made_once_and_nothing_offers_to_cancel_it(page, service, episode):
    held = []
    page.route("**/support?label=*", lambda route: held.append(route), times=1)
    press(page, "Remove cross")
    press(page, "Remove class")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_visible()
    until(page, lambda: held)
    lose_the_answer(held[0])
    expect(labels(page)).to_have_text(["circle"])
    assert stored(page, service)["version"] == 2
