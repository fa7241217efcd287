import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from fewsight import Classifier
from fewsight.config import BackboneConfig, ModelConfig
from fewsight.model.checkpoint import save_checkpoint
from fewsight.model.network import Network
from tests.drawing import png, write_classes
from tests.servers import Service
from tests.web.browser import drop, try_example
from tests.zips import make_zip, read_zip


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def answer_dialog(page, text):
    page.locator("dialog input").fill(text)
    page.keyboard.press("Enter")


def labels(page):
    return page.locator(".class h3")


def stored(page, service):
    """The open episode as the API has it."""
    return service.client.get(page.url.partition("#")[2]).json()


@pytest.fixture
def episode(page, service):
    """Opens an episode of two circles and two crosses."""
    files = [(shape, (f"{shape}{n}.png", png(shape, n))) for shape in ("circle", "cross") for n in range(2)]
    episode = service.client.post("/episodes?name=Shapes", files=files).json()
    page.goto(f"{service.url}/#/episodes/{episode['id']}")
    expect(page.locator(".tile")).to_have_count(4)
    return episode


def test_the_example_shows_its_misfiled_image_and_one_click_moves_it(page):
    try_example(page)
    expect(page.locator(".answer h3")).to_have_text(["bolt", "gear", "nut", "spring", "Unknown"])
    expect(page.locator(".answer").first.get_by_role("img", name="bolt-")).to_have_count(3)
    expect(page.locator(".tile.suspect")).to_have_attribute("title", "misfiled.png")
    expect(page.locator(".accuracy strong")).to_have_text("95%")
    press(page, "nut taken for spring")
    expect(labels(page)).to_have_text(["nut", "spring"])

    page.locator(".tile.suspect").click()
    press(page, "Move to spring")
    expect(page.locator(".accuracy strong")).to_have_text("100%")
    expect(page.get_by_role("region", name="spring").get_by_title("misfiled.png")).to_be_focused()


def test_a_dropped_folder_becomes_an_episode_and_bad_files_are_named(page, service, tmp_path):
    folder = write_classes(tmp_path / "my shapes", ("circle", "cross"), count=7)
    (folder / "cross/broken.png").write_bytes(b"text")
    (folder / "notes.txt").touch()
    (folder / "circle/.hidden.png").touch()
    drop(page.locator(".drop"), folder)
    expect(page.locator(".episode h1")).to_have_text("my shapes")
    expect(labels(page)).to_have_text(["circle", "cross"])
    expect(page.locator(".warning li")).to_have_text(
        [re.compile("notes.txt"), re.compile("broken.png was left")]
    )
    assert stored(page, service)["image_count"] == 14


def test_labels_and_file_names_stay_text(page, service, tmp_path):
    names = ['12" pizza', "100%22", "<img src=x onerror=alert(1)>", "__proto__", "寿司"]
    for seed, name in enumerate(names):
        (tmp_path / name).mkdir()
        (tmp_path / name / "<b>é.png").write_bytes(png("ring", seed))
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


def test_loose_images_get_a_label_and_a_legacy_zip_its_encoding(page, tmp_path):
    (tmp_path / "ring.png").write_bytes(png("ring"))
    (tmp_path / "old.zip").write_bytes(make_zip({"Grünfink\\a.png": png("dots")}, encoding="cp850", system=0))
    drop(page.locator(".drop"), tmp_path / "ring.png")
    answer_dialog(page, "ring")
    drop(page.locator(".support .drop"), tmp_path / "old.zip")
    answer_dialog(page, "cp850")
    expect(labels(page)).to_have_text(["ring", "Grünfink"])

    (tmp_path / "ring.png").write_bytes(png("ring", 1))
    drop(page.get_by_role("region", name="ring"), tmp_path / "ring.png")
    expect(page.get_by_role("region", name="ring").locator(".tile")).to_have_count(2)


def test_errors_appear_beside_their_cause(page, service, episode, tmp_path):
    (tmp_path / "cut.zip").write_bytes(make_zip(["cat/a.png"])[:-5])
    drop(page.locator(".support .drop"), tmp_path / "cut.zip")
    expect(page.locator(".support").get_by_role("alert")).to_contain_text("The zip is damaged")

    (tmp_path / "empty.png").touch()
    drop(page.locator(".queries .drop"), tmp_path / "empty.png")
    expect(page.get_by_role("article", name="empty.png")).to_contain_text("The file is empty.")

    press(page, "Rename circle")
    answer_dialog(page, "x" * 201)
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("200")

    page.goto(f"{service.url}/#/episodes/gone")
    expect(page.get_by_role("alert")).to_have_text(service.client.get("/episodes/gone").json()["detail"])


def test_a_corrected_answer_joins_the_support_and_is_answered_anew(page, episode, tmp_path):
    (tmp_path / "q.png").write_bytes(png("stripes"))
    drop(page.locator(".queries .drop"), tmp_path / "q.png")
    press(page, "Correct it: q.png")
    answer_dialog(page, "stripes")
    expect(page.get_by_role("region", name="stripes").get_by_title("q.png")).to_be_visible()
    expect(page.locator(".answer h3")).to_have_text("stripes")


def test_an_answer_says_when_the_local_stage_decided(page, service, tmp_path):
    twins = [(label, ("ring.png", png("ring"))) for label in ("one", "other")]
    page.goto(f"{service.url}/#{service.client.post('/episodes', files=twins).headers['location']}")
    (tmp_path / "queries.zip").write_bytes(make_zip({"q.png": png("ring", 1)}))
    drop(page.locator(".queries .drop"), tmp_path / "queries.zip")
    expect(page.get_by_role("article", name="q.png")).to_contain_text("decided by the local stage")


def test_an_episode_is_renamed_listed_exported_and_deleted(page, service, episode):
    page.get_by_label("Method").select_option("ipn")
    press(page, "Rename")
    answer_dialog(page, "Formen & 形")
    expect(page).to_have_title("Formen & 形 · Fewsight")
    assert stored(page, service)["method"] == "ipn"
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("link", name="Formen & 形").click()

    with page.expect_download() as download:
        press(page, "Export")
    with download.value.path().open("rb") as file:
        assert [entry.label for entry in read_zip(file).entries] == ["circle", "circle", "cross", "cross"]

    press(page, "Delete")
    press(page, "Delete episode")
    expect(page.get_by_role("button", name="Try an example")).to_be_visible()
    assert service.client.get(f"/episodes/{episode['id']}").status_code == 404


def test_renaming_onto_another_class_asks_before_it_merges(page, episode):
    press(page, "Rename circle")
    answer_dialog(page, "cross")
    press(page, "Merge")
    expect(labels(page)).to_have_text(["cross"])
    expect(page.locator(".tile")).to_have_count(4)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_copied_curl_command_works(page, episode, tmp_path):
    press(page, "curl")
    press(page, "Copy: Classify an image")
    expect(page.get_by_text("Copied")).to_be_visible()
    (tmp_path / "photo.jpg").write_bytes(png("cross", 9))
    command = page.evaluate("navigator.clipboard.readText()")
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(result.stdout)["predictions"][0]["label"] == "cross"


def test_the_keyboard_alone_moves_and_removes_an_image(page, episode):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.title || document.activeElement.textContent") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    tab_to("circle0.png")
    page.keyboard.type("cross\n")
    expect(page.get_by_role("region", name="cross").get_by_title("circle0.png")).to_be_focused()
    page.keyboard.press("Enter")
    tab_to("Remove image")
    expect(page.locator(".tile")).to_have_count(3)


def test_a_phone_shows_one_panel_at_a_time_and_never_scrolls_sideways(page, service, episode):
    changes = {"name": "n" * 100, "rename_classes": {"circle": "W" * 200}}
    service.client.patch(f"/episodes/{episode['id']}", json=changes).raise_for_status()
    page.set_viewport_size({"width": 340, "height": 700})
    page.reload()
    for tab, shown, hidden in [("Classify", ".queries", ".support"), ("Support", ".support", ".queries")]:
        press(page, tab)
        expect(page.locator(shown)).to_be_visible()
        expect(page.locator(hidden)).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_with_keys_the_page_asks_for_one_and_fetches_only_the_thumbnails_in_view(page, tmp_path):
    save_checkpoint(
        Network(ModelConfig(backbone=BackboneConfig(name="conv4", image_size=32))), tmp_path / "tiny"
    )
    with Service(tmp_path, checkpoint=tmp_path / "tiny", api_keys="acme:secret") as service:
        body = make_zip({f"class {n // 10}/{n}.png": png("ring", n, 32) for n in range(300)})
        service.client.put("/episodes/big", content=body, headers={"Authorization": "Bearer secret"})
        fetched = []
        page.on("response", lambda response: "/support/" in response.url and fetched.append(response.status))

        page.goto(f"{service.url}/#/episodes/big")
        answer_dialog(page, "wrong")
        expect(page.locator("dialog")).to_contain_text("did not accept that key")
        answer_dialog(page, "secret")
        expect(page.locator(".tile")).to_have_count(300)
        page.locator(".tile").last.scroll_into_view_if_needed()
        expect(page.locator(".tile").last.locator("img")).to_have_js_property("naturalWidth", 32)
        assert set(fetched) == {200}
        assert len(fetched) < 150

        page.get_by_label("Find a class").fill("CLASS 17")
        expect(labels(page)).to_have_text(["class 17"])


def test_a_busy_service_is_asked_again(page, episode):
    page.route("**/report", lambda route: route.fulfill(status=429, headers={"Retry-After": "0.1"}), times=2)
    page.reload()
    expect(page.locator(".accuracy strong")).to_have_text("100%")


def test_the_reference_describes_every_route_and_schema(page, service):
    document = service.client.get("/openapi.json").json()
    page.get_by_role("link", name="Reference").click()
    routes = {f"{method.upper()}{path}" for path, item in document["paths"].items() for method in item}
    expect(page.locator(".route")).to_have_count(len(routes))
    assert set(page.locator(".route").all_text_contents()) == routes
    expect(page.locator("section", has_text="/classify").first).to_contain_text("unknown_below")
    targets = page.locator("main a").evaluate_all("links => links.map((link) => link.hash.slice(1))")
    assert set(targets) <= set(page.locator("[id]").evaluate_all("all => all.map((one) => one.id)"))


def test_the_page_is_served_under_a_strict_policy(service):
    for path in ("/", "/docs"):
        assert service.client.get(path).headers["content-security-policy"].startswith("default-src 'none'")
    for path in ("/static/nothing.js", "/static/..%2F__init__.py", "/static/example/nothing.png"):
        assert service.client.get(path).status_code == 404


def test_the_library_answers_as_the_service_does(service, tmp_path, monkeypatch):
    monkeypatch.setattr("fewsight.model.cache.cache_dir", lambda: tmp_path)
    files = {f"{shape}/{n}.png": png(shape, n % 3, 400) for shape in ("ring", "circle") for n in range(4)}
    (tmp_path / "support.zip").write_bytes(make_zip(files))
    episode = service.client.post("/episodes", content=make_zip(files)).json()
    served = service.client.post(f"/episodes/{episode['id']}/classify", content=png("ring", 9)).json()

    classifier = Classifier.from_folder(tmp_path / "support.zip", device="cpu")
    prediction = classifier.classify(png("ring", 9))
    weights = [image["weight"] for group in episode["classes"] for image in group["support"]]
    assert [image.weight for image in classifier.support] == pytest.approx(weights, abs=1e-4)
    for name in ("label", "confidence", "familiarity"):
        assert getattr(prediction, name) == pytest.approx(served["predictions"][0][name], abs=1e-4)
