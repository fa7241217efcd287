"""The process in which fits run, one after another. Requests and replies are pickles, on a private socket pair."""

import mmap
import os
import pickle
import resource
import select
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, NoReturn

import scipy.sparse.csgraph  # noqa: F401  # here, so that each new worker needn't import it
import torch

from fewsight.episode.fit import Support, fit
from fewsight.nn import Heads

Inputs = Callable[[], Support]
"""It is called in the worker, so it must pickle."""

_SHORT_BYTES = 4 << 20  # of features. With more, a fit takes all its threads, and gives way to queries.
_NICENESS = 19


class Setup(NamedTuple):
    """The first message."""

    heads: Heads
    max_bytes: int


class Request(NamedTuple):
    inputs: Inputs
    threads: int  # if it is long


class Reply(NamedTuple):
    outcome: Literal["fitted", "out_of_memory", "raised"]
    content: bytes  # the state, or a traceback
    is_last: bool = True  # a worker ends after a long fit, which returns its memory and forgets its priority


def send(stream: BinaryIO, message: Setup | Request | Reply) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve(channel: socket.socket) -> NoReturn:
    """Runs fits until the service closes the channel, which it may do in the middle of one."""

    def end_with_the_channel() -> None:
        poll = select.poll()
        poll.register(channel, select.POLLHUP)
        poll.poll()
        os._exit(0)

    try:
        os.setpgid(0, 0)  # Linux keeps a priority for each thread, and only a group names them all
        threading.Thread(target=end_with_the_channel, daemon=True).start()
        stream: Any = channel.makefile("rwb")
        setup: Setup = pickle.load(stream)
        torch.set_num_threads(1)  # a short fit gains little from a team, which spins when cores are scarce
        _limit_memory(setup.max_bytes)
        while stream.peek(1):
            send(stream, reply := _answer(stream, setup.heads))
            if reply.is_last:
                break
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        pass  # the service has left
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _answer(stream: BinaryIO, heads: Heads) -> Reply:
    try:
        request: Request = pickle.load(stream)
        support = request.inputs()
        if is_long := support.nbytes > _SHORT_BYTES:
            torch.set_num_threads(request.threads)
            os.setpriority(os.PRIO_PGRP, 0, _NICENESS)
        return Reply("fitted", fit(heads, support).to_bytes(), is_long)
    except Exception as error:
        # Torch has no type for a failed allocation on the CPU.
        is_out = isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
        return Reply("out_of_memory" if is_out else "raised", traceback.format_exc().encode())


def _limit_memory(max_bytes: int) -> None:
    """Bounds what this process may add to what it inherited. Only Linux counts all allocations against a limit."""
    if sys.platform == "linux":
        limit = int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE + max_bytes
        with suppress(ValueError):  # the operator's own limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        with suppress(OSError):  # if the machine runs out, the kernel should choose this process
            Path("/proc/self/oom_score_adj").write_text("1000")
