"""Graphs in bfloat16 on OpenVINO, which uses the matrix units (AMX) that the int8 path gains nothing from."""

import os
from collections.abc import Mapping
from functools import cache
from queue import Empty, SimpleQueue

import numpy as np
from numpy.typing import NDArray

from fewsight.system import cpu_count

# Without this, importing OpenVINO reports to Google Analytics and writes an id under ~/intel.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino


@cache
def _core() -> openvino.Core:
    return openvino.Core()


def has_bfloat16() -> bool:
    """Where it hasn't, OpenVINO computes in float32 instead, and doesn't say so."""
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def read(graph: bytes) -> openvino.Model:
    return _core().read_model(graph)


class Compiled:
    """A graph whose calls each take so many threads. Those of one thread run side by side, one on each core."""

    def __init__(self, model: openvino.Model, threads: int) -> None:
        streams = cpu_count() if threads == 1 else 1
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16",
            "NUM_STREAMS": str(streams),
            "INFERENCE_NUM_THREADS": streams * threads,
            "ENABLE_HYPER_THREADING": True,  # as `cpu_count` counts them
            "ENABLE_CPU_PINNING": False,  # other graphs and other replicas share the cores
        }
        self._model = _core().compile_model(model, "CPU", settings)
        self._idle: SimpleQueue[openvino.InferRequest] = SimpleQueue()

    def __call__(self, inputs: Mapping[str, NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = self._model.create_infer_request()
        try:
            return list(
                request.infer(dict(inputs)).to_tuple()
            )  # copies, since the next call writes over them
        finally:
            self._idle.put(request)
