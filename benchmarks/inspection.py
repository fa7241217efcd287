"""What an inspection query costs beside a plain one, over HTTP on loopback: python -m benchmarks.inspection"""

import argparse
import statistics
import tempfile

from benchmarks.scale import seconds_for
from benchmarks.serving import show
from fewsight_service.example.plates import plate
from tests.drawing import encode
from tests.servers import Service


def photo(kind: str, seed: int) -> bytes:
    return encode(plate(kind, seed)[0], "JPEG", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--good", type=int, default=1000, help="the good images of the large episode")
    parser.add_argument("--queries", type=int, default=60)
    arguments = parser.parse_args()
    defects = [(kind, photo(kind, seed)) for kind in ("scratch", "pit") for seed in range(5)]
    good = [("good", photo("good", seed)) for seed in range(arguments.good)]
    episodes = {
        "One class, which gets only the full look": (good[:10], {}),
        "Without `normal`": (good[:10] + defects, {}),
        "`standard`, 10 good images": (good[:10] + defects, {"normal": "good"}),
        f"`standard`, {len(good):,} good images": (good + defects, {"normal": "good"}),
        "`high`, 10 good images": (good[:10] + defects, {"normal": "good", "detail": "high"}),
    }

    with (
        tempfile.TemporaryDirectory() as folder,
        Service(folder, checkpoint=arguments.checkpoint, device=arguments.device) as service,
    ):
        client, uploads = service.client, []
        for number, (support, options) in enumerate(episodes.values()):
            uploads.append(seconds_for(client.put, f"/episodes/{number}", files=support, params=options))
        latencies: list[list[float]] = [[] for _ in episodes]
        for seed in range(arguments.queries):
            query = photo(("good", "scratch", "pit")[seed % 3], -1 - seed)
            for number in range(len(episodes)):  # in turns: all meet the same noise
                latencies[number].append(
                    seconds_for(client.post, f"/episodes/{number}/classify", content=query)
                )

    medians = list(map(statistics.median, latencies))
    rows = zip(episodes, uploads, medians, strict=True)
    show(
        ["Episode", "Upload, s", "Query, ms", "Against a full look"],
        (
            [name, f"{upload:.1f}", f"{1000 * query:.0f}", f"{query / medians[0]:.2f}×"]
            for name, upload, query in rows
        ),
    )


if __name__ == "__main__":
    main()
