"""Runs fits in worker processes, so that one holds neither the service's interpreter lock nor its memory."""

import logging
import pickle
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fewsight.nn import Heads
from fewsight_service.compute.forks import fork_server
from fewsight_service.compute.worker import Inputs, Reply, Request, Setup, send
from fewsight_service.problems import TooLargeError, UnavailableError
from fewsight_service.telemetry import metrics

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25  # how often a fit asks whether it is still wanted


class Fitter:
    """A worker starts when a fit finds none idle, so there are as many as there have been fits at once."""

    def __init__(self, heads: Heads, max_bytes: int) -> None:
        self._setup = Setup(heads, max_bytes)
        self._idle: list[socket.socket] = []
        self._lock = threading.Lock()

    def fit(self, inputs: Inputs, threads: int, is_abandoned: Callable[[], bool]) -> bytes:
        """The fitted state. It blocks, until the fit ends or nobody wants it any more."""
        limit = f"{self._setup.max_bytes:,} bytes (FEWSIGHT_FIT_BYTES)"
        if not (reply := self._ask(Request(inputs, threads), is_abandoned)):
            if not is_abandoned():
                logger.error("A fit's process has died.")
                metrics.FIT_FAILURES.labels("died").inc()
            raise UnavailableError(
                "fit_failed",
                "The process that was fitting the episode has died. Try again. If it happens again, the "
                f"episode needs more memory than the machine has free, or than the limit of {limit}.",
            )
        if reply.outcome == "out_of_memory":
            metrics.FIT_FAILURES.labels("too_large").inc()
            raise TooLargeError(
                "fit_too_large", f"Fitting this episode needs more memory than the limit of {limit}."
            )
        if reply.outcome == "raised":
            raise RuntimeError(f"A fit failed in its process:\n{reply.content.decode()}")
        return reply.content

    def close(self) -> None:
        """Call it once no fit is running."""
        for channel in self._idle:
            channel.close()

    def _ask(self, request: Request, is_abandoned: Callable[[], bool]) -> Reply | None:
        """None if the worker has died, or the fit was abandoned."""
        idle, reply = self._take_idle(), None
        channel = idle or fork_server.connect()
        try:
            stream: Any
            # A worker that stops reading may still have said why.
            with suppress(ConnectionError), channel.makefile("wb") as stream:
                if not idle:
                    send(stream, self._setup)
                send(stream, request)
            with metrics.FITS_RUNNING.track_inprogress():
                while not _has_news(channel, _CHECK_SECONDS):
                    if is_abandoned():
                        return None
            with (
                suppress(ConnectionError, EOFError, pickle.UnpicklingError),
                channel.makefile("rb") as stream,
            ):
                reply = pickle.load(stream)
            return reply
        finally:
            if reply and not reply.is_last:
                self._idle.append(channel)
            else:
                channel.close()

    def _take_idle(self) -> socket.socket | None:
        with self._lock:
            while self._idle:
                if not _has_news(channel := self._idle.pop(), 0):  # an idle worker's only news is its death
                    return channel
                channel.close()
        return None


def _has_news(channel: socket.socket, seconds: float) -> bool:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    return bool(poll.poll(1000 * seconds))
