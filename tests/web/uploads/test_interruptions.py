"""Uploads and changes that a reload, a lost connection or the user interrupts."""

import re

import pytest
from playwright.sync_api import expect

from tests.drawing import png, write_classes
from tests.web.browser import drop, hold_parts, lose_the_answer, until
from tests.web.steps import answer_dialog, labels, press, settled, stored, write, zone
from tests.zips import make_zip

COMMIT = re.compile(r"[?&]upload=")


def test_a_reload_resumes_an_upload_into_the_class_that_was_named(page, service, tmp_path):
    folder = write_classes(tmp_path / "many", ("ring",), count=30, size=32)
    before = service.client.get("/episodes").json()["episodes"]
    hold_parts(page)
    drop(page.locator(".drop"), folder)
    answer_dialog(page, "hoop")
    expect(page.locator(".upload")).to_contain_text("many: 12 of 30 files arrived")

    page.reload()
    page.unroute("**/uploads/*")
    expect(page.get_by_role("alert")).to_contain_text("12 of 30 files arrived. The upload was cut short")
    assert service.client.get("/episodes").json()["episodes"] == before
    parts = hold_parts(page, passing=3)
    commits = []
    page.route(COMMIT, lambda route: commits.append(route.fetch()), times=1)
    with page.expect_file_chooser() as chooser:
        press(page, "Choose the folder again")
    chooser.value.set_files(folder)
    until(page, lambda: commits)
    assert len(parts) == 2

    page.reload()  # the commit has been sent, and its answer is lost
    settled(page, "1 class · 30 examples")
    expect(labels(page)).to_have_text(["hoop"])
    assert stored(page, service)["version"] == 1
    assert len(service.client.get("/episodes").json()["episodes"]) == len(before) + 1


def test_an_upload_outlasts_every_loss_as_one_version_while_the_user_works(page, service, episode, tmp_path):
    folder = write_classes(tmp_path / "more", ("ring",), count=24, size=32)
    (gone,) = write(folder, {"zigzag/gone.png": png("grid")})
    parts = hold_parts(page)
    drop(zone(page, "Examples"), folder)
    expect(page.locator(".upload")).to_contain_text("12 of 25")
    press(page, "Rename circle")
    answer_dialog(page, "disc")
    expect(labels(page)).to_have_text(["disc", "cross"])
    drop(zone(page, "Examples"), *write(tmp_path, {"late.zip": make_zip({"dots/1.png": png("dots")})}))
    until(page, lambda: len(parts) == 3)
    parts[2].continue_()
    expect(labels(page)).to_have_text(["disc", "cross", "dots"])

    keys = []

    def commit(route):
        keys.append(route.request.headers["idempotency-key"])
        if len(keys) == 1:  # it has expired
            service.client.delete(f"/uploads/{parts[0].request.url.rpartition('/')[2]}").raise_for_status()
        elif len(keys) == 2:
            lost = {"status": 503, "code": "job_lost", "detail": "The replica has stopped."}
            return route.fulfill(status=202, json={"id": "job_1", "state": "failed", "problem": lost})
        elif len(keys) == 3:
            return lose_the_answer(route)
        return route.continue_()

    page.route(COMMIT, commit)
    gone.unlink()
    parts[1].abort()
    page.unroute("**/uploads/*")
    settled(page, "4 classes · 29 examples")
    expect(page.locator(".warning")).to_contain_text("zigzag/gone.png was left out. The file was moved")
    expect(page.locator(".warning summary")).to_contain_text("1 file was left out")
    assert stored(page, service)["version"] == 4
    assert keys[0] != keys[1] == keys[2] == keys[3]


def test_an_upload_that_is_stopped_leaves_nothing(page, service, episode, tmp_path):
    parts = hold_parts(page)
    drop(zone(page, "Examples"), write_classes(tmp_path / "more", ("ring",), count=13, size=32))
    expect(page.locator(".upload")).to_contain_text("12 of 13")
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("link", name=re.compile("12 of 13 files arrived")).click()
    assert page.locator(".upload progress").evaluate("bar => bar.value") == pytest.approx(12 / 13, abs=0.08)
    layout = f"{parts[0].request.url}/layout"
    assert service.client.get(layout).is_success
    press(page, "Stop")
    expect(page.locator(".upload")).to_have_count(0)
    assert service.client.get(layout).json()["code"] == "upload_not_found"
    assert stored(page, service)["version"] == 1
