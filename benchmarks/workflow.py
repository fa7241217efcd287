"""What a large pool, a large holdout and kept versions cost, over HTTP on loopback: python -m benchmarks.workflow"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.scale import SHOTS, photo, seconds_for, upload
from benchmarks.serving import show
from tests.drawing import SHAPES, png
from tests.servers import Service, Valkey

AT_ONCE = 500


def large_sets(service: Service, images: int, queries: int) -> dict[str, str]:
    client, bare, full = service.client, "/episodes/bare", "/episodes/full"
    for path in (bare, full):
        drawn = [(shape, png(shape, seed, 96)) for shape in SHAPES for seed in range(SHOTS)]
        seconds_for(client.put, path, files=drawn)
    for start in range(0, 2 * images, AT_ONCE):
        shapes = {seed: SHAPES[seed % len(SHAPES)] for seed in range(SHOTS + start, SHOTS + start + AT_ONCE)}
        drawn = [(shape, png(shape, seed, 96)) for seed, shape in shapes.items()]
        seconds_for(client.post, f"{full}/{'pool' if start < images else 'holdout'}", files=drawn)

    def label_a_batch() -> None:
        batch = client.get(f"{full}/pool?limit=10").json()["images"]
        moves = [{"id": image["id"], "label": image["label"]} for image in batch]
        seconds_for(client.patch, f"{full}/images", json={"images": moves})

    row, tails = {}, {"The next batch": "pool?limit=10", "An evaluation": "evaluation"}
    for name, tail in tails.items():
        first = seconds_for(client.get, f"{full}/{tail}")
        label_a_batch()
        changed, again = (seconds_for(client.get, f"{full}/{tail}") for _ in range(2))
        row[name] = f"{first:.2f} s at first, {changed:.2f} s after labelling, {again:.2f} s unchanged"

    asked = [f"{bare}/classify", f"{full}/classify", f"{full}/classify?max_error=0.05&coverage=0.95"]
    times = [  # in turns, so that all meet the same noise
        [seconds_for(client.post, url, content=photo(seed, seed)) for url in asked] for seed in range(queries)
    ]
    base, *others = map(statistics.median, zip(*times, strict=True))
    for name, seconds in zip(("A query", "A query with both promises"), others, strict=True):
        row[name] = f"{1000 * seconds:.1f} ms, {seconds / base:.2f}× that without a pool or a holdout"
    return row


def versions(service: Service, redis: Valkey, images: int) -> dict[str, str]:
    client, path = service.client, "/episodes/versioned"

    def size() -> int:
        return sum(redis.client.memory_usage(key, samples=0) for key in redis.client.keys("*/versioned}*"))

    upload(service, path, images // SHOTS)
    before = size()
    for number in range(19):
        seconds_for(
            client.post, f"{path}/support?label=class 0&replace=true", content=photo(0, SHOTS + number)
        )
    return {f"Twenty versions of {images:,} images": f"{size() / before - 1:.1%} more in Redis than one"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="in the pool, and in the holdout")
    parser.add_argument("--versioned", type=int, default=1000, help="the images of the versioned episode")
    parser.add_argument("--queries", type=int, default=40)
    parser.add_argument("--checkpoint", default="fast")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Valkey(Path(folder) / "redis") as redis,
        Service(
            folder, redis_url=redis.url, checkpoint=arguments.checkpoint, device=arguments.device
        ) as service,
    ):
        rows = large_sets(service, arguments.images, arguments.queries)
        rows |= versions(service, redis, arguments.versioned)
    show([f"A pool and a holdout of {arguments.images:,}", "Measured"], map(list, rows.items()))


if __name__ == "__main__":
    main()
