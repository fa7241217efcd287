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
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks.contestants import Baseline, Contestant, Fewsight, Photo
from fewsight.datasets.folders import read_folder

LOADS = {"1 client": (1, 40), "8 clients": (8, 96), "12 MP, 8 clients": (8, 32)}
"""Clients, and requests a round."""
SHOTS = 5
STEPS = ("glance", "full", "second")
SHARES = "Glance / full look / second encoder, %"


@dataclass
class Run:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    correct: int = 0
    steps: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Run") -> "Run":
        return Run(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def shares(self) -> str:
        """Of the queries that were answered at each of STEPS."""
        return " / ".join(f"{100 * self.steps[step] / len(self.latencies):.0f}" for step in STEPS)


def drive(contestant: Contestant, photos: Iterable[Photo], clients: int, run: Run, path: str = "") -> Run:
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
                connection.request("POST", path or contestant.path, body, headers)
                response = connection.getresponse()
                answer = response.read()
                run.latencies.append(time.perf_counter() - began)
                if response.status != httpx.codes.OK:
                    raise RuntimeError(f"{contestant.name} answered {response.status}: {answer!r}")
                (prediction,) = json.loads(answer)["predictions"]
                correct += prediction["label"] == label
                run.steps["second" if prediction.get("encoders", [])[1:] else prediction.get("effort")] += 1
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


def outside_the_encoder(contestant: Fewsight, queries: Sequence[Photo]) -> Iterator[tuple[str, str]]:
    before = contestant.seconds_spent()
    idle = drive(contestant, queries[:100], 1, Run())
    serving, encoding = np.subtract(contestant.seconds_spent(), before)
    for where, total in (("in the service", serving), ("at the client", sum(idle.latencies))):
        yield f"Outside the encoder, {where}", f"{1000 * (total - encoding) / len(idle.latencies):.1f} ms"


def by_episode(
    ours: Fewsight, baseline: Baseline, usual: Sequence[Photo], folders: Sequence[Path], scale: int
) -> Iterator[list[str]]:
    """With 8 clients, in turns with the baseline, whose speed doesn't depend on its classes."""
    cases = {"As above": (ours.path, usual), "As above, `effort=full`": (f"{ours.path}?effort=full", usual)}
    for number, folder in enumerate(folders):
        support, queries = split(folder)
        options = {"normal": "good"} if (folder / "good").is_dir() else {}
        with ours.turn():
            ours.learn(support, f"other-{number}", **options)
        cases[folder.resolve().parent.name + ", with `normal`" * bool(options)] = (
            f"/episodes/other-{number}/classify",
            queries,
        )
        if not number:
            cases["Strangers, on the first episode"] = ours.path, queries
    for name, (path, queries) in cases.items():
        run, theirs, remaining = Run(), Run(), cycle(queries)
        for _ in range(4):
            photos = list(islice(remaining, 48 * scale))
            with ours.turn():
                drive(ours, photos, 8, run, path)
            with baseline.turn():
                drive(baseline, photos[: 24 * scale], 8, theirs)
        yield [name, f"{run.rate:.1f}", f"{run.rate / theirs.rate:.1f}×", run.shares]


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
    parser.add_argument("--others", type=Path, nargs="*", default=[], help="more such folders, for `default`")
    parser.add_argument("--checkpoints", nargs="+", default=["fast", "default", "accurate"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the small requests, for a GPU")
    arguments = parser.parse_args()
    support, queries = split(arguments.photos)
    large = [(label, enlarged(photo)) for label, photo in queries[:8]]

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        ours = [
            Fewsight(Path(scratch, str(n)), arguments.device, c) for n, c in enumerate(arguments.checkpoints)
        ]
        baseline = Baseline(Path(scratch, "baseline"), arguments.device)
        peers = [Baseline(Path(scratch, "int8"), "cpu", "int8")] * (arguments.device == "cpu")
        contestants, ready = [*ours, *peers, baseline], {}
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
                source, scale = (cycle(large), 1) if "MP" in load else (ordinary, arguments.scale)
                photos = list(islice(source, count * scale))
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
                    show(["One client, on `default`", "Measured"], outside_the_encoder(contestant, queries))
                rows = by_episode(contestant, baseline, queries, arguments.others, arguments.scale)
                show(["Episode, on `default`", "Images/s", "Against the baseline", SHARES], rows)


if __name__ == "__main__":
    main()
