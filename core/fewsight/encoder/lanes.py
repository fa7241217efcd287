"""Lanes: fixed buffers and captured graphs, through which one batch at a time reaches the GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fewsight.encoder.features import Features, Pixels

Forward = Callable[[Tensor], Features]
Replay = Callable[[], Features]


class Lane:
    """Pads a batch to the next of a few sizes. Holds all of the logic, and none of CUDA."""

    def __init__(self, forward: Forward, size: int, batch_sizes: Sequence[int], device: torch.device) -> None:
        shape = (max(batch_sizes), size, size, 3)
        self._host = torch.zeros(shape, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self._replays: dict[int, Replay] = {}
        with self._queue():
            self._input = torch.zeros(shape, dtype=torch.uint8, device=device)
            for batch in sorted(batch_sizes, reverse=True):  # the smaller reuse the largest's memory
                self._replays[batch] = self._prepare(forward, self._input[:batch])
        self.max_batch = max(self._replays)

    def run(self, pixels: Sequence[Pixels]) -> Features:
        count = len(pixels)
        np.stack(pixels, out=self._host[:count].numpy())
        with self._queue():
            self._input[:count].copy_(self._host[:count], non_blocking=True)
            padded = self._replays[min(batch for batch in self._replays if batch >= count)]()
            return Features(**{name: self._keep(part[:count]) for name, part in padded.tensors().items()})

    def _prepare(self, forward: Forward, pixels: Tensor) -> Replay:
        forward(pixels)  # lets the libraries choose their kernels
        return lambda: forward(pixels)

    def _keep(self, output: Tensor) -> Tensor:
        """A graph writes its next result over this one."""
        return output.clone()

    @contextmanager
    def _queue(self) -> Iterator[None]:
        """The work inside is finished when the block ends."""
        yield


class StreamLane(Lane):
    """On a CUDA stream of its own, so that one lane's copies overlap another's compute."""

    def __init__(self, forward: Forward, size: int, batch_sizes: Sequence[int], device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream(device))  # for the weights
        super().__init__(forward, size, batch_sizes, device)

    def _keep(self, output: Tensor) -> Tensor:
        kept = super()._keep(output)
        kept.record_stream(torch.cuda.default_stream(kept.device))  # where the heads will read it
        return kept

    @contextmanager
    def _queue(self) -> Iterator[None]:
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            try:
                yield
            finally:
                self._stream.synchronize()


class GraphLane(StreamLane):
    """Replays each batch size as one CUDA graph: launching a small model's kernels takes longer than they run."""

    def __init__(self, forward: Forward, size: int, batch_sizes: Sequence[int], device: torch.device) -> None:
        # A lane's graphs never run together, so they share memory.
        self._pool = torch.cuda.graph_pool_handle()
        super().__init__(forward, size, batch_sizes, device)

    def _prepare(self, forward: Forward, pixels: Tensor) -> Replay:
        for _ in range(3):  # capture must not meet a library's first-use allocations
            forward(pixels)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            output = forward(pixels)

        def replay() -> Features:
            graph.replay()
            return output

        return replay
