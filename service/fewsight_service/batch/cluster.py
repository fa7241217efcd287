"""Ray Data, which spreads the files over cores and machines, and runs again what a lost machine was doing."""

import logging
import math
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest import mock

import pyarrow as pa

from fewsight.errors import FewsightError
from fewsight.system import cpu_count
from fewsight_client import Offline
from fewsight_service.batch.inputs import Pending
from fewsight_service.batch.rows import load, rows

# Files in a task. A core idles between tasks, which the usual size makes up for.
_LEAST_CHUNK, _USUAL_CHUNK, _LARGEST_CHUNK = 16, 200, 1000
_FEW_CHUNKS = 20  # so that a small run is still shared out
_MOST_CHUNKS = 4000  # Ray keeps a record of each, so more files make larger tasks
_STORE_BYTES = 256 << 20  # of shared memory, besides the model


@contextmanager
def connected(address: str | None, cores: int | None, model_bytes: int) -> Iterator[None]:
    """Without an address, it starts a Ray of its own, which uses only loopback and ends with this process."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not address:
        # Despite its name, this decides on Linux too between loopback and the address that leads to 8.8.8.8.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_AUTH_MODE", "token")  # other users of the machine can reach loopback
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    quietly: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address:
            ray.init(address, **quietly)
        else:
            # Even with no dashboard and no usage statistics, that server asks three clouds' metadata services.
            with mock.patch("ray._private.services.start_api_server", return_value=("", None)):
                store = _STORE_BYTES + model_bytes
                ray.init(
                    "local", num_cpus=cores or cpu_count(), num_gpus=0, object_store_memory=store, **quietly
                )
    except (ConnectionError, ValueError) as error:
        raise FewsightError(f"Ray can't be {'reached' if address else 'started'}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def answers(model: bytes, pending: Pending, cores: int | None) -> Iterator[pa.Table]:
    """Each pending file's row once, in any order."""
    import ray
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    usual = min(_USUAL_CHUNK, math.ceil(pending.count / _FEW_CHUNKS))
    size = min(max(_LEAST_CHUNK, usual, math.ceil(pending.count / _MOST_CHUNKS)), _LARGEST_CHUNK)
    chunks = [{"paths": zlib.compress(b"\0".join(chunk))} for chunk in pending.chunks(size)]
    tables = ray.data.from_items(chunks, override_num_blocks=len(chunks)).map_batches(
        _classify,  # type: ignore[arg-type]  # Ray's type leaves out `fn_kwargs`
        fn_kwargs={"model": [ray.put(model)]},  # in a list, or else Ray would fetch it for every task
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=cores),
        num_cpus=1,
    )
    try:
        yield from tables.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        cause = (
            str(error).strip().splitlines()[-1] if isinstance(error, ray.exceptions.RayTaskError) else error
        )
        raise FewsightError(f"The run has stopped. The same command resumes it. The cause: {cause}") from None


def _classify(chunks: pa.Table, model: list[Any]) -> pa.Table:
    listed = (path for chunk in chunks["paths"].to_pylist() for path in zlib.decompress(chunk).split(b"\0"))
    return rows(_loaded(*model), (path.decode(errors="surrogateescape") for path in listed))


@lru_cache(1)
def _loaded(reference: Any) -> Offline:
    """Once for each of Ray's processes, which take task after task."""
    import ray

    return load(ray.get(reference), "The model")
