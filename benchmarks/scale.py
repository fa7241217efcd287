"""How the service grows with an episode: python -m benchmarks.scale

Each size gets a fresh service and a fresh Redis, and is uploaded as one zip of classes of five images.
"""

import argparse
import random
import statistics
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from PIL import Image, ImageOps

from benchmarks.contestants import resident_bytes
from tests.drawing import SHAPES, draw, encode
from tests.servers import Service, Valkey

SHOTS = 5
MB = 1e6


def photo(label: int, seed: int) -> bytes:
    """A drawing in its class's colours, with enough grain to be stored at the size of a detailed photo."""
    rng = random.Random(label)
    ink, paper = (tuple(rng.randrange(256) for _ in range(3)) for _ in range(2))
    drawing = ImageOps.colorize(draw(SHAPES[label % len(SHAPES)], seed, 384).convert("L"), ink, paper)
    grain = np.random.default_rng([label, seed]).integers(-14, 15, (384, 384, 1))
    pixels = (np.asarray(drawing) + grain).clip(0, 255).astype(np.uint8)
    return encode(Image.fromarray(pixels), "JPEG", quality=90)


def seconds_for(request: Callable[..., httpx.Response], *arguments: object, **options: object) -> float:
    began = time.perf_counter()
    request(*arguments, **options).raise_for_status()
    return time.perf_counter() - began


class Neighbour:
    """Single queries to another episode, one after another, while some work runs."""

    def __init__(self, service: Service, path: str) -> None:
        self._ask = partial(
            seconds_for, service.client.post, f"{path}/classify?effort=full", content=photo(0, 999)
        )

    def during(self, work: Callable[[], object]) -> str:
        idle = [self._ask() for _ in range(30)]
        with ThreadPoolExecutor(1) as pool:
            running, busy = pool.submit(work), []
            while not running.done():
                busy.append(self._ask())
            running.result()
        idle += [self._ask() for _ in range(30)]
        p50, p99 = np.percentile(busy, [50, 99]) / statistics.median(idle)
        return f"p50 {p50:.1f}×, p99 {p99:.1f}× the idle p50"


def upload(
    service: Service, path: str, classes: int, around: Callable = lambda send: send()
) -> tuple[float, int]:
    """Seconds, and by how many bytes the service's resident memory rose at most."""
    with tempfile.TemporaryFile() as file, ThreadPoolExecutor() as pool:
        with zipfile.ZipFile(file, "w") as archive:
            for label in range(classes):
                for seed in range(SHOTS):
                    archive.writestr(f"class {label}/{seed}.jpg", photo(label, seed))
        file.seek(0)
        before = peak = resident_bytes(service)
        seconds = []
        sending = pool.submit(
            around, lambda: seconds.append(seconds_for(service.client.put, path, content=file, timeout=None))
        )
        while not wait([sending], 0.25).done:
            peak = max(peak, resident_bytes(service))
        sending.result()
        return seconds[0], peak - before


def measure(images: int, queries: int, **settings: str) -> dict[str, str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Valkey(Path(folder) / "redis") as redis,
        Service(folder, redis_url=redis.url, **settings) as service,
    ):
        post, small, large = service.client.post, "/episodes/small", "/episodes/large"
        upload(service, small, 5)
        stored = redis.client.info()["used_memory"]
        neighbour, beside = Neighbour(service, small), []
        seconds, growth = upload(
            service, large, images // SHOTS, lambda send: beside.append(neighbour.during(send))
        )
        redis.client.client_kill_filter(_type="normal", skipme=True)  # their buffers aren't storage
        stored = redis.client.info()["used_memory"] - stored

        row = {
            "Another episode's queries, during the upload": beside[0],
            "Upload, beside those queries": f"{seconds:.1f} s, {1000 * seconds / images:.1f} ms an image",
            "Peak memory over idle": f"{growth / MB:.0f} MB",
            "Redis": f"{stored / images / 1000:.1f} KB an image",
        }
        for method in ("icrl", "ipn"):
            latencies: dict[str, list[float]] = {small: [], large: []}
            for path in latencies:
                service.client.patch(path, json={"method": method}).raise_for_status()
            for number in range(queries):
                query = photo(number % 5, 1000 + number)
                for path, times in latencies.items():  # in turns, so that both meet the same noise
                    times.append(seconds_for(post, f"{path}/classify", content=query))
            base, this = map(statistics.median, latencies.values())
            row[f"Warm query, {method}"] = f"{1000 * this:.1f} ms, {this / base:.2f}× that of 5 × 5"

        def add(seeds: range) -> list[float]:
            return [seconds_for(post, f"{large}/support?label=new", content=photo(0, n)) for n in seeds]

        row["Adding an image"] = f"{statistics.median(add(range(5))):.2f} s"
        renaming = {"rename_classes": {"class 0": "renamed"}}
        row["Renaming a class"] = f"{seconds_for(service.client.patch, large, json=renaming):.2f} s"
        row["Another episode's queries, during fits"] = neighbour.during(partial(add, range(5, 8)))

        classes = service.client.get(large).json()["classes"]
        held = [{"id": image["id"], "role": "holdout"} for each in classes for image in each["support"][2:]]
        service.client.patch(f"{large}/images", json={"images": held}).raise_for_status()
        evaluate = partial(seconds_for, service.client.get, f"{large}/evaluation")
        return row | {"Another episode's queries, during an evaluation": neighbour.during(evaluate)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[500, 2000, 5000])
    parser.add_argument("--queries", type=int, default=60)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    settings = {"checkpoint": arguments.checkpoint, "device": arguments.device}
    columns = {images: measure(images, arguments.queries, **settings) for images in arguments.images}

    print("| Classes × images |", " | ".join(f"{images // SHOTS:,} × {SHOTS}" for images in columns), "|")
    print("| --- " * (1 + len(columns)) + "|")
    for name in columns[arguments.images[0]]:
        print(f"| {name} |", " | ".join(column[name] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
