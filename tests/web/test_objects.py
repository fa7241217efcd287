"""Boxes that are imported, drawn, offered for correction and counted."""

import json
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fewsight.datasets.formats.coco import Frame, coco_document
from fewsight_service.example.tray import tray
from tests.web.browser import drop
from tests.web.steps import answer_dialog, go, key, offered, press, region, settled, stored, write, zone


def at(page, x, y):
    area = page.locator(".marks").bounding_box()
    return {"x": area["x"] + x * area["width"], "y": area["y"] + y * area["height"]}


def drag(page, start, end):
    for point, action in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(**at(page, *point))
        action()


def swipe(page, start, end):
    session = page.context.new_cdp_session(page)
    for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        session.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [at(page, *each) for each in points]}
        )


def test_frames_are_imported_corrected_counted_and_checked(page, service, tmp_path):
    for split, names in {"train": ("a.jpg", "b.jpg", "c.jpg"), "valid": ("d.jpg",)}.items():
        drawn = {name: tray(name, [0.2, 0.2]) for name in names}
        frames = [
            Frame(name, (640, 480), [replace(e, label="part") for e in drawn[name][1]]) for name in names
        ]
        files = {name: drawn[name][0] for name in names}
        write(tmp_path / "parts" / split, files | {"coco.json": json.dumps(coco_document(frames)).encode()})
    page.get_by_label("Use the class names as words").uncheck()
    drop(page.locator(".drop"), tmp_path / "parts")
    settled(page, "1 class · 3 frames")
    expect(region(page, "Frames").locator(".outline")).to_have_count(6)
    expect(region(page, "part").locator(".tile")).to_have_count(6)

    drop(zone(page, "Classify"), tmp_path / "parts/train/a.jpg")
    answer = page.get_by_role("article", name="a.jpg")
    expect(answer.locator("h3")).to_have_text("2 × part")
    expect(answer.locator(".outline")).to_have_count(2)
    with page.expect_download() as saved:
        press(page, "Download CSV")
    assert saved.value.path().read_text().count("a.jpg") == 2
    press(page, "Clear answers")
    go(page, "Check")
    expect(region(page, "Holdout")).to_contain_text("Of 2 marked objects")

    go(page, "Label")
    drop(zone(page, "Label"), *write(tmp_path, {"e.jpg": tray("e", [0.2])[0]}))
    expect(page.locator(".offer h3")).to_contain_text("It found 1 object")
    expect(page.locator(".upload")).to_have_count(0)
    offered(page)
    page.locator(".marks").evaluate("marks => marks.scrollIntoView({ block: 'center' })")
    page.locator(".mark").focus()
    page.keyboard.press("Delete")
    drag(page, (0.3, 0.3), (0.1, 0.1))
    page.keyboard.press("1")
    drag(page, (0.2, 0.2), (0.25, 0.2))
    swipe(page, (0.6, 0.6), (0.8, 0.8))
    swipe(page, (0.8, 0.8), (0.9, 0.85))
    for pressed in ("b", "ArrowLeft", "Shift+ArrowDown", "n"):
        page.keyboard.press(pressed)
    answer_dialog(page, "pin")
    expect(page.locator(".offer .counts")).to_have_text("2 × part, 1 × pin")
    page.route("**/images", lambda route: route.abort(), times=3)
    key(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("e.jpg was not labelled")
    key(page, "Enter")
    expect(page.locator(".heading")).to_contain_text("2 classes · 4 frames")
    assert [(each["label"], each["box"]) for each in stored(page, service)["frames"][-1]["objects"]] == [
        ("part", pytest.approx([0.15, 0.1, 0.35, 0.3], abs=0.01)),
        ("part", pytest.approx([0.6, 0.6, 0.9, 0.85], abs=0.01)),
        ("pin", pytest.approx([0.39, 0.4, 0.59, 0.61])),
    ]


def test_an_image_of_a_class_keeps_all_of_its_boxes(page):
    boxes = [[0, 0, 0.2, 0.2], [0.5, 0.5, 1, 1]]
    support = [{"id": "img_1", "box": box, "boxes": [box]} for box in boxes]
    read = "async (episode) => (await import('./static/episode/classes.js')).supportOf(episode).get('img_1').boxes"
    assert page.evaluate(read, {"classes": [{"label": "nut", "support": support}], "frames": []}) == boxes
