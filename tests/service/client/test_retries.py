"""The client's changes land once, through lost answers, timeouts and dying replicas."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import pytest

from fewsight_client import (
    ApiError,
    Client,
    UnreachableError,
    transport,
    uploads,
)
from tests.servers import PATIENCE, Service, free_port
from tests.service.client.helpers import contents, parts_in
from tests.service.helpers import png
from tests.service.proxy import http_proxy, pass_on


@contextmanager
def behind(answer, **options):
    with http_proxy(answer) as url, Client(url, **options) as client:
        yield client


@pytest.fixture
def hurried(monkeypatch):
    for module in (transport, uploads):
        monkeypatch.setattr(module, "backoff", lambda failures: 0.01)


def is_change(request):
    return "idempotency-key" in request.headers


def dots(count):
    return {
        label: [png("dots", seed, 48) for seed in range(first, count, 2)] for first, label in enumerate("ab")
    }


@pytest.mark.usefixtures("hurried")
def test_a_change_whose_answer_is_lost_lands_once(service, folder):
    tries, jobs = Counter(), set()

    def lose_the_first(request):
        reply = pass_on(request, service)
        if not is_change(request):
            return reply
        if reply.status_code == 202:
            jobs.add(reply.json()["id"])
        tries[key := request.headers["idempotency-key"]] += 1
        return reply if tries[key] > 1 else None

    with behind(lose_the_first) as client:
        episode = client.create(dots(270), overwrite=False)
        assert (episode.info().image_count, episode.info().version, len(jobs)) == (270, 1, len(tries))
        assert episode.unless_changed(episode.info()).add(folder).version == 2
        assert episode.rename_classes({"a": "b", "b": "a"}).version == 3
        assert episode.remove_class("a").version == 4
        assert contents(episode)["b"][0] == "a[0]"
        assert [each.image_count for each in episode.versions()] == [144, 279, 279, 270]
        episode.delete()
    assert set(tries.values()) == {2}


@pytest.mark.usefixtures("hurried")
def test_a_commit_may_outlast_timeouts_where_prefer_is_dropped(service, folder):
    keys, given_up = [], threading.Event()

    def slow(request):
        request.headers.pop("prefer", None)
        reply = pass_on(request, service)
        if is_change(request):
            keys.append(request.headers["idempotency-key"])
            if len(keys) == 1:
                given_up.wait(PATIENCE)  # until the client's own timeout
            given_up.set()
            if len(keys) < 4:
                return httpx.Response(504)
        return reply

    with behind(slow, timeout=1, retries=1) as client:
        info = client.create(folder).info()
    assert (info.version, info.image_count, len(keys), len(set(keys))) == (1, 9, 4, 1)


@pytest.mark.usefixtures("hurried")
def test_an_upload_that_expires_is_staged_again(service, folder):
    expired = []

    def expire_once(request):
        if is_change(request) and not expired:
            expired.append(service.client.delete(f"/uploads/{request.url.params['upload']}"))
        return pass_on(request, service)

    with behind(expire_once) as client:
        assert client.create(folder).info().image_count == 9
    assert expired


def test_an_interrupted_commit_is_cancelled_and_can_be_made_again(api):
    def interrupt_the_job(done, total):
        if is_change(api.sent[-1]):
            raise KeyboardInterrupt

    episode = api.create()
    with pytest.raises(KeyboardInterrupt):
        episode.add(dots(270), progress=interrupt_the_job)
    assert api.job(api.sent[-1].url.path.rpartition("/")[2]).state == "cancelled"
    api.sent.clear()
    info = episode.add(dots(270))
    assert (info.version, info.image_count, parts_in(api.sent)) == (2, 270, [])


def test_a_second_process_joins_the_commit_of_one_that_died(service, folder):
    held = []

    def hold_the_commit(request):
        """The first commit reaches the server only just before the second."""
        if is_change(request):
            held.append(request)
            if len(held) == 1:
                return None
            pass_on(held[0], service)
        return pass_on(request, service)

    with behind(hold_the_commit, retries=0) as client, pytest.raises(UnreachableError):
        client.create(folder, id="joined")
    with behind(hold_the_commit, retries=0) as client:
        assert client.create(folder, id="joined").info().version == 1
        assert len({request.headers["idempotency-key"] for request in held}) == 1
        client.episode("joined").update(name="Renamed")
        assert client.create(folder, id="joined").info().name is None  # a later push is a change of its own


@pytest.mark.usefixtures("hurried")
def test_an_upload_outlives_its_replica(service, tiny, valkey, tmp_path):
    problems = []

    def kill_at_the_commit(request):
        reply = pass_on(request, service if doomed.process.poll() else doomed)
        if reply.status_code == 202:
            doomed.kill()
        if request.url.path.startswith("/jobs/") and reply.json()["problem"]:
            problems.append(reply.json()["problem"]["code"])
        return reply

    with (
        Service(tmp_path, checkpoint=tiny, redis_url=valkey.url, lease_seconds=1) as doomed,
        behind(kill_at_the_commit) as client,
    ):
        info = client.create(dots(270)).info()
    assert (problems, info.version, info.image_count) == (["job_lost"], 1, 270)


@pytest.mark.usefixtures("hurried")
def test_only_what_may_pass_is_sent_again():
    def delete(*statuses, **options):
        replies = [
            status and httpx.Response(status, headers=options.pop("headers", {})) for status in statuses
        ]
        with behind(lambda request: replies.pop(0), **options) as client:
            client.episode("x").delete()
        assert not replies

    start = time.monotonic()
    delete(429, 204, headers={"Retry-After": "1"})
    assert time.monotonic() - start >= 1
    delete(None, 408, 502, 503, 204)
    for statuses, error in (
        ((500, 204), ApiError),
        ((503, 503, 204), ApiError),
        ((None, None, 204), UnreachableError),
        ((504, 503, 504, 503, 204), ApiError),  # a timeout counts if the server is not ready
    ):
        with pytest.raises(error):
            delete(*statuses, retries=1)
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        assert not client.is_ready()
