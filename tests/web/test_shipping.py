"""From a holdout to a tagged version that a program calls."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.drawing import png
from tests.programs import program
from tests.web.browser import OTHER_HOST, drop
from tests.web.steps import answer_dialog, go, path_of, press, region, settled, shapes, stored, write, zone


def test_an_episode_is_checked_promised_compared_tagged_and_called(page, service, episode, tmp_path):
    files = {f"check/{label}/{name}": data for label, (name, data) in shapes(seeds=range(10, 22))}
    write(tmp_path, files | {"check/circle/odd.png": png("cross", 40), "photo.jpg": png("cross", 0)})
    go(page, "Check")
    drop(zone(page, "Check"), tmp_path / "check")
    expect(region(page, "Holdout")).to_contain_text("Right, of")
    accuracy = service.client.get(f"{path_of(page)}/evaluation").json()["accuracy"]
    expect(region(page, "Holdout").locator("strong")).to_have_text(f"{accuracy:.0%}")
    press(page, "1 image of circle, answered as cross")
    expect(region(page, "The cell's images").locator(".tile")).to_have_attribute("title", "odd.png")

    page.locator(".band").nth(1).click()
    expect(region(page, "Promise an error rate")).to_contain_text("can't be promised")
    page.get_by_label("Promise", exact=True).select_option("at most 20% wrong")
    expect(page.locator(".chart .level")).to_have_count(1)

    service.client.delete(f"{path_of(page)}/support?label=circle").raise_for_status()
    go(page, "Ship")
    page.reload()
    compared = page.get_by_role("table", name="Versions side by side")
    expect(compared.locator("thead th")).to_have_text(["On the holdout", "Version 2", "Version 1"])
    expect(compared.locator("td strong").last).to_have_text(f"{accuracy:.0%}")
    press(page, "Restore version 1")
    press(page, "Restore")
    settled(page, "2 classes")
    press(page, "Tag version 3")
    expect(page.locator("dialog")).to_contain_text("It keeps today's holdout of 25 images")
    answer_dialog(page, "2 b")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("begins with a letter")
    answer_dialog(page, "production")
    expect(page.locator("pre").first).to_contain_text("version=production&max_error=0.2")

    def run(title, *interpreter):
        press(page, f"Copy: {title}")
        expect(page.get_by_role("button", name=f"Copy: {title}")).to_have_text("Copied")
        return subprocess.check_output(
            [*interpreter, page.evaluate("navigator.clipboard.readText()")], cwd=tmp_path, text=True
        )

    program("curl")
    assert json.loads(run("Classify with curl", "sh", "-c"))["predictions"][0]["label"] == "cross"
    assert run("Classify in Python", sys.executable, "-c").startswith("cross ")
    page.reload()
    expect(region(page, "Activity").get_by_role("img", name="2 queries")).to_be_visible()

    service.client.delete(f"{path_of(page)}/holdout").raise_for_status()
    page.reload()
    press(page, "Restore version 3")
    press(page, "Restore it with the holdout of production")
    expect(page.locator(".notices .warning")).to_contain_text("were put back")
    assert stored(page, service)["holdout_count"] == 25


def test_the_export_command_is_copied_over_plain_http_and_keeps_the_file_on_failure(page, keyed, tmp_path):
    keyed.client.put("/episodes/copied", files=shapes()).raise_for_status()
    page.goto(f"http://{OTHER_HOST}:{keyed.port}/#/episodes/copied/ship")
    answer_dialog(page, "secret")
    assert not page.evaluate("isSecureContext")
    press(page, "Copy: Export")
    expect(page.get_by_role("button", name="Copy: Export")).to_have_text("Copied")
    press(page, "Rename")
    page.keyboard.press("Control+v")
    command = page.locator("dialog input").input_value().replace(OTHER_HOST, "127.0.0.1")

    (exported := tmp_path / "episode.zip").write_text("mine")
    for key, status, start in (("wrong", 22, b"mine"), ("secret", 0, b"PK")):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=os.environ | {"FEWSIGHT_API_KEY": key}, capture_output=True
        )
        assert (done.returncode, exported.read_bytes()[: len(start)]) == (status, start)


def test_a_model_is_downloaded_and_its_snippet_answers_as_the_service_does(page, keyed, tmp_path):
    keyed.client.put("/episodes/taken", files=shapes()).raise_for_status()
    page.goto(f"{keyed.url}/#/episodes/taken/ship")
    answer_dialog(page, "secret")
    with page.expect_download() as download:
        press(page, "Download model.onnx")
    download.value.save_as(tmp_path / download.value.suggested_filename)
    write(tmp_path, {"photo.jpg": png("cross", 0)})
    snippet = region(page, "Take it away").locator("pre").text_content()
    decision, confidence = subprocess.check_output(
        [sys.executable, "-c", snippet], cwd=tmp_path, text=True
    ).split()
    (served,) = keyed.client.post("/episodes/taken/classify", content=png("cross", 0)).json()["predictions"]
    assert (decision, float(confidence)) == (
        str(served["decision"]),
        pytest.approx(served["confidence"], abs=0.02),
    )
