"""A fork server: a process that has imported torch and run nothing, from which a worker starts in milliseconds."""

import gc
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fewsight_service.compute import worker


class ForkServer:
    """It ends when this process does. If it isn't running, the next `connect` starts it in a new interpreter."""

    def __init__(self) -> None:
        self._control, far_end = socket.socketpair()
        far_end.close()
        self._lock = threading.Lock()

    def start_as_a_copy(self) -> None:
        """Forks this process, which saves importing torch again. Neither OpenMP nor CUDA may have started yet."""
        with self._new_channel() as far_end:
            if not os.fork():
                os.closerange(3, far_end.fileno())  # the listener, and the embedded store's lock
                os.closerange(
                    far_end.fileno() + 1, max(int(path.name) for path in Path("/dev/fd").iterdir()) + 1
                )
                _serve(far_end)

    def connect(self) -> socket.socket:
        """A channel to a new worker, which ends when the channel is closed."""
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            try:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            except ConnectionError:
                self._start_anew()
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return ours

    def _start_anew(self) -> None:
        with self._new_channel() as far_end:
            command = [sys.executable, "-P", "-m", __name__]
            as_stdin = (os.POSIX_SPAWN_DUP2, far_end.fileno(), 0)
            os.posix_spawn(sys.executable, command, os.environ, file_actions=[as_stdin])

    def _new_channel(self) -> socket.socket:
        self._control.close()
        self._control, far_end = socket.socketpair()
        return far_end


fork_server = ForkServer()
"""One for each process, since only the process's own start knows when it is safe to copy."""


def _serve(control: socket.socket) -> NoReturn:
    """Never returns, since the stack above a copy is the service's."""
    try:
        gc.freeze()  # a collection would copy every page that it shares
        for number in (
            signal.SIGINT,
            signal.SIGTERM,
            signal.SIGHUP,
        ):  # a draining service still needs its fits
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the system reaps the workers
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            with socket.socket(fileno=descriptors[0]) as channel, suppress(OSError):
                if not os.fork():
                    control.close()
                    worker.serve(channel)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=0))
