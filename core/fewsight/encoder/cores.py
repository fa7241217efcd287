"""What the tuned CPU paths of a process share: the processor's precisions, its cores and its memory."""

import ctypes
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torch import nn

from fewsight.errors import FewsightError

logger = logging.getLogger(__name__)

_PROCESSOR = Path("/proc/cpuinfo")

PATHS = {"int8": "tuned CPU (int8, ONNX Runtime)", "bfloat16": "tuned CPU (bfloat16, OpenVINO)"}
LEAST_AGREEMENT = 0.97
"""The cosine to the reference's output under which an image tower's tuned path is refused."""


def precisions() -> tuple[str, ...]:
    """The precisions that are worth trying here, the fastest first. All but float32 are keys of `PATHS`."""
    match os.environ.get("FEWSIGHT_CPU_PRECISION") or "auto":
        case "auto":
            return ("bfloat16", "int8") if _has_amx() else ("int8",)
        case "int8" | "float32" as chosen:
            return (chosen,)
        case other:
            raise FewsightError(f"FEWSIGHT_CPU_PRECISION must be auto, int8 or float32, not {other!r}.")


def _has_amx() -> bool:
    """Other processors' bfloat16 is no faster than their int8."""
    if not _PROCESSOR.exists() or "amx_bf16" not in _PROCESSOR.read_text().split():
        return False
    try:
        from fewsight.encoder.amx import has_bfloat16
    except ImportError as error:
        logger.warning("This processor's AMX goes unused, because OpenVINO can't be imported: %s", error)
        return False
    return has_bfloat16()


class Cores:
    """Counts the calls under way, since only a lone one should spread over the cores."""

    def __init__(self) -> None:
        self._running = 0
        self._lock = threading.Lock()

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Yields whether nothing else is running."""
        with self._lock:
            is_alone = not self._running
            self._running += 1
        try:
            yield is_alone
        finally:
            with self._lock:
                self._running -= 1

    @contextmanager
    def shared(self) -> Iterator[None]:
        """No call is alone while the block lasts."""
        with self.claim():
            yield


CORES = Cores()


def drop_blocks(tower: nn.Module) -> None:
    """Frees the float32 blocks that a graph has replaced, and the file that the other weights are views of."""
    tower.blocks = nn.ModuleList()
    tower.load_state_dict({name: weight.clone() for name, weight in tower.state_dict().items()}, assign=True)


def trim_heap() -> None:
    """Returns freed memory to the system. glibc would keep the hundreds of megabytes that loading has used."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
