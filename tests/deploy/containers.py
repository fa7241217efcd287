"""What the containers run, as processes on loopback."""

import os
import shlex
import subprocess
from contextlib import suppress

import httpx
import redis
import yaml

from tests.deploy.files import STORE_SCRIPT, prometheus_config
from tests.programs import find, program
from tests.servers import Process, free_port


class Store(Process):
    """store.sh, with programs on its PATH that keep to a free port on loopback."""

    def __init__(self, folder, password=None):
        super().__init__(folder, ["sh", STORE_SCRIPT, "serve"])
        port = free_port()
        self.url = f"redis://:{password or ''}@127.0.0.1:{port}"
        wrappers = self.folder / "bin"
        wrappers.mkdir()
        for name, arguments in {
            "valkey-server": f'"$@" --bind 127.0.0.1 --port {port} --repl-diskless-sync-delay 0',
            "valkey-cli": f'-p {port} "$@"',
        }.items():
            (wrappers / name).write_text(
                f"#!/bin/sh\nexec {shlex.quote(find(name) or 'false')} {arguments}\n"
            )
            (wrappers / name).chmod(0o755)
        (wrappers / "valkey-check-rdb").symlink_to(program("valkey-check-rdb"))
        self.environment = {"PATH": f"{wrappers}:{os.environ['PATH']}", "STORE_MAXMEMORY": "1gb"}
        if password:
            self.environment["REDISCLI_AUTH"] = password

    def script(self, action, input=b""):
        program("valkey-cli")  # which only these actions need
        command = ["sh", STORE_SCRIPT, action]
        return subprocess.run(
            command, cwd=self.folder, env=self.environment, input=input, capture_output=True
        )

    def answers(self):
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url, retry=None) as client:
            return client.ping()

    def restore(self, backup):
        assert self.script("restore", backup).returncode == 0
        self.process.wait(60)
        self.start()


class Prometheus(Process):
    """Compose's configuration, but scraping often, and with the labels that Kubernetes gives each replica."""

    def __init__(self, folder, replicas):
        address = f"127.0.0.1:{free_port()}"
        super().__init__(folder, [program("prometheus"), "--config.file=config.yml"])
        self.command += ["--storage.tsdb.path=data", f"--web.listen-address={address}"]
        self.url = f"http://{address}"

        config = prometheus_config("compose.yml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [
            {"targets": [f"127.0.0.1:{replica.port}"], "labels": {"namespace": "fewsight", "pod": f"pod-{n}"}}
            for n, replica in enumerate(replicas)
        ]
        (self.folder / "config.yml").write_text(yaml.safe_dump(config))

    def get(self, path, **parameters):
        return httpx.get(self.url + path, params=parameters, trust_env=False, timeout=60)

    def answers(self):
        with suppress(httpx.TransportError):
            return self.get("/-/ready").is_success

    def values(self, query, **at):
        answer = self.get("/api/v1/query", query=query, **at).json()
        assert answer["status"] == "success", answer
        return [float(series["value"][1]) for series in answer["data"]["result"]]
