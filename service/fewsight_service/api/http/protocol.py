"""Uvicorn's HTTP, made to drop a client that stalls where the application can't see it, and to decline upgrades."""

import asyncio
from typing import ClassVar

import httptools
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

    def data_received(self, data: bytes) -> None:
        """The parser skips the body of a request for an upgrade, such as Java's h2c. So it starts again without."""
        self._unset_keepalive_if_required()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if not self._asks_for_upgrade():  # CONNECT
                    return None
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
            except httptools.HttpParserError:
                return self.send_400_response(_NOT_HTTP)

    def on_headers_complete(self) -> None:
        self._progress += 1
        if not self._asks_for_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._asks_for_upgrade():
            super().on_message_complete()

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

    def _asks_for_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_upgrade(self) -> bytes:
        start = b"%b %b HTTP/%b" % (
            self.parser.get_method(),
            self.url,
            self.parser.get_http_version().encode(),
        )
        headers = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([start, *headers, b"", b""])

    def _mark(self) -> tuple[int, int]:
        return self._progress, self.transport.get_write_buffer_size()

    def _look(self, earlier: tuple[int, int]) -> None:
        is_working = self.cycle is not None and not self.cycle.response_complete
        is_clients_turn = self.transport.get_write_buffer_size() or not is_working
        if is_clients_turn and self._mark() == earlier:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(self.patience, self._look, self._mark())
