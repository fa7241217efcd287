import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fewsight_service.settings import Settings, SettingsError
from tests.deploy.files import MONITORING, ROOT, compose, image_environment, instructions, prometheus_config
from tests.servers import wait_until

VARIANTS = [(), ("docker-compose.gpu.yml",)]
SETTINGS = {f"FEWSIGHT_{name.upper()}" for name in Settings.model_fields}


@pytest.fixture
def settings_in_the_image(monkeypatch):
    def load(**given):
        variables = {name: value for name, value in image_environment().items() if "FEWSIGHT" in name} | given
        assert set(variables) <= SETTINGS
        for name in SETTINGS:
            monkeypatch.setenv(name, variables.get(name, ""))
        return Settings.load()

    return load


def test_the_image_starts_only_with_a_redis_and_a_choice_about_keys(settings_in_the_image):
    with pytest.raises(SettingsError, match="FEWSIGHT_REDIS_URL"):
        settings_in_the_image(FEWSIGHT_API_KEYS="acme:key")
    with pytest.raises(SettingsError, match="FEWSIGHT_API_KEYS"):
        settings_in_the_image(FEWSIGHT_REDIS_URL="redis://redis")


def test_no_shell_stands_between_a_signal_and_the_service():
    assert [json.loads(line) for line in instructions("(?:ENTRYPOINT|CMD)")] == [["fewsight"], ["serve"]]


def test_the_cuda_image_looks_for_the_driver_where_gke_mounts_it():
    assert "/usr/local/nvidia/lib64" in image_environment()["LD_LIBRARY_PATH"].split(":")


def test_every_install_from_an_index_is_pinned():
    installs = [line for line in instructions("RUN") if "pip install" in line and ".whl" not in line]
    assert installs
    assert all("--constraint /opt/fewsight/constraints.txt" in line for line in installs)


def test_the_health_check_follows_readiness(store, replicas):
    _, *arguments = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])

    def check():
        environment = {"FEWSIGHT_PORT": str(replicas[0].port)}
        return subprocess.run([sys.executable, *arguments], env=environment).returncode

    assert check() == 0
    store.kill()
    try:
        assert check() == 1
    finally:
        store.start()
        wait_until(lambda: all(replica.client.get("/readyz").is_success for replica in replicas))


@pytest.mark.parametrize("overrides", VARIANTS)
def test_compose_gives_the_service_settings_that_it_accepts(overrides, settings_in_the_image):
    service = compose(*overrides)["services"]["fewsight"]
    settings = settings_in_the_image(**service["environment"])
    (job,) = prometheus_config("compose.yml")["scrape_configs"]
    (scraped,) = job["dns_sd_configs"]

    assert settings.port == service["ports"][0]["target"] == scraped["port"] == int(*instructions("EXPOSE"))
    assert scraped["names"] == ["fewsight"]
    minutes, seconds = map(int, re.findall(r"\d+", service["stop_grace_period"]))
    assert 60 * minutes + seconds > settings.drain_seconds


@pytest.mark.parametrize("overrides", VARIANTS)
def test_compose_publishes_on_loopback_and_mounts_files_that_exist(overrides):
    services = compose(*overrides)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    for service in services:
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or Path(volume["source"]).exists()


def test_the_gpu_override_builds_the_cuda_stage_and_reserves_a_gpu():
    service = compose(*VARIANTS[1])["services"]["fewsight"]
    assert f"base AS {service['build']['args']['VARIANT']}" in instructions("FROM")
    assert service["environment"]["FEWSIGHT_DEVICE"] == "cuda"
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_deployment_page_and_the_alerts_name_only_settings_that_exist():
    text = (ROOT / "docs/deployment.md").read_text() + (MONITORING / "prometheus/alerts.yml").read_text()
    assert set(re.findall(r"FEWSIGHT_\w+", text)) <= SETTINGS | {"FEWSIGHT_CPU_PRECISION"}  # the core's
