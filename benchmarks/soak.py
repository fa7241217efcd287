"""Mixed traffic for ten minutes, then ten times more queries than can be served: python -m benchmarks.soak

Exits with 1 if any answer was a 5xx, or if resident memory ended more than 10% above its first minute's.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing

import httpx
import numpy as np
import psutil

from benchmarks.scale import MB, photo
from tests.servers import PATIENCE, Service

CLASSES = 5
PHOTOS = {(label, seed): photo(label, seed) for label in range(CLASSES) for seed in range(12)}
RESIDENT = "/episodes/resident"


def support(rng: random.Random, shots: int) -> list[tuple[str, tuple[str, bytes]]]:
    return [
        (f"class {label}", (f"{seed}.jpg", PHOTOS[label, seed]))
        for label in range(CLASSES)
        for seed in rng.sample(range(12), shots)
    ]


async def live_a_life(client: httpx.AsyncClient, rng: random.Random) -> None:
    """One episode from creation to deletion or expiry, through every route, with some bad input."""
    params = {"method": rng.choice(["icrl", "ipn"]), "ttl_seconds": 600}
    created = await client.post("/episodes", files=support(rng, rng.randint(1, 3)), params=params)
    if created.is_error:
        return
    path, image = created.headers["location"], created.json()["classes"][0]["support"][0]["id"]
    for _ in range(8):
        query, tau0 = rng.choice(list(PHOTOS.values())), rng.choice([1.5, 1e9])
        await client.post(f"{rng.choice([path, RESIDENT])}/classify", content=query, params={"tau0": tau0})
    await client.post(f"{path}/classify", files=[*support(rng, 2), ("bad", ("bad.jpg", query[:2000]))])
    await client.post(f"{path}/support?label=new", content=query)
    await client.post(f"{path}/support?label=new", content=b"not an image")
    await client.patch(f"{path}/support/{image}", json={"label": "new"})
    for other in (
        path,
        f"{path}/report",
        f"{path}/export",
        f"{path}/support/{image}",
        "/episodes",
        "/metrics",
    ):
        await client.get(other)
    await client.delete(f"{path}/support/{image}")
    await (client.delete(path) if rng.random() < 0.7 else client.patch(path, json={"ttl_seconds": 1}))


async def resident_memory(service: Service, seconds: int) -> list[int]:
    process, samples = psutil.Process(service.process.pid), []
    for _ in range(seconds):
        await asyncio.sleep(1)
        samples.append(process.memory_info().rss)
    return samples


async def soak(service: Service, seconds: int, clients: int) -> bool:
    statuses: Counter[int] = Counter()

    async def count(response: httpx.Response) -> None:
        statuses[response.status_code] += 1

    async def live(rng: random.Random) -> None:
        while not memory.done():
            await live_a_life(client, rng)

    options = {"base_url": service.url, "timeout": PATIENCE, "trust_env": False}
    async with httpx.AsyncClient(**options, event_hooks={"response": [count]}) as client:
        memory = asyncio.create_task(resident_memory(service, seconds))
        await asyncio.gather(*(live(random.Random(seed)) for seed in range(clients)))
    window = max(1, seconds // 10)
    first, last = (
        statistics.median(samples) for samples in (memory.result()[:window], memory.result()[-window:])
    )
    print(f"Soak: {seconds} s, {clients} clients, answers by status {dict(sorted(statuses.items()))}")
    print(f"  resident memory {first / MB:.0f} MB in the first {window} s, {last / MB:.0f} MB in the last")
    return max(statuses) < 500 and last <= 1.1 * first


async def flood(service: Service, seconds: int) -> bool:
    """Requests arrive on a clock, whether or not earlier ones have been answered."""
    latencies: dict[tuple[str, int], list[float]] = defaultdict(list)

    async def ask(what: str, method: str, path: str, body: bytes = b"") -> None:
        began = (
            time.perf_counter()
        )  # on a bare socket: a client library would take more CPU than the refusals
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        with closing(writer):
            head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            latencies[what, int((await reader.readline()).split()[1])].append(time.perf_counter() - began)

    async def at_rate(rate: float, *request: str | bytes) -> None:
        began = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for number in range(int(rate * seconds)):
                await asyncio.sleep(began + number / rate - time.perf_counter())
                group.create_task(ask(*request))

    query = ("POST", f"{RESIDENT}/classify", PHOTOS[0, 0])
    began = time.perf_counter()
    await asyncio.gather(*(ask("before", *query) for _ in range(32)))
    rate = 10 * len(latencies.pop(("before", 200))) / (time.perf_counter() - began)
    memory, *_ = await asyncio.gather(
        resident_memory(service, seconds),
        at_rate(rate, "query", *query),
        at_rate(10, "/healthz", "GET", "/healthz"),
    )
    await ask("query afterwards", *query)

    print(f"Flood: {seconds} s at {rate:.0f} queries a second")
    for (what, status), times in sorted(latencies.items()):
        p50, p99, most = 1000 * np.percentile(times, [50, 99, 100])
        print(
            f"  {what}, {status}: {len(times)} answers, p50 {p50:.0f} ms, p99 {p99:.0f} ms, most {most:.0f} ms"
        )
    print(f"  resident memory {memory[0] / MB:.0f} MB after a second, {max(memory) / MB:.0f} MB at most")
    return all(status < 500 for _, status in latencies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--flood-seconds", type=int, default=30)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(folder, checkpoint=arguments.checkpoint, device=arguments.device) as service,
    ):
        service.client.put(RESIDENT, files=support(random.Random(0), 5)).raise_for_status()
        soaked = asyncio.run(soak(service, arguments.seconds, arguments.clients))
        flooded = asyncio.run(flood(service, arguments.flood_seconds))
    sys.exit(0 if soaked and flooded else 1)


if __name__ == "__main__":
    main()
