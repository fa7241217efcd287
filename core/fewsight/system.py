"""What this process may use of the machine: its cores and its disk."""

import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cpu_count() -> int:
    """The cores this process can keep busy. A container sees every core of its host, but gets a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _CGROUP_QUOTA.exists():
        quota, period = _CGROUP_QUOTA.read_text().split()
        if quota != "max":
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def disable_native_jit() -> None:
    """For a command, before it imports torch: on CUDA, torch would otherwise need a compiler at run time."""
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")


def cache_dir() -> Path:
    """Where to keep what can be computed again."""
    if chosen := os.environ.get("FEWSIGHT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fewsight"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields where to write; `path` takes that content when the block ends, so a kill leaves one or the other."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
