"""The service with a store of its own, killed at the worst moments."""

import itertools
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import redis

from fewsight_service.settings import SettingsError
from fewsight_service.store.embedded import embedded_server
from tests.rounding import same
from tests.servers import Service, wait_until
from tests.service.helpers import classify, create, ids, ok, png

_numbers = itertools.count()


def stores_of(service):
    return [child for child in service.children() if "valkey" in child.name()]


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("embedded")
    awkward = folder / 'a "long" path, with spaces, ü and more, that no socket address could ever hold'
    with Service(folder, checkpoint=tiny, data_dir=awkward) as server:
        yield server


@contextmanager
def writing(client, path):
    """Clients that add two images at a time until their first failure. Yields the acknowledged numbers."""
    acknowledged = []

    def write():
        with suppress(httpx.TransportError):
            while not stopped:
                number = next(_numbers)
                pair = [(side, (f"{side}{number}", png(side, number, 32))) for side in ("dots", "grid")]
                response = client.post(f"{path}/support", files=pair)
                assert response.status_code in (200, 503), response.text
                if response.is_error:
                    return
                acknowledged.append(number)

    stopped = False
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(4)]
        try:
            wait_until(lambda: len(acknowledged) >= 10)
            yield acknowledged
        finally:
            stopped = True
    for writer in writers:
        writer.result()


def assert_whole(client, path, acknowledged):
    images = ids(ok(client.get(path)))
    dots, grids = ({int(name[4:]) for name in images if name.startswith(side)} for side in ("dots", "grid"))
    assert dots == grids >= set(acknowledged)
    assert client.get(f"{path}/export").status_code == 200
    assert path.rpartition("/")[2] in client.get("/episodes").text


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_killing_the_service_loses_nothing_acknowledged_and_needs_no_clean_up(embedded):
    quiet, busy = create(embedded.client), create(embedded.client)
    answers, [orphan] = classify(embedded.client, quiet), stores_of(embedded)
    with writing(embedded.client, busy) as acknowledged:
        embedded.kill()
    embedded.start()
    assert_whole(embedded.client, busy, acknowledged)
    assert classify(embedded.client, quiet) == same(answers)
    assert not is_running(orphan)


def test_killing_the_store_loses_nothing_acknowledged_and_it_comes_back(embedded):
    path, [store] = create(embedded.client), stores_of(embedded)
    with writing(embedded.client, path) as acknowledged:
        store.kill()
        wait_until(lambda: not is_running(store))
    wait_until(lambda: embedded.client.get("/readyz").is_success)
    assert_whole(embedded.client, path, acknowledged)


@pytest.mark.parametrize("torn", [b"", b"*1\r\n$5\r\nMULTI\r\n*4\r\n$4\r\nHSET\r\n$9"], ids=["whole", "torn"])
def test_zeros_after_a_power_cut_lose_nothing_acknowledged_and_a_copy_is_kept(embedded, torn):
    path, [store] = create(embedded.client), stores_of(embedded)
    before, data = ok(embedded.client.get(path)), Path(embedded.environment["FEWSIGHT_DATA_DIR"])
    embedded.kill()
    store.kill()
    wait_until(lambda: not is_running(store))
    [log] = data.glob("appendonlydir/*.incr.aof")
    log.write_bytes(damaged := log.read_bytes() + torn + bytes(3 << 19))

    assert ok(embedded.start().client.get(path)) == same(before)
    assert any(copy.read_bytes() == damaged for copy in data.glob("damaged-*/*"))
    create(embedded.client)


def test_other_damage_stops_the_start_with_a_command_that_works(tmp_path):
    with embedded_server(tmp_path, 1 << 30) as url, redis.Redis.from_url(url) as client:
        client.set("kept", 1)
    [log] = tmp_path.glob("appendonlydir/*.incr.aof")
    log.write_bytes(log.read_bytes() + b"rubbish\r\n")
    with pytest.raises(SettingsError, match="log is damaged") as caught, embedded_server(tmp_path, 1 << 30):
        pass
    subprocess.run(shlex.split(str(caught.value).rpartition("with: ")[2]), input=b"y\n", check=True)
    with embedded_server(tmp_path, 1 << 30) as url, redis.Redis.from_url(url) as client:
        assert client.get("kept") == b"1"


def test_the_store_opens_no_port(embedded):
    assert stores_of(embedded)[0].net_connections("inet") == []


def test_a_second_service_on_the_same_data_is_refused(embedded, tmp_path):
    second = Service(tmp_path, data_dir=embedded.environment["FEWSIGHT_DATA_DIR"]).launch()
    assert second.process.wait(300) == 2
    second.stop()
    [line] = second.log.splitlines()
    assert "Another Fewsight is using" in line
    ok(embedded.client.get("/readyz"))


def test_stopping_the_service_stops_its_store(embedded):
    [store] = stores_of(embedded)
    embedded.process.send_signal(signal.SIGINT)
    assert embedded.process.wait(300) == 0
    assert not is_running(store)
    assert "Traceback" not in embedded.log
