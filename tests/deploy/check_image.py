"""`make check-image`: the main job in the image that `build_image.sh` made, with no network but loopback."""

import csv
import io
import json
import os
import resource
from pathlib import Path

import psutil
import pytest

from tests.loopback import Loopback
from tests.programs import program
from tests.servers import wait_until


@pytest.fixture(scope="module")
def network():
    with Loopback() as network:
        yield network


@pytest.fixture(scope="module")
def buildah():
    folder = Path(os.environ["IMAGE_FOLDER"]).resolve()
    return [program("buildah"), f"--root={folder}/images", f"--runroot={folder}/run", "--storage-driver=vfs"]


@pytest.fixture(scope="module")
def config(network, buildah):
    return json.loads(network.run(*buildah, "inspect", "--type=image", "fewsight").stdout)["Docker"]["config"]


@pytest.fixture(scope="module")
def inside(network, buildah, tmp_path_factory):
    """Makes a command that runs in a container, as the image's user and with its variables."""
    policy = f"--signature-policy={os.environ['IMAGE_FOLDER']}/policy.json"
    # By default, buildah asks for higher limits than a machine may allow.
    limits = [f"--ulimit=nofile={resource.getrlimit(resource.RLIMIT_NOFILE)[1]}", "--ulimit=nproc=4096"]
    container = network.run(
        *buildah, "from", policy, *limits, "--pull=never", "fewsight", timeout=1800
    ).stdout.strip()
    (scratch := tmp_path_factory.mktemp("tmp")).chmod(0o1777)
    run = [*buildah, "run", "--isolation=chroot", f"--volume={scratch}:/tmp", "--workingdir=/tmp"]

    def inside(*words, **variables):
        return [
            *run,
            *(f"--env={name}={value}" for name, value in variables.items()),
            container,
            "--",
            *words,
        ]

    yield inside
    network.run(*buildah, "rm", container)


def test_it_learns_and_classifies_by_itself_and_as_a_service(network, config, inside, tmp_path):
    def fewsight(*words, **keywords):
        return network.run(*inside(*config["Entrypoint"], *words, FEWSIGHT_API_KEY="key"), **keywords)

    def decisions(done):
        return {
            Path(row["name"]).stem: row["decision"] for row in csv.DictReader(io.StringIO(done.stdout[1:]))
        }

    assert network.run(*inside("id", "-u")).stdout == "10001\n"
    assert "FEWSIGHT_API_KEYS" in fewsight("serve", status=2).stderr
    fewsight("example", "example")
    alone = decisions(fewsight("classify", "example/support", "example/queries", "--format=csv"))
    assert alone["gear"] == "gear"
    assert "" in alone.values()  # the stranger

    store = [program("valkey-server"), "--bind", "127.0.0.1", "--appendonly", "yes"]
    settings = {"FEWSIGHT_REDIS_URL": "redis://127.0.0.1:6379", "FEWSIGHT_API_KEYS": "acme:key"}
    serve = inside(*config["Entrypoint"], *config["Cmd"], **settings)
    with (
        network.server(tmp_path / "store", store, 6379),
        network.server(tmp_path / "serve", serve, 8000) as service,
    ):
        health = inside(*config["Healthcheck"]["Test"][1:])
        wait_until(lambda: network.run(*health, status=None).returncode == 0)
        fewsight("push", "example/support", "--episode=parts")
        assert decisions(fewsight("classify", "--episode=parts", "example/queries", "--format=csv")) == alone
        family = psutil.Process(service.process.pid).children(recursive=True)
        next(each for each in family if each.cmdline()[0] == "/opt/fewsight/bin/python").terminate()
        assert service.process.wait(60) == 0
    assert network.attempts_to_leave() == 0


def test_it_runs_a_batch(network, config, inside):
    save = "from fewsight import Classifier; Classifier.from_folder('parts/support').save('parts.onnx')"
    network.run(*inside(*config["Entrypoint"], "example", "parts"))
    network.run(*inside("python", "-c", save), timeout=900)
    done = network.run(*inside(*config["Entrypoint"], "batch", "parts.onnx", "parts/queries", "answers"))
    assert done.stdout == "Added 5 rows to 0. Of their files, 0 could not be read.\n"
    assert network.attempts_to_leave() == 0
