"""A real reverse proxy, which serves a service under a path."""

import socket
from contextlib import suppress

from tests.programs import program
from tests.servers import Process, free_port


class Nginx(Process):
    def __init__(self, folder, upstream, prefix):
        super().__init__(folder, [program("nginx"), "-p", folder, "-e", "stderr", "-c", "nginx.conf"])
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{prefix}"
        temporary = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; events {{}}
            http {{
                access_log off; client_max_body_size 0; {temporary}
                server {{
                    listen 127.0.0.1:{self.port};
                    location {prefix}/ {{
                        proxy_pass {upstream}/;
                        proxy_set_header Host $http_host;
                        proxy_set_header X-Forwarded-Prefix {prefix};
                    }}
                }}
            }}""")

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
