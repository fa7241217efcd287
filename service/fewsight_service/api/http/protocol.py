"""Uvicorn's HTTP, made to drop a client that stalls where the application can't see it."""

import asyncio
from typing import ClassVar

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fewsight_service.api.http.errors import problem

_NOT_HTTP = (
    "The request is not valid HTTP. Text in a URL must be percent-encoded: curl --url-query does that."
)


class ImpatientProtocol(HttpToolsProtocol):
    """Looks at its connection every `patience` seconds, and drops it if the client has held it up since."""

    patience: ClassVar[float]

    _timer: asyncio.TimerHandle
    _progress = 0  # grows with each request begun, piece of a body received, and write buffer drained

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.patience, self._look, self._mark())

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_headers_complete(self) -> None:
        self._progress += 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._progress += 1  # a client that has been refused may send its whole body before it reads
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._progress += 1
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._progress += 1
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        response = problem(400, "invalid_http", _NOT_HTTP)
        headers = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers)
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\n" + headers + b"connection: close\r\n\r\n" + response.body
        )
        self.transport.close()

    def _mark(self) -> tuple[int, int]:
        return self._progress, self.transport.get_write_buffer_size()

    def _look(self, earlier: tuple[int, int]) -> None:
        is_working = self.cycle is not None and not self.cycle.response_complete
        is_clients_turn = self.transport.get_write_buffer_size() or not is_working
        if is_clients_turn and self._mark() == earlier:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self.patience, self._look, self._mark())
