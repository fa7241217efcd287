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
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image, ImageOps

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


def upload(service: Service, path: str, classes: int) -> tuple[float, int]:
    """Seconds, and by how many bytes the service's resident memory rose at most."""
    process = psutil.Process(service.process.pid)
    with tempfile.TemporaryFile() as file, ThreadPoolExecutor() as pool:
        with zipfile.ZipFile(file, "w") as archive:
            for label in range(classes):
                for seed in range(SHOTS):
                    archive.writestr(f"class {label}/{seed}.jpg", photo(label, seed))
        file.seek(0)
        before = peak = process.memory_info().rss
        sending = pool.submit(seconds_for, service.client.put, path, content=file, timeout=None)
        while not wait([sending], 0.02).done:
            peak = max(peak, process.memory_info().rss)
        return sending.result(), peak - before


def measure(images: int, queries: int, **settings: str) -> dict[str, str]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Valkey(Path(folder) / "redis") as redis,
        Service(folder, redis_url=redis.url, **settings) as service,
    ):
        post, small, large = service.client.post, "/episodes/small", "/episodes/large"
        upload(service, small, 5)
        stored = redis.client.info()["used_memory"]
        seconds, growth = upload(service, large, images // SHOTS)
        redis.client.client_kill_filter(_type="normal", skipme=True)  # their buffers aren't storage
        stored = redis.client.info()["used_memory"] - stored

        row = {
            "Upload": f"{seconds:.1f} s, {1000 * seconds / images:.1f} ms an image",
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
        additions = [seconds_for(post, f"{large}/support?label=new", content=photo(0, n)) for n in range(5)]
        return row | {"Adding an image": f"{statistics.median(additions):.2f} s"}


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
