"""What `keep=` adds to a query, with an empty pool and a nearly full one: python -m benchmarks.keeping

Plain and kept queries take turns, on a Redis that syncs every write. It exits with 1 if the target is missed.
"""

import argparse
import asyncio
import statistics
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.scale import photo, seconds_for
from benchmarks.serving import show
from benchmarks.tenants import archive
from fewsight_service.records import Address, StoredImage, new_image_id, new_token
from fewsight_service.store.connection import Connection
from fewsight_service.store.episodes import EpisodeStore
from tests.drawing import png
from tests.servers import Service, Valkey

TARGET = 1.2
PATH = "/episodes/kept"


async def fill_the_pool(url: str, size: int) -> None:
    """Straight into the store, since asking so many queries would take minutes."""
    episodes, address, picture = (
        EpisodeStore(redis := Connection(url, 60)),
        Address("default", "kept"),
        png("ring", 0, 16),
    )
    header = await episodes.header(address)
    for start in range(0, size, 500):
        images = (
            StoredImage(new_image_id(), f"{place}.png", new_token(), len(picture), joined=1 + place)
            for place in range(start, min(size, start + 500))
        )
        await episodes.keep(address, header.created_at, [(image, picture) for image in images], size)
    await redis.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--queries", type=int, default=150, help="of each kind")
    parser.add_argument("--pool", type=int, default=19_000)
    arguments = parser.parse_args()
    photos, numbers, rows, worst = [photo(label, 10) for label in range(5)], count(), [], 0.0

    with (
        tempfile.TemporaryDirectory() as folder,
        Valkey(Path(folder) / "redis") as redis,
        Service(folder, redis_url=redis.url, checkpoint=arguments.checkpoint) as service,
    ):

        def ask(number: int, **options: str) -> float:
            content = photos[number % len(photos)] + b"%d" % next(numbers)  # new bytes, so that it is kept
            return seconds_for(service.client.post, f"{PATH}/classify", params=options, content=content)

        for size in (0, arguments.pool):
            service.client.delete(PATH)
            service.client.put(PATH, content=archive(5, range(5))).raise_for_status()
            asyncio.run(fill_the_pool(redis.url, size))
            for effort in ("auto", "full"):
                written = redis.client.info()["total_net_input_bytes"]
                turns = [
                    (ask(number, effort=effort), ask(number, effort=effort, keep="all"))
                    for number in range(arguments.queries)
                ]
                written = (redis.client.info()["total_net_input_bytes"] - written) / arguments.queries
                plain, kept = map(statistics.median, zip(*turns, strict=True))
                times = (f"{1000 * seconds:.1f}" for seconds in (plain, kept))
                rows.append([f"{size:,}", effort, *times, f"{kept / plain:.2f}×", f"{written / 1000:.0f}"])
                worst = max(worst, kept / plain)

    show(["Pool", "`effort`", "Plain, ms", "Kept, ms", "Ratio", "Sent to Redis, KB"], rows)
    if worst > TARGET:
        raise SystemExit(f"A kept query takes {worst:.2f} times as long, and the target is {TARGET}.")


if __name__ == "__main__":
    main()
