"""A graph in the runtime for its precision, ready to run on one core or on all."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewsight.encoder.graph import Graph, StandardGraph
from fewsight.system import cpu_count

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import

import onnxruntime

_MOST_THREADS = 8

Run = Callable[[Mapping[str, NDArray[np.float32]]], list[NDArray[np.float32]]]


class Runtime(NamedTuple):
    graph: type[Graph]
    read: Callable[[bytes], Callable[[int], Run]]
    """Gives what compiles the graph for calls of so many threads."""


def onnx_runtime(graph: bytes, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # errors only, since standard error may be a JSON log
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores free
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    session.disable_fallback()
    session._model_bytes = None  # a copy of the weights, kept only to fall back on another provider
    return partial(session.run, None)


def _openvino(graph: bytes) -> Callable[[int], Run]:
    from fewsight.encoder import amx  # OpenVINO is installed only on x86-64 Linux

    return partial(amx.Compiled, amx.read(graph))


RUNTIMES = {
    "int8": Runtime(Graph, lambda graph: partial(onnx_runtime, graph)),
    "bfloat16": Runtime(StandardGraph, _openvino),
}


class Session:
    def __init__(self, graph: bytes, runtime: Runtime, *, spreads: bool = True) -> None:
        """A runtime fixes a graph's threads as it packs the weights, so one that `spreads` holds them twice."""
        threads = min(cpu_count(), _MOST_THREADS) if spreads else 1
        compile_for = runtime.read(graph)
        self._one_core = compile_for(1)
        self._all_cores = compile_for(threads) if threads > 1 else self._one_core

    def run(self, *, is_alone: bool = False, **inputs: Tensor) -> list[Tensor]:
        run = self._all_cores if is_alone else self._one_core
        return list(map(torch.from_numpy, run({name: value.numpy() for name, value in inputs.items()})))
