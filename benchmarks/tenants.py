"""What one tenant's worst loads cost another, over HTTP on loopback: python -m benchmarks.tenants

Beside each load, the quiet tenant sends single queries with `effort=full`, and now and then adds one image. Each time
is divided by the median of the same request on the idle service, just before and after. It exits with 1 if a target is
missed.
"""

import argparse
import io
import statistics
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from benchmarks import inspection, scale
from benchmarks.scale import seconds_for
from benchmarks.serving import show
from tests.servers import PATIENCE, Service, Valkey, wait_until
from tests.service.helpers import metric

TARGETS = {"Query, p50": 2, "Query, p99": 3, "Small change, p50": 5}
QUERIES_A_CHANGE = 15
AS_A_JOB = {"Prefer": "respond-async"}
photo = cache(scale.photo)


def archive(classes: int, seeds: range) -> bytes:
    """The images differ in a trailing number, which saves drawing each."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for label in range(classes):
            for seed in seeds:
                file.writestr(f"{label}/{seed}.jpg", photo(label, seed % 40) + b"%d" % seed)
    return buffer.getvalue()


class Times(NamedTuple):
    queries: list[float]
    changes: list[float]


def probe(client: httpx.Client, queries: int) -> Times:
    times, path = Times([], []), "/episodes/quiet"
    for number in range(queries):
        query = photo(number % 5, 10 + number % 4)
        times.queries.append(seconds_for(client.post, f"{path}/classify?effort=full", content=query))
        if number % QUERIES_A_CHANGE == QUERIES_A_CHANGE // 2:
            times.changes.append(seconds_for(client.post, f"{path}/support?label=new", content=query))
            client.delete(f"{path}/support?label=new").raise_for_status()
    return times


class Load(NamedTuple):
    clients: int
    send: Callable[[int], object]  # one piece of work for that client, which returns when the work has ended


class Noisy:
    """Each method prepares a load."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client
        self._stop = threading.Event()
        self._numbers = count()

    def upload(self) -> Load:
        body = archive(8, range(250))
        return Load(1, lambda _: self._job("/episodes/upload", body))

    def refits(self) -> Load:
        kinds = {"good": 8, "scratch": 2, "pit": 2}
        files = [(kind, inspection.photo(kind, seed)) for kind, size in kinds.items() for seed in range(size)]
        for number in range(2):
            self._ask("PUT", f"/episodes/high{number}?normal=good&detail=high", files=files)

        def add(number: int) -> None:
            image = inspection.photo("good", 100 + next(self._numbers))
            self._ask("POST", f"/episodes/high{number}/support?label=good", content=image)

        return Load(2, add)

    def jobs(self) -> Load:
        body = archive(2, range(3))
        return Load(40, lambda _: self._job(f"/episodes/job{next(self._numbers)}", body))

    def queries(self) -> Load:
        self._ask("PUT", "/episodes/asked", content=archive(5, range(3)))
        return Load(
            80, lambda _: self._ask("POST", "/episodes/asked/classify?effort=full", content=photo(0, 9))
        )

    def rescoring(self) -> Load:
        self._ask("PUT", "/episodes/scored?method=ipn", content=archive(5, range(3)))
        self._ask("POST", "/episodes/scored/holdout", content=archive(5, range(3, 33)))

        def ask(_: int) -> None:
            options = {
                "max_error": 0.2,
                "tau0": 1e9 + next(self._numbers),
            }  # every answer takes the local stage
            self._ask("POST", "/episodes/scored/classify", params=options, content=photo(0, 9))

        return Load(16, ask)

    @contextmanager
    def running(self, load: Load) -> Iterator[None]:
        def repeat(number: int) -> None:
            while not self._stop.is_set():
                load.send(number)

        self._stop.clear()
        with ThreadPoolExecutor(load.clients) as pool:
            ended = pool.map(repeat, range(load.clients))
            try:
                yield
            finally:
                self._stop.set()
            list(ended)  # a load that failed has measured nothing

    def _ask(self, method: str, path: str, **options: object) -> httpx.Response | None:
        """None for a 429, after the wait that it asks for."""
        response = self._client.request(method, path, **options)
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            self._stop.wait(float(response.headers["retry-after"]))
            return None
        return response.raise_for_status()

    def _job(self, path: str, body: bytes) -> None:
        if accepted := self._ask("PUT", path, content=body, headers=AS_A_JOB):
            location = accepted.headers["location"]
            while (job := self._client.get(location).raise_for_status().json())["state"] == "running":
                if self._stop.wait(1):
                    self._client.delete(location)
                    return
            assert job["state"] == "succeeded", job


LOADS = {
    "upload": "An upload of 2,000 images",
    "refits": "Two clients that add images at `detail=high`",
    "jobs": "40 clients that send jobs of 6 images",
    "queries": "80 clients that send queries",
    "rescoring": "16 clients that have a holdout of 150 scored again",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--queries", type=int, default=150, help="beside each load")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    arguments = parser.parse_args()
    settings = {"checkpoint": arguments.checkpoint, "device": arguments.device}
    rows, missed = [], []

    with (
        tempfile.TemporaryDirectory() as folder,
        Valkey(Path(folder) / "redis") as redis,
        Service(folder, redis_url=redis.url, api_keys="quiet:quiet,noisy:noisy", **settings) as service,
        httpx.Client(
            base_url=service.url, headers={"Authorization": "Bearer noisy"}, timeout=PATIENCE, trust_env=False
        ) as noisy_client,
    ):
        quiet, noisy = service.client, Noisy(noisy_client)
        quiet.headers["Authorization"] = "Bearer quiet"
        quiet.put("/episodes/quiet", content=archive(5, range(5))).raise_for_status()

        def when_idle() -> Times:
            wait_until(lambda: not metric(quiet, "fewsight_pending_requests"))
            time.sleep(2.5)  # the service keeps a core for a tenant that it has just heard from
            return probe(quiet, 2 * QUERIES_A_CHANGE)

        before = when_idle()
        for name in arguments.loads:
            with noisy.running(getattr(noisy, name)()):
                wait_until(lambda: metric(quiet, "fewsight_pending_requests"))
                busy = probe(quiet, arguments.queries)
            after = when_idle()
            query, change = (statistics.median(one + other) for one, other in zip(before, after, strict=True))
            ratios = [
                *np.percentile(busy.queries, [50, 99]) / query,
                statistics.median(busy.changes) / change,
            ]
            idle = f"{1000 * query:.0f} / {1000 * change:.0f}"
            rows.append(
                [LOADS[name], *(f"{ratio:.1f}×" for ratio in (*ratios, max(busy.changes) / change)), idle]
            )
            missed += [
                f"{name}: {what}"
                for (what, most), ratio in zip(TARGETS.items(), ratios, strict=True)
                if ratio > most
            ]
            before = after

    show(["Another tenant's load", *TARGETS, "Slowest small change", "Idle query / change, ms"], rows)
    if missed:
        raise SystemExit(f"Over the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
