"""The tuned CPU paths that this platform can run, with or without the processor that each is chosen for."""

from importlib.util import find_spec

import pytest

needs_openvino = pytest.mark.skipif(
    not find_spec("openvino"), reason="needs OpenVINO, which is for x86-64 Linux"
)
CPU_PRECISIONS = ["int8", pytest.param("bfloat16", marks=needs_openvino)]
