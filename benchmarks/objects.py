"""What objects cost to learn and to find, over HTTP on loopback: python -m benchmarks.objects"""

import argparse
import statistics
import tempfile
from base64 import b64encode

from benchmarks.scale import seconds_for
from benchmarks.serving import show
from fewsight_service.example.tray import tray
from tests.servers import Service

_FRAMES, _FITS = 20, 2
_COUNTS = (0, 5, 10, 20)
_SIZE = 0.11  # of a part, as a share of the frame's width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--queries", type=int, default=15)
    arguments = parser.parse_args()
    frames = [tray(f"support {number}", [_SIZE] * 5) for number in range(_FRAMES)]
    images = [
        {"data": b64encode(data).decode(), "objects": list(map(vars, objects))} for data, objects in frames
    ]

    with (
        tempfile.TemporaryDirectory() as folder,
        Service(folder, checkpoint=arguments.checkpoint, device=arguments.device) as service,
    ):
        client = service.client
        client.put("/episodes/plain", files=[("tray", data) for data, _ in frames[:5]]).raise_for_status()
        fits = [seconds_for(client.put, f"/episodes/{n}", json={"images": images}) for n in range(_FITS)]
        found = [
            [
                (each["box"], each["score"], each["label"])
                for each in reply.json()["predictions"][0]["objects"]
            ]
            for reply in (client.post(f"/episodes/{n}/classify", content=frames[0][0]) for n in range(_FITS))
        ]
        asked = {"One class, which gets only the full look": ("plain", 5, "auto")}
        asked |= {f"A frame with {count} objects": ("0", count, "auto") for count in _COUNTS}
        asked["A frame with 5 objects, at `effort=full`"] = ("0", 5, "full")
        latencies: dict[str, list[float]] = {name: [] for name in asked}
        for seed in range(arguments.queries):
            for name, (episode, count, effort) in asked.items():  # in turns: all meet the same noise
                query, path = tray(f"query {seed}", [_SIZE] * count)[0], f"/episodes/{episode}/classify"
                latencies[name].append(
                    seconds_for(client.post, path, content=query, params={"effort": effort})
                )

    times = " and ".join(f"{each:.1f} s" for each in fits)
    print(
        f"{_FRAMES} frames with {sum(len(objects) for _, objects in frames)} objects were learned in {times}."
    )
    print(
        f"The two episodes' boxes and scores are {'the same' if found[0] == found[1] else 'NOT the same'}.\n"
    )
    medians = {name: statistics.median(each) for name, each in latencies.items()}
    full_look = next(iter(medians.values()))
    rows = ([name, f"{1000 * each:.0f}", f"{each / full_look:.1f}×"] for name, each in medians.items())
    show(["Query", "ms", "Against a full look"], rows)


if __name__ == "__main__":
    main()
