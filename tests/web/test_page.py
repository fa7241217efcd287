"""The page as a whole: keys, keyboards, phones and proxies."""

import re

import pytest
from playwright.sync_api import expect

from fewsight import Classifier
from tests.drawing import png
from tests.rounding import same
from tests.service.nginx import Nginx
from tests.web.browser import drop
from tests.web.steps import answer_dialog, go, labels, press, region, settled, shapes, stored, write, zone
from tests.zips import make_zip, read_zip


def test_an_episode_is_renamed_listed_exported_imported_and_deleted(page, service, episode, tmp_path):
    press(page, "Rename")
    answer_dialog(page, "Formen & 形")
    expect(page).to_have_title("Formen & 形 · Fewsight")
    expect(page.get_by_role("button", name="Rename", exact=True)).to_be_focused()
    page.get_by_role("link", name="Episodes").click()
    page.get_by_role("link", name="Formen & 形").click()

    with page.expect_download() as download:
        press(page, "Export")
    download.value.save_as(exported := tmp_path / "exported.zip")
    with exported.open("rb") as file:
        assert [entry.label for entry in read_zip(file).entries] == ["circle", "circle", "cross", "cross"]

    press(page, "Delete")
    press(page, "Delete episode")
    expect(page.locator(".start")).to_contain_text("To import an episode")
    assert service.client.get(f"/episodes/{episode['id']}").status_code == 404
    drop(page.locator(".drop"), exported)
    expect(page).to_have_title("Formen & 形 · Fewsight")
    assert stored(page, service)["classes"] == same(episode["classes"])


def test_the_keyboard_alone_moves_and_removes_an_image(page, episode):
    def tab_to(name):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.title || document.activeElement.textContent") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    tab_to("circle0.png")
    tab_to("Move to…")
    page.keyboard.type("cross\n")
    expect(region(page, "cross").get_by_title("circle0.png")).to_be_focused()
    page.keyboard.press("Enter")
    tab_to("Remove image")
    expect(page.locator(".class .tile")).to_have_count(3)
    page.keyboard.press("Control+z")
    expect(page.locator(".class .tile")).to_have_count(4)


def test_a_phone_shows_one_panel_keeps_its_place_and_never_scrolls_sideways(page, service, episode):
    path = f"/episodes/{episode['id']}"
    service.client.post(f"{path}/holdout", files=shapes(seeds=[5])).raise_for_status()
    service.client.post(f"{path}/pool", files=shapes(seeds=[6])).raise_for_status()
    service.client.patch(
        path, json={"name": "n" * 100, "rename_classes": {"circle": "W" * 200}}
    ).raise_for_status()
    page.set_viewport_size({"width": 340, "height": 600})
    page.reload()
    expect(page.locator(".report .figure")).to_be_visible()
    page.evaluate("scrollTo(0, 400)")
    for tab, mark in [
        ("Classify", ".drop"),
        ("Label", ".offer img"),
        ("Check", ".chart"),
        ("Ship", ".command"),
    ]:
        page.get_by_role("link", name=tab).dispatch_event("click")
        expect(page.locator(f"{mark}:visible").first).to_be_visible()
        expect(region(page, "Examples")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.get_by_role("link", name="Examples").dispatch_event("click")
    expect(region(page, "Examples")).to_be_visible()
    assert page.evaluate("scrollY") == 400


def test_another_key_redraws_everything(page, keyed):
    keyed.client.put("/episodes/same?name=Acme", files=shapes()).raise_for_status()
    keyed.client.put("/episodes/same?name=Zeta", files=shapes(), headers={"Authorization": "Bearer other"})
    page.goto(f"{keyed.url}/#/episodes/same")
    answer_dialog(page, "wrong")
    expect(page.locator("dialog")).to_contain_text("did not accept that key")
    answer_dialog(page, "secret")
    expect(page.locator("h1")).to_have_text("Acme")

    page.route("**/episodes/same", lambda route: route.fulfill(status=401), times=1)  # the key was withdrawn
    press(page, "Delete")
    press(page, "Delete episode")
    answer_dialog(page, "other")
    expect(page.locator("h1")).to_have_text("Zeta")
    expect(page.locator("dialog")).to_have_count(0)
    assert keyed.client.get("/episodes/same", headers={"Authorization": "Bearer other"}).is_success


def test_only_the_thumbnails_in_view_are_fetched(page, keyed):
    body = make_zip({f"class {n // 10}/{n}.png": png("ring", n, 32) for n in range(300)})
    keyed.client.put("/episodes/big", content=body).raise_for_status()
    fetched = []
    page.on("response", lambda response: "/support/" in response.url and fetched.append(response.status))
    page.goto(f"{keyed.url}/#/episodes/big")
    answer_dialog(page, "secret")
    tiles = page.locator(".class .tile")
    expect(tiles).to_have_count(300)
    tiles.last.scroll_into_view_if_needed()
    expect(tiles.last.locator("img")).to_have_js_property("naturalWidth", 32)
    assert set(fetched) == {200}
    assert len(fetched) < 150
    page.get_by_label("Find a class").fill("CLASS 17")
    expect(labels(page)).to_have_text(["class 17"])


def test_a_busy_service_is_asked_again(page, episode):
    page.route("**/report", lambda route: route.fulfill(status=429, headers={"Retry-After": "0.1"}), times=2)
    page.reload()
    expect(page.locator(".figure strong")).to_have_text("100%")


def test_it_works_under_a_proxys_prefix(page, service, tmp_path):
    with Nginx(tmp_path / "nginx", service.url, "/ml/fewsight") as proxy:
        page.goto(f"{proxy.url}/")
        write(tmp_path, {f"set/{shape}/1.png": png(shape) for shape in ("ring", "dots")})
        drop(page.locator(".drop"), tmp_path / "set")
        settled(page, "2 examples")
        drop(zone(page, "Classify"), tmp_path / "set/ring/1.png")
        expect(page.locator(".answer h3")).to_have_text("ring")
        go(page, "Ship")
        expect(page.locator("pre").first).to_contain_text(re.compile("/ml/fewsight/episodes/"))


def test_the_reference_describes_every_route_and_schema(page, service):
    document = service.client.get("/openapi.json").json()
    page.get_by_role("link", name="Reference").click()
    routes = {f"{method.upper()}{path}" for path, item in document["paths"].items() for method in item}
    expect(page.locator(".route")).to_have_count(len(routes))
    assert set(page.locator(".route").all_text_contents()) == routes
    expect(page.locator("section", has_text="/classify").first).to_contain_text("unknown_below")
    expect(page.get_by_label("Example")).to_have_count(len(routes))
    targets = page.locator("main a").evaluate_all("links => links.map((link) => link.hash.slice(1))")
    assert set(targets) <= set(page.locator("[id]").evaluate_all("all => all.map((one) => one.id)"))


def test_the_page_is_served_under_a_strict_policy(service):
    for path in ("/", "/docs"):
        assert service.client.get(path).headers["content-security-policy"].startswith("default-src 'none'")
    for path in (
        "/static/ui",
        "/static/nothing.js",
        "/static/..%2F__init__.py",
        "/static/example/nothing.png",
    ):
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
