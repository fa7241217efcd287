"""An archive of coloured squares, a model that names their colours, and `fewsight batch` with only loopback."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import onnx.parser
import pyarrow.parquet as pq
from PIL import Image

from fewsight.images import DETAILED
from fewsight.images.reading import Reading
from fewsight.portable.export import _sealed
from tests.drawing import encode
from tests.loopback import Loopback
from tests.programs import program

BIN = Path(sys.executable).parent
COLOURS = ("red", "lime", "blue")
_GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
colours (uint8[h, w, 3] image) => (float[3] probabilities, int64 decision, float familiarity) <int64[2] axes = {0, 1}> {
    samples = Cast<to = 1>(image)
    means = ReduceMean<keepdims = 0>(samples, axes)
    probabilities = Softmax(means)
    decision = ArgMax<keepdims = 0>(probabilities)
    familiarity = ReduceMax<keepdims = 0>(probabilities)
}
"""


def colour_model(version=3):
    """A real export takes long to make, and the graph is not the point."""
    described = {
        "labels": COLOURS,
        "metadata": {},
        "task": "classify",
        "method": "icrl",
        "unknown_below": 0.0,
    }
    described |= {"episode": "colours", "version": version, "fingerprint": "f00d"}
    return _sealed(
        onnx.parser.parse_model(_GRAPH),
        described | {"reading": Reading(DETAILED, DETAILED.pixels, None, False)._asdict()},
    )


def write_archive(folder, count, size=256):
    """Each file's path, and its colour."""
    files, truth = {colour: encode(Image.new("RGB", (size, size), colour)) for colour in COLOURS}, {}
    for number in range(count):
        path = folder / f"day {number % 4}" / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[colour := COLOURS[number % 3]])
        truth[str(path)] = colour
    return truth


def rows_in(folder):
    return pq.read_table(folder).to_pylist() if any(folder.glob("*.parquet")) else []


def decisions(rows):
    found = {row["path"]: row["decision"] or row["error_code"] for row in rows}
    assert len(found) == len(rows), "a file has two rows"
    return found


class Machine:
    def __init__(self, network, home):
        self.network, self.home = network, home
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))
        }
        self.environment = inherited | {"HOME": str(home), "RAY_TMPDIR": str(home)}

    @contextmanager
    def seaweedfs(self):
        """An S3 server that checks keys, and this machine's way to it."""
        self.environment |= {
            "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "tester",  # from which the server makes its one user too
            "AWS_SECRET_ACCESS_KEY": "secret",
        }
        weed = [
            program("weed"),
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
        ]
        weed += ["-master.volumeSizeLimitMB=16", "-volume.max=32", "-s3", "-s3.port.iceberg=0"]
        weed += [f"-{part}.localSocket={self.home}/{part}" for part in ("filer", "s3")]
        server = self.network.server(self.home / "weed", weed, 8333, self.environment)
        try:
            yield server.start()
        finally:
            server.kill()

    def batch(self, *words, **keywords):
        return self.network.run(BIN / "fewsight", "batch", *words, env=self.environment, **keywords)

    def start_batch(self, *words):
        command = self.network.command(BIN / "fewsight", "batch", *words)
        return subprocess.Popen(
            command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


@contextmanager
def machine():
    """Fails if anything on it has looked for another host. Ray's sockets need a short path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home, Loopback() as network:
        yield Machine(network, Path(home))
        assert network.attempts_to_leave() == 0
