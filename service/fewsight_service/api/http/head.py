"""HEAD, on every route that has GET."""

from starlette.types import ASGIApp, Receive, Scope, Send


class Head:
    """Routes a HEAD as a GET. The server's own scope still says HEAD, so it sends the headers without the body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "HEAD":
            await self._app(scope, receive, send)
            return
        as_get = {**scope, "method": "GET"}
        try:
            await self._app(as_get, receive, send)
        finally:
            scope.update(as_get, method="HEAD")  # the route and the tenant, for the log
