"""`fewsight batch` beside the bare graph on the same cores, and its memory at ten times the files.

python -m benchmarks.batch SET, where SET holds support/CLASS/ and query/CLASS/. The archive is links to the queries.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from fewsight import Classifier
from fewsight.system import cpu_count
from fewsight_client import Offline
from tests.batch import archives


def bare(model: Path, files: list[Path]) -> tuple[float, float]:
    """The seconds, and those of the processor, that the graph alone takes for an image that is already decoded."""
    offline = Offline(model, threads=1)
    inputs = [offline._reading.inputs(offline._decoder, file.read_bytes()) for file in files]
    offline._session.run(None, inputs[0])
    began, used = time.perf_counter(), time.process_time()
    for each in inputs:
        offline._session.run(None, each)
    return (time.perf_counter() - began) / len(files), (time.process_time() - used) / len(files)


def batch(model: Path, files: list[Path], count: int, folder: Path) -> tuple[float, float, float]:
    """The seconds of a whole run, those of the processor, and the peak proportional bytes of all its processes."""
    (folder / "archive").mkdir(parents=True)
    for number, file in enumerate(islice(cycle(files), count)):
        (folder / "archive" / f"{number}{file.suffix}").symlink_to(file.resolve())
    began, peak, used = time.perf_counter(), 0, {}
    with (
        archives.machine() as machine,
        machine.start_batch(model, folder / "archive", folder / "answers") as run,
    ):
        while run.poll() is None:
            held = 0
            for process in machine.network.processes():
                with suppress(psutil.Error):
                    used[process.pid] = sum(process.cpu_times()[:2])
                    held += process.memory_full_info().pss
            peak = max(peak, held)
            with suppress(subprocess.TimeoutExpired):
                run.wait(2)
        assert run.returncode == 0, run.stdout.read()
    return time.perf_counter() - began, sum(used.values()), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--checkpoint", default="fast")
    parser.add_argument("--model", type=Path, help="one that is exported already")
    parser.add_argument("--files", type=int, default=500, help="of the smaller run")
    asked, cores = parser.parse_args(), cpu_count()
    files = sorted(asked.set.glob("query/*/*"))[::5][:100]
    support = {folder.name: sorted(folder.iterdir())[:5] for folder in (asked.set / "support").iterdir()}
    with tempfile.TemporaryDirectory() as scratch:
        if not (model := asked.model):
            model = Path(scratch, "model.onnx")
            Classifier.from_images(support, checkpoint=asked.checkpoint, device="cpu").save(model)
        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
            timed = list(pool.map(bare, [model] * cores, [files] * cores))
        rate, cost = sum(1 / seconds for seconds, _ in timed), sum(used for _, used in timed) / cores
        print(
            f"The bare graph on {cores} cores: {rate:.1f} images/s, {1000 * cost:.1f} ms of a core each",
            flush=True,
        )
        runs = []
        for count in (asked.files, 10 * asked.files):
            runs.append(run := batch(model, files, count, Path(scratch, str(count))))
            print(
                f"{count:,} files: {run[0]:.1f} s, {run[1]:.1f} core-seconds, {run[2] / 1e6:.0f} MB",
                flush=True,
            )
        seconds, used = (
            (large - small) / (9 * asked.files) for small, large in list(zip(*runs, strict=True))[:2]
        )
        print(
            f"The larger run, with its start: {10 * asked.files / runs[1][0] / rate:.0%} of the bare graph's rate"
        )
        print(f"Each further file: {1 / seconds / rate:.0%} of that rate")
        print(f"By the processor's time: {1000 * used:.1f} ms, or {cost / used:.0%} of that rate")


if __name__ == "__main__":
    main()
