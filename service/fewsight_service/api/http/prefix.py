"""The path under which a proxy serves Fewsight."""

import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fewsight_service.settings import PREFIX_PATTERN


class Prefix:
    """From the setting, or else from `X-Forwarded-Prefix`. The proxy may strip it from the path, or leave it."""

    def __init__(self, app: ASGIApp, setting: str) -> None:
        self._app = app
        self._setting = setting

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            given = self._setting or Headers(scope=scope).get("x-forwarded-prefix", "")[:256]
            if (prefix := given.rstrip("/")) and re.fullmatch(PREFIX_PATTERN, prefix):
                scope["root_path"] = prefix
                if not scope["path"].startswith(f"{prefix}/"):
                    scope["path"] = prefix + scope["path"]
        await self._app(scope, receive, send)
