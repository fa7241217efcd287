"""The page shows an episode of objects, although it can't draw their boxes."""

import json
from dataclasses import replace

from playwright.sync_api import expect

from fewsight.datasets.formats.coco import Frame, coco_document
from fewsight_service.example.tray import tray
from tests.web.browser import drop
from tests.web.steps import go, press, region, settled, write, zone


def test_a_data_set_is_dropped_and_its_frames_are_answered_and_checked(page, tmp_path):
    for split, names in {"train": ("a.jpg", "b.jpg"), "valid": ("c.jpg",)}.items():
        drawn = {name: tray(name, [0.2, 0.2, 0.2]) for name in names}
        frames = [
            Frame(name, (640, 480), [replace(e, label="part") for e in drawn[name][1]]) for name in names
        ]
        files = {name: drawn[name][0] for name in names} | {
            "coco.json": json.dumps(coco_document(frames)).encode()
        }
        write(tmp_path / "parts" / split, files)
    drop(page.locator(".drop").first, tmp_path / "parts")
    settled(page, "1 class")
    expect(region(page, "part").locator(".tile .outline")).to_have_count(6)

    drop(zone(page, "Classify"), tmp_path / "parts/train/a.jpg")
    answer = page.get_by_role("article", name="a.jpg")
    expect(answer.locator(".outline").first).to_be_visible()
    expect(answer.locator("h3")).to_have_text(f"{answer.locator('.outline').count()} objects")
    with page.expect_download() as saved:
        press(page, "Download CSV")
    assert saved.value.path().read_text().count("a.jpg") == answer.locator(".outline").count()
    go(page, "Check")
    expect(region(page, "Holdout")).to_contain_text("3 objects in 1 frame")
