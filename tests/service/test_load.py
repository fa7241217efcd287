"""Too many clients, clients that stall or leave, and SIGTERM."""

import socket
from contextlib import ExitStack
from http.client import HTTPResponse

import psutil
import pytest
from PIL import Image

from tests.drawing import encode
from tests.rounding import same
from tests.servers import PATIENCE, Service, wait_until
from tests.service.helpers import (
    begin,
    classify,
    create,
    files,
    metric,
    ok,
    png,
    refused,
    status_of,
    together,
)
from tests.zips import make_zip

QUERY = png("ring")


@pytest.fixture(scope="module")
def narrow(tmp_path_factory, tiny, valkey):
    settings = {"checkpoint": tiny, "redis_url": valkey.url, "max_pending_queries": 3, "stall_seconds": 600}
    with Service(tmp_path_factory.mktemp("narrow"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(tmp_path_factory, tiny, valkey):
    settings = {"checkpoint": tiny, "redis_url": valkey.url, "stall_seconds": 2, "lease_seconds": 0.5}
    with Service(tmp_path_factory.mktemp("impatient"), **settings) as server:
        yield server


def pending(service, kind):
    return metric(service.client, "fewsight_pending_requests", kind=kind)


def many_images(count):
    return make_zip({f"c{n % 2}/{n}.png": encode(Image.new("RGB", (8, 8), n)) for n in range(count)})


def test_past_the_limit_a_query_is_refused_before_its_body_and_all_else_goes_on(narrow):
    path = create(narrow.client)
    with ExitStack() as stack:
        held = [stack.enter_context(begin(narrow, f"{path}/classify", QUERY, sent=0)) for _ in range(3)]
        wait_until(lambda: pending(narrow, "query") == 3)
        assert status_of(stack.enter_context(begin(narrow, f"{path}/classify", QUERY, sent=0))) == 429
        response = narrow.client.post(f"{path}/classify", content=bytes(5_000_000))
        refused(response, 429, "overloaded")
        assert response.headers["retry-after"] == "1"
        for other in ("/healthz", "/readyz", path):
            ok(narrow.client.get(other))

        held[0].sendall(QUERY)
        assert status_of(held[0]) == 200
    wait_until(lambda: pending(narrow, "query") == 0)
    assert metric(narrow.client, "fewsight_refusals_total", reason="overloaded") == 2


def test_ten_times_the_load_gets_answers_or_429s_and_then_all_is_well(narrow):
    path = create(narrow.client)
    answers = classify(narrow.client, path)

    def flood(_):
        return {narrow.client.post(f"{path}/classify", files=files()).status_code for _ in range(5)}

    assert set().union(*together(flood, range(30))) == {200, 429}
    wait_until(lambda: pending(narrow, "query") == 0)
    assert classify(narrow.client, path) == same(answers)


def test_the_work_of_a_client_that_left_is_dropped_and_leaves_nothing(real, valkey):
    def encoded():
        return metric(real.client, "fewsight_images_encoded_total")

    path, body = create(real.client), many_images(500)
    for method, target, kind in (("POST", f"{path}/classify", "query"), ("PUT", "/episodes/gone", "change")):
        before = encoded()
        with begin(real, target, body, method=method):
            wait_until(lambda: encoded() > before + 4)  # noqa: B023
        wait_until(lambda: pending(real, kind) == 0)  # noqa: B023
        assert encoded() < before + 400
    assert valkey.client.keys("*/gone}*") == []
    assert not any(b"gone" in field for field in valkey.client.hkeys("fewsight:{default}:usage"))


def test_a_client_that_stalls_at_any_point_is_dropped(impatient):
    def connect(data):
        connection = socket.create_connection(("127.0.0.1", impatient.port), timeout=PATIENCE)
        connection.sendall(data)
        return connection

    requests = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500  # and it reads no reply
    with (
        connect(b"") as silent,
        connect(b"POST /episodes HTTP/1.1\r\nHo") as in_headers,
        connect(requests) as deaf,
        begin(impatient, "/episodes?label=a", QUERY, sent=10) as in_body,
    ):
        assert status_of(in_body) == 408
        ports = {connection.getsockname()[1] for connection in (silent, in_headers, deaf, in_body)}
        server = psutil.Process(impatient.process.pid)
        wait_until(lambda: not any(c.raddr and c.raddr.port in ports for c in server.net_connections()))
    assert pending(impatient, "change") == 0


def test_an_upload_outlasts_its_lease_and_the_stall_timeout(impatient, valkey):
    with begin(impatient, "/episodes/slow", many_images(600), method="PUT") as connection:
        assert status_of(connection) == 201
    assert {valkey.client.ttl(key) for key in valkey.client.keys("*/slow}*")} == {-1}


def test_sigterm_finishes_what_was_accepted_and_its_job_can_be_polled(narrow, client):
    body = many_images(100)
    with begin(narrow, "/episodes/drained", body, sent=100, method="PUT", Prefer="respond-async") as upload:
        wait_until(lambda: pending(narrow, "change") == 1)
        narrow.process.terminate()
        wait_until(lambda: narrow.client.get("/readyz").is_error)
        refused(narrow.client.delete("/episodes/any"), 503, "draining")
        upload.sendall(body[100:])
        (reply := HTTPResponse(upload)).begin()
        assert reply.status == 202
    wait_until(lambda: ok(narrow.client.get(reply.headers["location"]))["state"] == "succeeded")
    assert narrow.process.wait(PATIENCE) == 0
    assert ok(client.get("/episodes/drained"))["image_count"] == 100
