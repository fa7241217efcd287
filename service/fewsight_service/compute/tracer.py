"""Makes an episode's ONNX model in a process of its own: tracing holds the interpreter, and loads the encoders again.

The process reads a pickled `Order` and then the holdout's images, and writes one pickle.
"""

import asyncio
import gc
import os
import pickle
import sys
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from torch import Tensor

from fewsight.episode.state import FittedState
from fewsight.errors import CodedError, FewsightError
from fewsight.portable.contents import Fit, HeldOut, Source
from fewsight.results import Options
from fewsight_service.problems import ConflictError, UnavailableError

_NICENESS = 10  # queries come first
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # tracing makes many, and most of them last


class Order(NamedTuple):
    source: Source
    state: bytes
    patches: Mapping[int, Tensor]
    options: Options
    holdout: int  # the images that follow


async def trace(order: Order, holdout: AsyncIterable[HeldOut]) -> bytes:
    command, pipe = ["-P", "-c", f"import {__name__} as tracer; tracer.main()"], asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stdin=pipe, stdout=pipe)
    assert process.stdin
    try:
        with suppress(ConnectionError, RuntimeError):  # a process that stops reading may still have said why
            process.stdin.write(await asyncio.to_thread(pickle.dumps, order))
            async for image in holdout:
                process.stdin.write(pickle.dumps(image))
                await process.stdin.drain()
        reply, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise UnavailableError(
            "export_failed",
            "The process that was making the model has died. The log says why, unless it ran out of memory.",
        )
    made: bytes | FewsightError = pickle.loads(reply)
    if isinstance(made, FewsightError):
        raise ConflictError(made.code if isinstance(made, CodedError) else "export_failed", str(made))
    return made


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from fewsight.portable.export import export

    os.nice(_NICENESS)
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # for whatever a library prints
        source, state, patches, options, count = pickle.load(sys.stdin.buffer)
        holdout = (pickle.load(sys.stdin.buffer) for _ in range(count))
        try:
            pickle.dump(
                export(source, Fit(FittedState.from_bytes(state), patches, options), holdout), replies
            )
        except FewsightError as error:
            pickle.dump(error, replies)
