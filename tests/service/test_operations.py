import json
import socket

from tests.servers import wait_until
from tests.service.helpers import ALWAYS_LOCAL, classify, create, metric, refused


def log_line(service, request_id):
    wait_until(lambda: request_id in service.log)
    return json.loads(next(line for line in service.log.splitlines() if request_id in line))


def test_a_response_and_its_log_line_share_a_request_id(service):
    response = service.client.get("/episodes/nowhere", headers={"X-Request-ID": 'not "usable"'})
    expected = {"route": "/episodes/{id}", "status": 404, "code": "episode_not_found", "tenant": "default"}
    assert expected.items() <= log_line(service, response.headers["x-request-id"]).items()

    response = service.client.get("/episodes", headers={"X-Request-ID": "from-the-proxy"})
    assert response.headers["x-request-id"] == "from-the-proxy"
    assert log_line(service, "from-the-proxy")["status"] == 200


def test_routing_and_protocol_errors_are_problems_too(service):
    refused(service.client.get("/nowhere"), 404, "not_found")
    response = service.client.post("/episodes/a")
    refused(response, 405, "method_not_allowed")
    assert set(response.headers["allow"].split(", ")) == {"GET", "HEAD", "PUT", "PATCH", "DELETE"}
    with (
        socket.create_connection(("127.0.0.1", service.port)) as connection,
        connection.makefile("rb") as reply,
    ):
        connection.sendall("GET /episodes?label=Grünfink HTTP/1.1\r\n\r\n".encode())
        assert json.loads(reply.read().partition(b"\r\n\r\n")[2])["code"] == "invalid_http"


def test_metrics_count_the_work_and_hold_no_ids_or_labels(client):
    series = [
        ("fewsight_request_duration_seconds_count", {"route": "/episodes/{id}/classify", "status": "200"}),
        ("fewsight_predictions_total", {"method": "icrl", "stage": "local"}),
        ("fewsight_reliability_count", {}),
        ("fewsight_confidence_count", {}),
        ("fewsight_support_images_total", {}),
        ("fewsight_batch_size_sum", {}),
        ("fewsight_cache_lookups_total", {"cache": "state", "result": "hit"}),
    ]
    before = [metric(client, name, **labels) for name, labels in series]
    path = create(client)
    classify(client, path, tau0=ALWAYS_LOCAL)
    client.request("PURGE", path + "/circle")
    after = [metric(client, name, **labels) for name, labels in series]
    assert [new - old for new, old in zip(after, before, strict=True)] == [1, 2, 2, 2, 4, 6, 1]

    for step in ("decode", "queue", "encode", "fit", "predict", "store"):
        assert metric(client, "fewsight_step_duration_seconds_count", step=step) > 0
    assert metric(client, "fewsight_store_memory_bytes") > 0
    text = client.get("/metrics").text
    assert not any(word in text for word in (path.rpartition("/")[2], "circle", "PURGE"))


def test_head_gives_the_status_and_headers_of_get_without_the_body(client):
    path = create(client)
    for target in (path, "/", "/healthz", "/episodes/missing"):
        got, head = client.get(target), client.head(target)
        assert (head.status_code, head.content) == (got.status_code, b"")
        for name in ("content-type", "content-length", "etag"):
            assert head.headers.get(name) == got.headers.get(name)
    assert client.head(f"{path}/classify").status_code == 405
    assert metric(client, "fewsight_request_duration_seconds_count", http_method="HEAD", status="200") >= 2
