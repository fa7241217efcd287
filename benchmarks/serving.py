"""Fewsight against a LitServe baseline, over HTTP on loopback, in turns, on the same requests.

python -m benchmarks.serving PHOTOS, where PHOTOS is a folder of class folders. Five photos of each class are the
support and the rest are queries, one to a request.
"""

import argparse
import io
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from itertools import cycle, islice, takewhile
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks.contestants import Baseline, Contestant, Fewsight, Photo
from fewsight.datasets.folders import read_folder

LOADS = {"1 client": (1, 40), "8 clients": (8, 96), "32 clients": (32, 160), "12 MP, 8 clients": (8, 32)}
"""Clients, and requests a round."""
SHOTS = 5
UPLOAD = 500


@dataclass
class Run:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    correct: int = 0

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def drive(contestant: Contestant, photos: Iterable[Photo], clients: int, run: Run) -> Run:
    """Each client sends its next request when its last is answered. `http.client` leaves the cores to the server."""
    remaining: Iterator[Photo] = iter(photos)
    headers = {"Content-Type": "multipart/form-data; boundary=fewsight-benchmark"}
    opening = (
        b'--fewsight-benchmark\r\nContent-Disposition: form-data; name="image"; filename="q.jpg"\r\n\r\n'
    )

    def client(_: int) -> int:
        correct = 0
        with closing(HTTPConnection("127.0.0.1", contestant.port, timeout=300)) as connection:
            for label, photo in remaining:
                body = b"".join([opening, photo, b"\r\n--fewsight-benchmark--\r\n"])
                began = time.perf_counter()
                connection.request("POST", contestant.path, body, headers)
                response = connection.getresponse()
                answer = response.read()
                run.latencies.append(time.perf_counter() - began)
                if response.status != httpx.codes.OK:
                    raise RuntimeError(f"{contestant.name} answered {response.status}: {answer!r}")
                correct += json.loads(answer)["predictions"][0]["label"] == label
        return correct

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        run.correct += sum(pool.map(client, range(clients)))
    run.seconds += time.perf_counter() - began
    return run


def enlarged(photo: bytes) -> bytes:
    """A 12-megapixel JPEG with a sensor's grain, which makes it as large and as slow to decode as a phone's."""
    pixels = np.asarray(Image.open(io.BytesIO(photo)).convert("RGB").resize((4000, 3000)), np.int16)
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)
    buffer = io.BytesIO()
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def split(folder: Path) -> tuple[list[Photo], list[Photo]]:
    classes = defaultdict(list)
    for entry in read_folder(folder).entries:
        classes[entry.label].append((entry.label, entry.read()))
    queries = [photo for photos in classes.values() for photo in photos[SHOTS:]]
    random.Random(0).shuffle(queries)
    return [photo for photos in classes.values() for photo in photos[:SHOTS]], queries


def inside(contestant: Fewsight, queries: Sequence[Photo]) -> Iterator[tuple[str, str]]:
    """A lone query's time outside the encoder, and its latency during an upload."""
    before = contestant.seconds_spent()
    idle = drive(contestant, queries[:100], 1, Run())
    serving, encoding = np.subtract(contestant.seconds_spent(), before)
    for where, total in (("in the service", serving), ("at the client", sum(idle.latencies))):
        yield f"Outside the encoder, {where}", f"{1000 * (total - encoding) / len(idle.latencies):.1f} ms"
    with ThreadPoolExecutor(1) as pool:
        upload = pool.submit(contestant.learn, queries[:UPLOAD], "upload")
        busy = drive(contestant, takewhile(lambda _: not upload.done(), cycle(queries)), 1, Run())
        upload.result()
    for percentile in (50, 99):
        slowdown = busy.milliseconds(percentile) / idle.milliseconds(50)
        yield f"During an upload of {UPLOAD} images, p{percentile}", f"{slowdown:.1f}× the idle p50"


def show(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(
        *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)),
        "",
        sep="\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--checkpoints", nargs="+", default=["fast", "default", "accurate"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the requests; a GPU needs about 20")
    arguments = parser.parse_args()
    support, queries = split(arguments.photos)
    large = [(label, enlarged(photo)) for label, photo in queries[:8]]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        ours = [
            Fewsight(Path(scratch, str(n)), arguments.device, c) for n, c in enumerate(arguments.checkpoints)
        ]
        baseline = Baseline(Path(scratch, "baseline"), arguments.device)
        contestants, ready = [*ours, baseline], {}
        for contestant in contestants:
            stack.callback(contestant.server.stop)
            ready[contestant] = contestant.seconds_to_ready()
            with contestant.turn():
                contestant.learn(support)
                drive(contestant, queries[:16], 8, Run())

        runs: dict[tuple[Contestant, str], Run] = defaultdict(Run)
        ordinary = cycle(queries)
        for _ in range(arguments.rounds):
            for load, (clients, count) in LOADS.items():
                photos = list(islice(cycle(large) if "MP" in load else ordinary, count * arguments.scale))
                for contestant in contestants:
                    with contestant.turn():
                        drive(contestant, photos, clients, runs[contestant, load])

        def speed(contestant: Contestant, load: str) -> list[str]:
            run = runs[contestant, load]
            rates = f"{run.rate:.1f}", f"{run.rate / runs[baseline, load].rate:.1f}×"
            return [
                load,
                contestant.name,
                *rates,
                f"{run.milliseconds(50):.0f}",
                f"{run.milliseconds(99):.0f}",
            ]

        def totals(contestant: Contestant) -> list[str]:
            plain = [runs[contestant, load] for load in LOADS if "MP" not in load]
            accuracy = sum(run.correct for run in plain) / sum(len(run.latencies) for run in plain)
            memory = contestant.resident_bytes() / 1e9
            return [contestant.name, f"{accuracy:.1%}", f"{memory:.2f}", f"{ready[contestant]:.1f}"]

        header = ["Load", "Server", "Images/s", "Against the baseline", "p50, ms", "p99, ms"]
        show(header, (speed(contestant, load) for load in LOADS for contestant in contestants))
        show(["Server", "Accuracy", "Resident memory, GB", "Ready in, s"], map(totals, contestants))
        for contestant in ours:
            if contestant.checkpoint == "default":
                with contestant.turn():
                    show(["One client, on `default`", "Measured"], inside(contestant, queries))


if __name__ == "__main__":
    main()
