"""An exported model beside the library that it came from: its decisions, its size, its speed and its memory.

python -m benchmarks.portable SET..., where each SET holds support/CLASS/ and query/CLASS/. With --together, all their
classes make one episode.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from fewsight import Classifier
from fewsight_client import Offline

_FIRST_ANSWER = """if True:
    import json, sys, time
    from fewsight_client import Offline
    model = Offline(sys.argv[1], threads=1)
    model.classify(sys.argv[2])
    first = time.time(), time.process_time()
    for path in sys.argv[2:]:
        model.classify(path)
    print(json.dumps([*first, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])]))"""


def classes_of(sets: list[Path], split: str, each: int, most: int | None) -> dict[str, list[Path]]:
    folders = [folder for root in sets for folder in sorted((root / split).iterdir())][:most]
    return {f"{folder.parents[1].name}/{folder.name}": sorted(folder.iterdir())[:each] for folder in folders}


def compare(classifier: Classifier, path: Path, queries: dict[str, list[Path]]) -> dict[str, list[float]]:
    """Each query goes to both in turn."""
    offline, rows = Offline(path, threads=1), defaultdict(list)
    for label, file in ((label, file) for label, files in queries.items() for file in files):
        data, began = file.read_bytes(), time.process_time()
        served, between = classifier.classify(data, effort="full"), time.process_time()
        ours = offline.classify(data)
        rows["library ms"].append(1000 * (between - began))
        rows["Offline ms"].append(1000 * (time.process_time() - between))
        rows["same decision %"].append(100 * (ours.decision == served.decision))
        rows["library right %"].append(100 * (served.label == label))
        rows["Offline right %"].append(100 * (ours.label == label))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--checkpoint", default="default")
    parser.add_argument("--method", choices=["icrl", "ipn"], default="icrl")
    parser.add_argument("--shots", type=int, default=25)
    parser.add_argument("--queries", type=int, default=20, help="of each class")
    parser.add_argument("--together", type=int, metavar="CLASSES", help="one episode, of so many classes")
    asked, totals = parser.parse_args(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        for sets in [asked.sets] if asked.together else [[each] for each in asked.sets]:
            support = classes_of(sets, "support", asked.shots, asked.together)
            queries = classes_of(sets, "query", asked.queries, asked.together)
            classifier = Classifier.from_images(support, checkpoint=asked.checkpoint, device="cpu")
            classifier.method, began = asked.method, time.process_time()
            classifier.save(path)
            exporting, began = time.process_time() - began, time.time()
            some = [files[0] for files in queries.values()]
            command = [sys.executable, "-c", _FIRST_ANSWER, str(path), *map(str, some)]
            answered, processor, kilobytes = json.loads(subprocess.check_output(command))
            rows = compare(classifier, path, queries) | {
                "MB": [path.stat().st_size / 1e6],
                "export CPU s": [exporting],
                "first answer s": [answered - began],
                "first answer CPU s": [processor],
                "peak MB": [kilobytes * 1024 / 1e6],
            }
            show("+".join(each.name for each in sets), rows)
            for name, values in rows.items():
                totals[name] += values
    show("all", totals)


def show(name: str, rows: dict[str, list[float]]) -> None:
    figures = ", ".join(f"{key} {fmean(values):.1f}" for key, values in rows.items())
    print(f"{name} ({len(rows['Offline ms'])} queries): {figures}", flush=True)


if __name__ == "__main__":
    main()
