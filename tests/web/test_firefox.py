"""The page in Firefox, over plain HTTP. Its driver can't drag from the desktop, so drops carry chosen files."""

import signal

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.drawing import png
from tests.programs import program
from tests.servers import Service, free_port
from tests.service.helpers import write_checkpoint
from tests.web.browser import OTHER_HOST, PATIENCE
from tests.web.steps import shapes, write
from tests.zips import make_zip

_QUIET = {
    "network.dns.localDomains": OTHER_HOST,
    "network.proxy.type": 0,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "dom.security.https_first": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}
_ADD_A_CHOOSER = """
    return document.body.appendChild(
        Object.assign(document.createElement("input"), { type: "file", multiple: true }));"""
_DROP = """
    const [input, zone] = arguments, dataTransfer = new DataTransfer();
    for (const file of input.files) dataTransfer.items.add(file);
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    input.remove();"""


class Firefox(webdriver.Firefox):
    def until(self, condition):
        return WebDriverWait(self, PATIENCE / 1000, 0.05, [WebDriverException]).until(lambda _: condition())

    def find(self, selector, text=""):
        def found():
            return next(
                (
                    each
                    for each in self.find_elements("css selector", selector)
                    if each.is_displayed() and text in each.text
                ),
                None,
            )

        return self.until(found)

    def press(self, selector, text=""):
        self.until(lambda: self.find(selector, text).click() or True)

    def type(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def drop(self, *paths, panel="New episode"):
        zone = self.find(f'[aria-label="{panel}"] .drop')
        chooser = self.execute_script(_ADD_A_CHOOSER)
        chooser.send_keys("\n".join(map(str, paths)))
        self.execute_script(_DROP, chooser, zone)


@pytest.fixture
def firefox(monkeypatch):
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox")
    options.add_argument("-headless")
    for name, value in _QUIET.items():
        options.set_preference(name, value)
    with Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as driver:
        driver.set_window_size(1300, 1400)
        yield driver


def test_the_whole_job(firefox, keyed, tmp_path):
    def zipped(name, seeds, more=()):
        return write(
            tmp_path,
            {
                name: make_zip(
                    {f"{label}/{file}": data for label, (file, data) in shapes(seeds=seeds)} | dict(more)
                )
            },
        )

    firefox.get(f"http://{OTHER_HOST}:{keyed.port}/")
    firefox.find("dialog input").send_keys("secret", Keys.ENTER)
    firefox.find("section", "Each is one classifier")
    firefox.until(lambda: not firefox.find_elements("css selector", "dialog"))
    firefox.drop(*zipped("Formen ü.zip", range(3), {"stray.png": png("ring"), "cross/bad.png": b"text"}))
    firefox.find(".heading", "2 classes · 6 examples · 1 to label")
    firefox.find(".warning", "bad.png was left out")

    firefox.drop(*write(tmp_path, {"q.png": png("cross", 9)}), panel="Classify")
    firefox.find(".answer .tile img")
    firefox.refresh()
    firefox.press(".answer button", "Correct it")
    firefox.find("dialog input").send_keys("Größe", Keys.ENTER)
    firefox.find(".class h3", "Größe")

    firefox.press(".tabs a", "Label")
    firefox.find(".offer:not([aria-busy])", "stray.png")
    firefox.type("2", "u")
    firefox.find(".dock", "Added q.png")
    firefox.find(".offer:not([aria-busy])", "stray.png")
    firefox.type("1")
    firefox.find(".dock", "Moved stray.png to circle")
    firefox.find(".heading", "8 examples")
    firefox.press(".tabs a", "Camera")
    firefox.find(".warning", "only over HTTPS")

    firefox.press(".tabs a", "Examples")
    firefox.press("option", "circle")
    firefox.find(".badge", "Normal")
    firefox.press('.class [title="cross0.png"]')
    firefox.find("dialog .heat")
    ActionChains(firefox).drag_and_drop_by_offset(firefox.find(".marks"), 60, 40).perform()
    firefox.press("dialog button", "Save the boxes")
    firefox.find(".dock", "Marked cross0.png")
    firefox.until(lambda: not firefox.find_elements("css selector", "dialog"))

    firefox.press(".tabs a", "Check")
    firefox.drop(*zipped("check.zip", range(10, 14)), panel="Check")
    firefox.press(".matrix button")
    firefox.find(".gallery .tile img")

    firefox.press(".tabs a", "Ship")
    firefox.find("table", "On the holdout")
    firefox.press('[aria-label="Copy: Export"]')
    firefox.find(".command button", "Copied")
    firefox.press(".heading button", "Rename")
    (pasted := firefox.find("dialog input")).send_keys(Keys.CONTROL, "a", "v")
    assert pasted.get_property("value").startswith("curl --fail -H")

    firefox.get(firefox.current_url.replace(OTHER_HOST, "127.0.0.1").replace("/ship", "/camera"))
    firefox.find("dialog input").send_keys("secret", Keys.ENTER)
    firefox.press("button", "Start the camera")
    firefox.find(".layer .heat")
    ActionChains(firefox).click_and_hold(firefox.find("button.hold", "cross")).perform()
    firefox.find("p", "frames taken")
    ActionChains(firefox).release().perform()
    firefox.until(lambda: "images to cross" in (text := firefox.find(".dock").text) and "Saving" not in text)


def test_a_slip_is_undone_while_the_service_is_slow_or_down(firefox, tmp_path):
    def examples():
        return [len(each["support"]) for each in service.client.get("/episodes/pile").json()["classes"]]

    def offered():
        return firefox.find(".offer:not([aria-busy]) .name").text

    with Service(tmp_path, checkpoint=write_checkpoint(tmp_path / "tiny"), port=free_port()) as service:
        service.client.put("/episodes/pile", files=shapes()).raise_for_status()
        service.client.post("/episodes/pile/pool", files=shapes(["ring"], range(4))).raise_for_status()
        firefox.get(f"{service.url}/#/episodes/pile/label")
        first = offered()
        firefox.type("1")
        firefox.find(".heading", "5 examples")

        slip = offered()
        service.process.send_signal(signal.SIGSTOP)
        firefox.type("2", "u")
        service.process.send_signal(signal.SIGCONT)
        firefox.until(lambda: service.client.get("/episodes/pile").json()["version"] == 4)
        firefox.find(".offer:not([aria-busy]) .name", slip)
        assert examples() == [3, 2]

        service.stop()
        firefox.type("u")
        firefox.find('[role="alert"]', "has not been undone yet")
        service.start()
        firefox.type("u")
        firefox.find(".heading", "4 examples")
        assert (offered(), examples()) == (first, [2, 2])
