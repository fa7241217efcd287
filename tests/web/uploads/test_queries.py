"""Queries as people hand them to the page."""

import csv

import pytest
from playwright.sync_api import expect

from tests.drawing import draw, encode, png
from tests.web.browser import drop
from tests.web.steps import add, go, labels, path_of, press, region, shapes, write, zone
from tests.zips import make_zip


def test_each_image_is_answered_or_named_and_the_answers_last(page, service, episode, tmp_path):
    kinds = ("circle", "cross")
    queries = write(
        tmp_path, {f"={kinds[n % 2]}-{n:02}.png": png(kinds[n % 2], n // 2 % 2) for n in range(34)}
    )
    calls = []
    page.route(
        "**/classify?*",
        lambda route: calls.append(1) or (route.abort() if len(calls) == 2 else route.continue_()),
    )
    drop(zone(page, "Classify"), *queries)
    summary = page.get_by_role("group", name="Summary")
    expect(summary.get_by_role("button")).to_have_text(["All 34", "Not answered 7", "cross 17", "circle 10"])
    press(page, "Not answered 7")
    expect(page.locator(".answer")).to_have_count(7)  # a part: 35 scores at 5 for each query
    press(page, "Try them all again")
    expect(summary.get_by_role("button")).to_have_text(["All 34", "circle 17", "cross 17"])

    page.get_by_role("link", name="Reference").click()
    page.go_back()
    page.reload()
    press(page, "Show more of the other 4")
    page.route("**/classify?*", lambda route: route.abort())
    twentieth = page.locator(".answer").nth(19)
    twentieth.get_by_role("button", name="Correct it").click()
    top = twentieth.bounding_box()["y"]
    press(page.locator("dialog"), "circle")
    expect(twentieth.locator("h3")).to_have_text("circle")
    expect(page.get_by_role("alert")).to_contain_text("could not be renewed")
    expect(page.get_by_text("Old answer", exact=True)).to_have_count(34)
    expect(page.locator(".summary progress")).to_have_count(0)
    assert twentieth.bounding_box()["y"] == pytest.approx(top, abs=2)

    with page.expect_download() as download:
        press(page, "Download CSV")
    with download.value.path().open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["name"], rows[0]["label"], rows[19]["your_label"]) == (
        34,
        "'=circle-00.png",
        "circle",
        "circle",
    )
    assert {(row["old"], row["error"]) for row in rows} == {("true", "")}
    page.unroute("**/classify?*")
    press(page, "Ask again about the 34 old answers")
    expect(page.get_by_text("Old answer", exact=True)).to_have_count(0)
    assert service.client.get(f"{path_of(page)}/activity").json()["days"][0]["queries"] == 34
    press(page, "Clear answers")
    page.reload()
    expect(labels(page)).to_have_count(2)
    expect(page.locator(".answer")).to_have_count(0)


def test_any_file_has_its_name_its_preview_and_a_correction(page, service, episode, tmp_path):
    long = f"{'line-4-camera-2-' * 8}0017.tif"
    files = {
        long: encode(draw("cross", 5), "TIFF"),
        "phone.heic": encode(draw("cross", 6), "HEIF"),
        "more.zip": make_zip({"in/q.png": png("circle", 5), "grün.png": b"text"}, encoding="cp850", system=0),
        "empty.png": b"",
    }
    write(
        tmp_path / "folder",
        {"deep/r.png": png("circle", 6), "notes.txt": b"", "fewsight-manifest.jsonl": b""},
    )
    drop(zone(page, "Classify"), *write(tmp_path, files), tmp_path / "folder")
    press(page, "grün.png (Western Europe)")
    expect(page.get_by_role("article", name="more/grün.png").locator(".error")).to_be_visible()
    expect(page.locator(".warning")).to_contain_text("notes.txt was passed over")
    expect(page.get_by_role("article", name="empty.png")).to_have_text("empty.pngThe file is empty. ")
    for name in (long, "phone.heic", "more/in/q.png", "folder/deep/r.png"):
        answer = page.get_by_role("article", name=name)
        expect(answer.locator(".tile img")).to_have_js_property("naturalWidth", 128)
        assert answer.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    page.reload()
    expect(page.locator(".answer")).to_have_count(6)
    press(page, "Correct it: more/in/q.png")
    press(page.locator("dialog"), "circle")
    expect(region(page, "circle").get_by_title("q.png")).to_be_visible()

    add(page, service, "holdout", shapes(seeds=[20]))
    go(page, "Ship")
    page.get_by_label("Promise", exact=True).select_option("at most 20% wrong")
    go(page, "Classify")
    expect(page.get_by_text("Not sure enough for your promise")).to_have_count(3)
    expect(page.get_by_text("Old answer", exact=True)).to_have_count(0)
    page.route("**/classify?*", lambda route: route.abort())
    add(page, service, "holdout", shapes(seeds=[21]))
    expect(page.get_by_text("Old answer", exact=True)).to_have_count(4)
