"""Fewsight against LitServe with SigLIP 2 and logistic regression, on hard domains: in turns, with 8 clients.

python -m benchmarks.wild SET..., where each SET holds support/CLASS/ and query/CLASS/.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

from benchmarks.contestants import Baseline, Contestant, Fewsight, Photo
from benchmarks.serving import SHARES, Run, drive, show
from fewsight.datasets.folders import read_folder

_TURN = 40  # queries


def draw(folder: Path, each: int) -> list[Photo]:
    classes, rng = defaultdict(list), random.Random(0)
    for entry in read_folder(folder).entries:
        classes[entry.label].append(entry)
    photos = [(label, entry.read()) for label in classes for entry in rng.sample(classes[label], each)]
    return rng.sample(photos, len(photos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--queries", type=int, default=10, help="of each class")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    names = [folder.resolve().name for folder in arguments.sets]
    runs: dict[tuple[Contestant, str], Run] = defaultdict(Run)
    uploads: dict[tuple[Contestant, str], list[float]] = defaultdict(list)

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        ours = Fewsight(Path(scratch, "ours"), arguments.device, "default")
        theirs = Baseline(Path(scratch, "theirs"), arguments.device, "siglip")
        for contestant in (ours, theirs):
            stack.callback(contestant.server.stop)
            contestant.server.start()
            with contestant.turn():  # whatever loads on first use
                contestant.learn(warming := draw(arguments.sets[0] / "query", 1))
                drive(contestant, warming, 8, Run())
        for name, folder in zip(names, arguments.sets, strict=True):
            support, queries = (
                draw(folder / "support", arguments.shots),
                draw(folder / "query", arguments.queries),
            )
            for contestant in (ours, theirs):
                with contestant.turn():
                    began = time.perf_counter()
                    contestant.learn(support)
                    drive(contestant, support[:1], 1, Run())
                    for row in (name, "all"):
                        uploads[contestant, row] += [(time.perf_counter() - began) / len(support)]
            for start in range(0, len(queries), _TURN):
                for contestant in (ours, theirs):
                    with contestant.turn():
                        turn = drive(contestant, queries[start : start + _TURN], 8, Run())
                    for row in (name, "all"):
                        runs[contestant, row] += turn

    def row(name: str) -> list[str]:
        both = runs[ours, name], runs[theirs, name]
        return [
            name,
            " / ".join(f"{run.rate:.1f}" for run in both),
            f"{both[0].rate / both[1].rate:.1f}×",
            " / ".join(f"{100 * run.correct / len(run.latencies):.1f}" for run in both),
            both[0].shares,
            " / ".join(f"{1000 * fmean(uploads[each, name]):.0f}" for each in (ours, theirs)),
        ]

    print(f"{arguments.shots} images a class. Each pair is {ours.name} / {theirs.name}.\n")
    show(
        ["Set", "Images/s", "Ratio", "Accuracy, %", SHARES, "Upload, ms an image"], map(row, [*names, "all"])
    )


if __name__ == "__main__":
    main()
