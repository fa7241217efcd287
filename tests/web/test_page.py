"""The page as a whole: keys, proxies and the reference."""

import re

import pytest
from playwright.sync_api import expect

from fewsight import Classifier
from tests.drawing import png
from tests.service.nginx import Nginx
from tests.web.browser import drop
from tests.web.steps import answer_dialog, go, labels, press, settled, shapes, write, zone
from tests.zips import make_zip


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
