"""Gives each request an id, a line in the log and a place in the metrics."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewsight_service.api.http.errors import CLIENT_LEFT, bug
from fewsight_service.telemetry import logs, metrics

logger = logging.getLogger(__name__)

_QUIET = ("/healthz", "/readyz", "/metrics")


class Observer:
    """Logs the route's template, never the path, the query or a header: any of them might hold a key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), None
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if re.fullmatch(r"[A-Za-z0-9._-]{1,64}", given) else secrets.token_hex(8)
        token = logs.request_id.set(request_id)

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(
                    {"X-Request-ID": request_id, "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        try:
            await self._app(scope, receive, send_marked)
        except Exception:
            logger.exception("A request failed.")
            if status is None:
                await bug()(scope, receive, send_marked)
        finally:
            _record(scope, status or CLIENT_LEFT, time.perf_counter() - start)
            logs.request_id.reset(token)


def _record(scope: Scope, status: int, seconds: float) -> None:
    route = getattr(scope.get("route"), "path", "unmatched")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    metrics.REQUEST_SECONDS.labels(route, method, status).observe(seconds)
    level = logging.DEBUG if route in _QUIET else logging.WARNING if status >= 500 else logging.INFO
    fields = {"method": method, "route": route, "status": status, "duration_ms": round(1000 * seconds, 2)}
    logger.log(level, "request", extra=fields | scope.get("state", {}))
