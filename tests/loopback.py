"""A network namespace that has only loopback, for programs that might look for other hosts."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.programs import program
from tests.servers import PATIENCE, Process

_HOLD = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", flush=True)
sys.stdin.read()
"""


class Loopback:
    """Leaving it ends whatever still runs in it."""

    def __enter__(self):
        is_root = os.geteuid() == 0
        unshare = [program("unshare"), "--net", *["--map-root-user"] * (not is_root)]
        self._holder = subprocess.Popen(
            [*unshare, sys.executable, "-Sc", _HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not self._holder.stdout.readline():
            self._holder.communicate()
            pytest.skip("This machine forbids a network namespace, and Ray is never run outside one.")
        self._proc = Path("/proc", str(self._holder.pid))
        self._enter = [program("nsenter"), f"--target={self._holder.pid}", "--net"]
        self._enter += ["--user", "--preserve-credentials"] * (not is_root)
        return self

    def __exit__(self, *exception):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._holder.communicate()

    def command(self, *words):
        return [*self._enter, *map(str, words)]

    def run(self, *words, status=0, timeout=PATIENCE, **keywords):
        """With a `status` of None, any will do."""
        done = subprocess.run(
            self.command(*words), capture_output=True, text=True, timeout=timeout, **keywords
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def server(self, folder, words, port, environment=None):
        """A `Process` that is ready once it listens on the port."""
        server = Process(folder, self.command(*words), environment)
        server.answers = lambda: any(found == port for _, found in self.listening())
        return server

    def processes(self):
        """Those that were started in it, and what they started."""
        inside, found = (self._proc / "ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if (
                    process.pid != self._holder.pid
                    and Path(f"/proc/{process.pid}/ns/net").readlink() == inside
                ):
                    found.append(process)
        return found

    def listening(self):
        """Each listening TCP socket's port, after whether it is bound to loopback."""
        lines = [line for name in ("tcp", "tcp6") for line in self._lines(name)[1:]]
        bound = [fields[1].split(":") for fields in map(str.split, lines) if fields[3] == "0A"]
        return {(host.endswith("7F") or host == "0" * 24 + "01000000", int(port, 16)) for host, port in bound}

    def attempts_to_leave(self):
        """How often a program asked for an address outside, that of a name server included."""
        names, values = map(str.split, self._lines("snmp")[:2])
        version_6 = dict(map(str.split, self._lines("snmp6")))
        return int(values[names.index("OutNoRoutes")]) + int(version_6.get("Ip6OutNoRoutes", 0))

    def _lines(self, name):
        path = self._proc / "net" / name
        return path.read_text().splitlines() if path.exists() else []
