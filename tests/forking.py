"""Runs `fewsight` in a fork of a process that has already imported it: the imports are most of a server's start."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pytest", "fewsight_service.cli", "fewsight_service.server", "fewsight_service.api.app"]
)


def _run(command, folder, environment, log):
    from fewsight_service.cli import main

    with Path(log).open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    main()


class Forked:
    """What the tests use of `subprocess.Popen`. It is a process of its own, with its own signals and exit status."""

    def __init__(self, command, *, cwd, env, stdout, stderr):
        assert stdout is stderr
        self.args = command
        self._process = _CONTEXT.Process(target=_run, args=(command, cwd, env, stdout.name))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)
