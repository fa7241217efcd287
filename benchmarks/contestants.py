"""The servers that `benchmarks.serving` compares, behind one interface."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.servers import PATIENCE, Process, Service, free_port
from tests.service.helpers import metric

Photo = tuple[str, bytes]
"""A label and a file."""
_BASELINES = {
    "plain": "LitServe baseline",
    "int8": "LitServe, ONNX Runtime int8",
    "siglip": "LitServe, SigLIP 2",
}


class Contestant:
    name: str
    server: Process
    port: int
    path: str
    """Takes a multipart `image`, and answers {"predictions": [{"label": ...}]}."""

    def learn(self, support: Sequence[Photo]) -> None:
        raise NotImplementedError

    def seconds_to_ready(self) -> float:
        """Of a second start, when the model's files are cached. Leaves the server running."""
        self.server.start().stop()
        began = time.perf_counter()
        self.server.start()
        return time.perf_counter() - began

    def resident_bytes(self) -> int:
        return resident_bytes(self.server)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Between its turns a server is suspended: an idle one may poll, which would cost the others."""
        for process in _family(self.server):
            process.resume()
        yield
        for process in _family(self.server):
            process.suspend()


def resident_bytes(server: Process) -> int:
    """Of all its processes. A page that several of them share counts once, where the system can tell."""
    total = 0
    for process in _family(server):
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total


def _family(server: Process) -> list[psutil.Process]:
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


class _LitServer(Process):
    def __init__(self, folder: Path, port: int, device: str, *options: str) -> None:
        script = Path(__file__).with_name("baseline.py")
        environment = os.environ | {"HF_HUB_OFFLINE": "1"}
        super().__init__(
            folder, [sys.executable, script, "--port", port, "--device", device, *options], environment
        )
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)

    def answers(self) -> bool:
        with suppress(httpx.TransportError):
            return self.client.get("/health").is_success
        return False

    def stop(self) -> None:
        """Its workers outlive it."""
        for process in _family(self) if self.process and self.process.poll() is None else ():
            process.kill()
        super().stop()


class Baseline(Contestant):
    path = "/predict"

    def __init__(self, folder: Path, device: str, kind: str = "plain") -> None:
        self.name, self.port = _BASELINES[kind], free_port()
        self.server = _LitServer(folder, self.port, device, "--kind", kind)

    def learn(self, support: Sequence[Photo]) -> None:
        for label, photo in support:
            self.server.client.post(
                self.path, data={"label": label}, files={"image": photo}
            ).raise_for_status()


class Fewsight(Contestant):
    path = "/episodes/benchmark/classify"

    def __init__(self, folder: Path, device: str, checkpoint: str) -> None:
        self.name, self.port = f"Fewsight {checkpoint}", free_port()
        self.checkpoint = checkpoint
        self.server = Service(folder, port=self.port, device=device, checkpoint=checkpoint)

    def learn(self, support: Sequence[Photo], episode: str = "benchmark", **options: str) -> None:
        self.server.client.put(f"/episodes/{episode}", files=list(support), params=options).raise_for_status()

    def seconds_spent(self) -> tuple[float, float]:
        """So far: on classify requests, and in the encoder."""
        client, route = self.server.client, "/episodes/{id}/classify"
        return (
            metric(client, "fewsight_request_duration_seconds_sum", route=route),
            metric(client, "fewsight_step_duration_seconds_sum", step="encode"),
        )
