"""The deployment files, as the programs that read them see them."""

import json
import os
import re
import shlex
import subprocess
from functools import cache
from pathlib import Path

import yaml

from tests.programs import program

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "monitoring"
STORE_SCRIPT = ROOT / "k8s/components/redis/store.sh"


def run(name, *arguments, cwd=ROOT, **environment):
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.home())} | environment
    done = subprocess.run(
        [program(name), *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def kustomize(folder):
    """Each resource, by (kind, name)."""
    resources = yaml.safe_load_all(run("kustomize", "build", folder))
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in resources}


def pods(node):
    """Every pod template under a resource, or under several."""
    if isinstance(node, dict) and "containers" in node.get("spec", ()):
        return [node]
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [pod for child in children for pod in pods(child)]


@cache
def compose(*overrides):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    return json.loads(run("docker-compose", *files, f"--env-file={os.devnull}", "config", "--format=json"))


def instructions(keyword):
    """The arguments of each of the Dockerfile's instructions of one kind."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


def image_environment():
    return dict(word.split("=", 1) for line in instructions("ENV") for word in shlex.split(line))


def dashboards():
    return [json.loads(path.read_text()) for path in sorted(MONITORING.glob("grafana/dashboards/*.json"))]


def prometheus_config(name):
    """With the rule files' paths made absolute, so that it can be saved anywhere."""
    config = yaml.safe_load((MONITORING / "prometheus" / name).read_text())
    return config | {"rule_files": [str(MONITORING / "prometheus" / file) for file in config["rule_files"]]}


def alerts():
    groups = yaml.safe_load((MONITORING / "prometheus/alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]
