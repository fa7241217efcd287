"""Files as people hand them to the page."""

import re
from hashlib import sha256
from io import BytesIO
from zipfile import ZipFile

from playwright.sync_api import expect

from tests.data_sets import mvtec
from tests.drawing import png, write_classes
from tests.web.browser import drop
from tests.web.steps import (
    answer_dialog,
    labels,
    path_of,
    press,
    region,
    settled,
    shapes,
    stored,
    write,
    zone,
)
from tests.zips import make_zip

SET = {
    "circle/1.png": png("circle", 1),
    "circle/.hidden.png": b"",
    "cross/1.png": png("cross", 1),
    "cross/broken.png": b"text",
    "notes.txt": b"",
    "stray.png": png("ring"),
}


def test_a_folder_and_its_zip_give_one_version_of_the_same_episode(page, service, tmp_path):
    write(tmp_path / "my shapes", SET)
    write(tmp_path, {"my shapes.zip": make_zip(SET)})
    made = []
    for name in ("my shapes", "my shapes.zip"):
        page.get_by_role("link", name="Episodes").click()
        drop(page.locator(".start .drop"), tmp_path / name)
        settled(page, "2 classes · 2 examples · 1 to label")
        expect(page.locator(".episode h1")).to_have_text("my shapes")
        expect(page.locator(".warning li")).to_have_text(
            list(map(re.compile, ["notes.txt", "stray.png", "broken.png was left"]))
        )
        made.append(stored(page, service))
    assert made[0]["id"] != made[1]["id"]
    for episode in made:
        assert episode["version"] == 1
        assert [
            (group["label"], [each["digest"] for each in group["support"]]) for group in episode["classes"]
        ] == [(label, [sha256(SET[f"{label}/1.png"]).hexdigest()]) for label in ("circle", "cross")]


def test_an_unpacked_export_keeps_its_options_ids_boxes_and_holdout(page, service, tmp_path):
    def as_stored(path):
        episode = service.client.get(path).json()
        images = [
            (group["label"], image["id"], image["digest"], image["boxes"])
            for group in episode["classes"]
            for image in group["support"]
        ]
        return episode["name"], episode["normal"], episode["holdout_count"], images

    made = service.client.post("/episodes?name=Parts&normal=circle", files=shapes(seeds=[0]))
    path, box = made.headers["location"], {"boxes": [[0.1, 0.2, 0.5, 0.6]]}
    service.client.patch(f"{path}/support/{made.json()['added'][1]}", json=box).raise_for_status()
    service.client.post(f"{path}/holdout", files=shapes(seeds=[1])).raise_for_status()
    ZipFile(BytesIO(service.client.get(f"{path}/export").content)).extractall(tmp_path / "unpacked")
    drop(page.locator(".drop"), tmp_path / "unpacked")
    expect(page.get_by_label("Normal class")).to_have_value("circle")
    assert path_of(page) != path
    assert as_stored(path_of(page)) == as_stored(path)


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
    expect(page.get_by_role("alert")).to_contain_text("cut.zip: The zip is damaged or cut short")
    press(page.get_by_role("alert"), "Dismiss")
    expect(page.get_by_role("alert")).to_have_count(0)
    drop(region(page, "ring"), tmp_path / "cut.zip", *write(tmp_path, {"beside.png": png("ring", 2)}))
    expect(region(page, "ring").locator(".tile")).to_have_count(3)
    expect(page.locator(".warning")).to_contain_text("cut.zip was left out. The zip is damaged")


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
    episode = stored(page, service)
    assert (episode["holdout_count"], episode["version"]) == (2, 1)


def test_a_normal_class_comes_from_the_data_set_or_is_asked_for(page, service, tmp_path):
    write(tmp_path, {path: data for path, data in mvtec().items() if "mask" not in path})
    drop(page.locator(".drop"), tmp_path / "plate")
    expect(page.get_by_label("Normal class")).to_have_value("good")
    assert stored(page, service)["holdout_count"] == 2

    page.get_by_role("link", name="Episodes").click()
    page.get_by_label("Find defects").check()
    drop(page.locator(".drop"), write_classes(tmp_path / "seals", ("ring", "dots"), count=1))
    press(page.get_by_role("dialog", name="Which class has no defects?"), "ring")
    expect(page.get_by_label("Normal class")).to_have_value("ring")
    assert stored(page, service)["version"] == 1
