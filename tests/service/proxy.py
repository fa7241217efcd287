"""Relays on loopback that can lose a reply: before a test's own Redis, and before its own service."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self.doomed = False
        with socket.create_connection(("127.0.0.1", self.server.target)) as redis:
            replies = threading.Thread(target=self.relay_replies, args=[redis])
            replies.start()
            with suppress(OSError):
                while data := self.request.recv(1 << 16):
                    if (marker := self.server.lose_reply_to) and marker in data:
                        self.doomed, self.server.lose_reply_to = True, None
                    redis.sendall(data)
                redis.shutdown(socket.SHUT_RDWR)
            replies.join()

    def relay_replies(self, redis):
        with suppress(OSError):
            while (data := redis.recv(1 << 16)) and not self.doomed:
                self.request.sendall(data)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay(port):
    """Set `lose_reply_to` to some bytes: the next command that holds them runs, but its connection is cut."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.target, server.lose_reply_to = port, None
        server.url = f"redis://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = httpx.Request(
            self.command, f"http://127.0.0.1{self.path}", headers=self.headers.items(), content=content
        )
        if reply := self.server.answer(request):
            with suppress(OSError):  # the caller may have left
                self.send_response_only(reply.status_code)
                for name in reply.headers.keys() & {"content-type", "etag", "retry-after"}:
                    self.send_header(name, reply.headers[name])
                self.end_headers()
                self.wfile.write(reply.content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = forward  # noqa: N815


def pass_on(request, service):
    return service.client.request(
        request.method, request.url.raw_path.decode(), headers=request.headers, content=request.content
    )


@contextmanager
def http_proxy(answer):
    """Yields its URL. `answer` makes each request's response; None cuts the connection instead."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forward) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
