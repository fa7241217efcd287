"""Starts the service and stops it. What can fail quickly is tried before the model is loaded."""

import asyncio
import errno
import gc
import logging
import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

import uvicorn
from PIL import Image

from fewsight.errors import DeviceError
from fewsight_service.problems import ServiceError
from fewsight_service.settings import Settings, SettingsError
from fewsight_service.store.connection import Connection
from fewsight_service.store.embedded import embedded_server
from fewsight_service.telemetry import logs

if TYPE_CHECKING:
    from fewsight_service.api.http.context import Service

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    logs.configure(settings.log_level)
    with ExitStack() as stack:
        # Uvicorn raises the signal again once it has drained. As an exception, it lets the stack unwind.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: sys.exit(0))
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # and not under nohup
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

        listener = stack.enter_context(_listen(settings.host, settings.port))
        if settings.redis_url:
            redis_url = settings.redis_url.get_secret_value()
            asyncio.run(_check_redis(redis_url, settings.redis_timeout_seconds))
        else:
            redis_url = stack.enter_context(embedded_server(settings.data_dir, settings.store_bytes))
        _serve(settings, listener, redis_url)


def _listen(host: str, port: int) -> socket.socket:
    """Clients that connect while the model loads wait in the backlog."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(f"Port {port} is already in use. Choose another with --port.") from None
        raise SettingsError(f"Can't listen on {host}:{port}: {error.strerror or error}") from None


async def _check_redis(url: str, timeout: float) -> None:
    """A Redis that is set up wrongly stops the start. One that is down doesn't: it may be starting too."""
    redis = Connection(url, timeout)
    try:
        with suppress(ServiceError):
            await redis.check()
    finally:
        await redis.close()


def _serve(settings: Settings, listener: socket.socket, redis_url: str) -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's tensors: far fewer faults
    Image.MAX_IMAGE_PIXELS = None  # this process is ours, and the settings' limits are the only ones
    gc.disable()  # these import torch, which takes seconds, and collections would add a quarter to that
    from fewsight.model import Model
    from fewsight_service.api.app import create_app
    from fewsight_service.api.http.protocol import ImpatientProtocol
    from fewsight_service.compute.forks import fork_server
    from fewsight_service.episodes import UseCases

    gc.freeze()
    gc.enable()
    if sys.platform == "linux":  # macOS's own libraries don't survive a fork
        fork_server.start_as_a_copy()
    model = Model.load(settings.checkpoint, device=settings.device)
    with closing(UseCases(model, redis_url, settings)) as episodes:
        ImpatientProtocol.patience = settings.stall_seconds
        app = create_app(settings, episodes)
        config = uvicorn.Config(
            app,
            http=ImpatientProtocol,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
        )
        gc.collect()
        gc.freeze()  # a full collection over torch's objects would pause every request
        sys.setswitchinterval(0.001)  # how long a thread that runs Python can keep the event loop waiting

        about = {"model": model.fingerprint, "device": model.device, "encoder": model.encoder.path}
        logger.info("The model is warm.", extra=about)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        print(f"Fewsight is ready at http://{host}:{listener.getsockname()[1]}", flush=True)
        _DrainingServer(config, app.state.service).run([listener])
        if episodes.health.needs_restart:
            raise DeviceError("The device has failed, so the service has stopped. Start it again.")


class _DrainingServer(uvicorn.Server):
    """Listens until its changes have ended, so that jobs can be polled. It also stops if the device is lost."""

    def __init__(self, config: uvicorn.Config, service: "Service") -> None:
        super().__init__(config)
        self._service = service
        self._deadline: float | None = None

    async def on_tick(self, counter: int) -> bool:
        health, admission = self._service.episodes.health, self._service.admission
        if not (await super().on_tick(counter) or health.needs_restart):
            return False
        if self._deadline is None:
            logger.info("Draining.")
            self._deadline = time.monotonic() + self._service.settings.drain_seconds
            health.draining = True
            admission.drain()
        left = self.config.timeout_graceful_shutdown = max(0, round(self._deadline - time.monotonic()))
        return self.force_exit or admission.is_drained or not left
