import math
import re
import time
from pathlib import Path

import pytest
import yaml

from fewsight_service.telemetry import metrics
from tests.deploy.containers import Prometheus
from tests.deploy.files import ROOT, alerts, dashboards, prometheus_config, run
from tests.drawing import png
from tests.servers import wait_until

PANELS = {panel["title"]: panel for dashboard in dashboards() for panel in dashboard["panels"]}
ROUNDS = 2


def queries(title, instance=".*"):
    """As Grafana would send them."""
    return [
        target["expr"].replace("$instance", instance).replace("$__rate_interval", "5m")
        for target in PANELS[title]["targets"]
    ]


def send_traffic(client, method):
    support = [(shape, (f"{n}.png", png(shape, n))) for shape in ("circle", "cross") for n in range(3)]
    episode = client.post("/episodes", params={"method": method}, files=support).raise_for_status().json()
    for tau0 in (1, 1e9):  # the global stage, then the local one
        url = f"/episodes/{episode['id']}/classify"
        client.post(url, params={"tau0": tau0}, content=png("circle", 7)).raise_for_status()
    assert client.get("/episodes/missing").status_code == 404


@pytest.fixture(scope="module")
def prometheus(replicas, tmp_path_factory):
    """Has scraped both replicas after each round of traffic, as a rate needs two samples."""
    with Prometheus(tmp_path_factory.mktemp("prometheus"), replicas) as server:
        for _ in range(ROUNDS):
            for replica, method in zip(replicas, ("icrl", "ipn"), strict=True):
                send_traffic(replica.client, method)
            (now,) = server.values("vector(time())")
            wait_until(lambda now=now: len(server.values(f"timestamp(up) > {now}")) == len(replicas), 60)
        assert server.values("up") == [1, 1]
        yield server


@pytest.mark.parametrize("title", [title for title in PANELS if not title.startswith("GPU")])
def test_every_query_of_a_panel_returns_data(prometheus, title):
    for query in queries(title):
        assert any(map(math.isfinite, prometheus.values(query))), query


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_follows_the_choice_of_replicas(prometheus, title):
    for target, query in zip(PANELS[title]["targets"], queries(title, instance="none"), strict=True):
        assert target["expr"].count("fewsight_") == target["expr"].count('instance=~"$instance"')
        assert prometheus.values(query) == []


def test_panels_add_up_the_replicas_but_count_their_one_store_once(prometheus):
    (each,) = set(prometheus.values("fewsight_store_memory_limit_bytes"))
    assert prometheus.values(queries("Redis memory")[1]) == [each]
    assert prometheus.values(queries("Replicas by checkpoint")[0]) == [2]
    now = time.time()  # a rate moves with each scrape
    added = prometheus.values("rate(fewsight_support_images_total[5m])", time=now)
    assert min(added) > 0
    assert prometheus.values(queries("Support images")[0], time=now) == [pytest.approx(sum(added), rel=0.1)]


def test_quantiles_come_from_buckets_summed_over_replicas():
    for query in [query for title in PANELS for query in queries(title)] + [a["expr"] for a in alerts()]:
        if "histogram_quantile" in query:
            assert re.match(r"histogram_quantile\([\d.]+, sum by \(le\b", query), query


def test_the_gpu_queries_name_gauges_that_the_service_declares(replicas):
    text = str([*PANELS.values(), *alerts()])
    declared = re.findall(r"# TYPE (fewsight_gpu_\w+) gauge", replicas[0].client.get("/metrics").text)
    assert set(re.findall(r"fewsight_gpu_\w+", text)) == set(declared) != set()


def test_the_buckets_resolve_a_gpus_answer_and_a_long_upload():
    for seconds in (0.002, 120):
        assert len([bound for bound in metrics.SECONDS if seconds / 2.5 <= bound <= seconds * 2.5]) >= 3


def test_the_autoscalers_metrics_have_a_value_for_each_pod(prometheus):
    folder = ROOT / "k8s/overlays/gpu"
    rules = yaml.safe_load((folder / "prometheus-adapter.yaml").read_text())["rules"]["custom"]
    wanted = yaml.safe_load((folder / "scaling.yaml").read_text())["spec"]["metrics"]
    assert [rule["name"]["as"] for rule in rules] == [metric["pods"]["metric"]["name"] for metric in wanted]
    for rule in rules:
        query = (
            rule["metricsQuery"]
            .replace("<<.Series>>", rule["seriesQuery"])
            .replace("<<.GroupBy>>", "pod")
            .replace("<<.LabelMatchers>>", 'namespace="fewsight",pod=~"pod-0|pod-1"')
        )
        assert [0 <= value <= 1 for value in prometheus.values(query)] == [True, True]


def test_the_alerts_select_series_that_exist_and_none_fires(prometheus):
    for rule in alerts():
        # A healthy service has no 5xx, and this one has no GPU.
        expression = rule["expr"].replace('"5.."', '"4.."')
        for selector in re.findall(r'fewsight_(?!gpu)\w+(?:\{(?:[^}"]|"[^"]*")*\})?', expression):
            assert prometheus.values(selector), selector
    (group,) = prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(alerts())
    assert prometheus.values('ALERTS{alertstate="firing"}') == []


@pytest.mark.parametrize("name", ["compose.yml", "kubernetes.yml"])
def test_promtool_accepts_the_configuration_and_its_rules(name, tmp_path):
    config = prometheus_config(name)
    config["scrape_configs"][0].pop("kubernetes_sd_configs", None)  # Debian builds Prometheus without it
    (tmp_path / name).write_text(yaml.safe_dump(config))
    output = run("promtool", "check", "config", "--lint-fatal", tmp_path / name)
    assert f"{len(alerts())} rules found" in output


def test_each_alert_fires_when_it_should_and_says_what_to_do():
    cases = Path(__file__).with_name("alerts.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    for rule in alerts():
        assert f'alertname="{rule["alert"]}"' in cases.read_text()
        assert rule["annotations"].keys() == {"summary", "action"}
