"""A relay between the service and a test's own Redis, which can lose a reply."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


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
