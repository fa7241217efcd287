"""Files as people hand them to the page."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.drawing import png, write_classes
from tests.web.browser import drop
from tests.web.steps import answer_dialog, labels, press, region, settled, stored, write, zone
from tests.zips import make_zip

SET = {
    "circle/1.png": png("circle", 1),
    "circle/.hidden.png": b"",
    "cross/1.png": png("cross", 1),
    "cross/broken.png": b"text",
    "notes.txt": b"",
    "stray.png": png("ring"),
}


@pytest.mark.parametrize("form", ["folder", "zip", "zip64"])
def test_a_folder_and_its_zip_give_the_classes_and_name_the_rest(page, service, tmp_path, form, monkeypatch):
    write(tmp_path / "my shapes", SET)
    if form == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    write(tmp_path, {"my shapes.zip": make_zip(SET)})
    drop(page.locator(".drop"), tmp_path / ("my shapes" if form == "folder" else "my shapes.zip"))
    settled(page, "2 classes · 2 examples · 1 to label")
    expect(page.locator(".episode h1")).to_have_text("my shapes")
    expect(labels(page)).to_have_text(["circle", "cross"])
    expect(page.locator(".warning li")).to_have_text(
        list(map(re.compile, ["notes.txt", "stray.png", "broken.png was left"]))
    )


def test_labels_and_file_names_stay_text(page, tmp_path):
    names = ['12" pizza', "100%22", "<img src=x onerror=alert(1)>", "__proto__", "寿司", "gear[]"]
    write(tmp_path, {f"{name}/<b>é.png": png("ring", seed) for seed, name in enumerate(names)})
    with page.expect_file_chooser() as chooser:
        press(page, "Choose a folder")
    chooser.value.set_files(tmp_path)
    expect(labels(page)).to_have_count(len(names))
    assert set(labels(page).all_text_contents()) == set(names)
    expect(page.get_by_title("<b>é.png")).to_have_count(len(names))

    press(page, "Rename __proto__")
    answer_dialog(page, "AC/DC & co?")
    press(page, "Remove AC/DC & co?")
    press(page, "Remove class")
    expect(labels(page)).to_have_count(len(names) - 1)


def test_loose_images_wait_for_a_usable_name_and_one_class_has_no_accuracy(page, tmp_path):
    drop(
        page.locator(".drop"),
        *write(tmp_path, {"loose.zip": make_zip({"1.png": png("ring"), "2.png": png("ring", 1)})}),
    )
    for name, cause in (("  ", "Give the class a name"), ("x" * 201, "The most is 200")):
        answer_dialog(page, name)
        expect(page.locator("dialog").get_by_role("alert")).to_contain_text(cause)
    answer_dialog(page, "ring")
    settled(page, "1 class · 2 examples")
    expect(region(page, "Report")).to_have_text("With two classes, it can check itself.")

    legacy = make_zip({"Grünfink\\a.png": png("dots")}, encoding="cp850", system=0)
    drop(zone(page, "Examples"), *write(tmp_path, {"old.zip": legacy}))
    press(page, "Grünfink\\a.png (Western Europe)")
    expect(labels(page)).to_have_text(["ring", "Grünfink"])

    drop(zone(page, "Examples"), *write(tmp_path, {"cut.zip": legacy[:-5]}))
    expect(page.get_by_role("alert")).to_have_text("cut.zip: The zip is damaged or incomplete.")


def test_a_label_file_and_splits_are_read(page, service, tmp_path):
    for seed, split in enumerate(("train", "test")):
        files = {
            "a.png": png("ring", seed),
            "b.png": png("dots", seed),
            "metadata.csv": b"file_name;label\na.png;o\nb.png;x\n",
        }
        write(tmp_path / "set" / split, files)
    drop(page.locator(".drop"), tmp_path / "set")
    settled(page, "2 classes · 2 examples")
    expect(labels(page)).to_have_text(["o", "x"])
    assert stored(page, service)["holdout_count"] == 2


def test_class_folders_on_a_class_are_asked_about(page, episode, tmp_path):
    folder = write_classes(tmp_path / "more", ("ring", "dots"), count=1)
    drop(region(page, "cross"), folder / "ring/0.png")
    expect(region(page, "cross").locator(".tile")).to_have_count(3)
    drop(region(page, "circle"), folder)
    press(page, "Keep the folders as classes")
    expect(labels(page)).to_have_text(["circle", "cross", "dots", "ring"])


def held(page):
    """Lets the first part of an upload through, and holds the others."""
    routes = []
    page.route("**/support", lambda route: routes.append(route) or len(routes) > 1 or route.continue_())
    return routes


def test_an_upload_that_a_reload_cuts_short_is_counted_and_goes_on(page, keyed, tmp_path):
    folder = write_classes(tmp_path / "many", ("ring", "dots"), count=15, size=32)
    page.goto(keyed.url)
    answer_dialog(page, "secret")
    expect(page.locator("dialog")).to_have_count(0)
    held(page)
    drop(page.locator(".drop"), folder)
    expect(page.locator(".upload")).to_contain_text("12 of 30 images arrived")
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("link", name=re.compile("many.*12 of 30")).click()
    expect(page.locator(".upload progress")).to_have_js_property("value", 0.4)

    page.reload()
    page.unroute("**/support")
    expect(page.get_by_role("alert")).to_contain_text("cut short: 12 of 30 images arrived")
    expect(region(page, "Report")).not_to_contain_text("%")
    sent = []
    page.on("request", lambda request: request.url.endswith("/support") and sent.append(request))
    with page.expect_file_chooser() as chooser:
        press(page, "Choose the folder again")
    chooser.value.set_files(folder)
    settled(page, "30 examples")
    assert len(sent) == 2


def test_files_dropped_during_an_upload_are_queued_and_a_moved_one_is_named(page, episode, tmp_path):
    folder = write_classes(tmp_path / "more", ("ring",), count=13, size=32)
    routes = held(page)
    drop(zone(page, "Examples"), folder)
    expect(page.locator(".upload")).to_contain_text("12 of 13")
    queued = {"late.zip": make_zip({"dots/1.png": png("dots")}), "grid/gone.png": png("grid")}
    drop(zone(page, "Examples"), write(tmp_path, queued)[0], tmp_path / "grid")
    expect(page.locator(".upload")).to_contain_text("12 of 15")
    (tmp_path / "grid/gone.png").unlink()
    routes[1].abort()
    page.unroute("**/support")
    press(page, "Send the rest")
    settled(page, "4 classes · 18 examples")
    expect(page.locator(".warning")).to_contain_text("grid/gone.png was left out. The file was moved")
