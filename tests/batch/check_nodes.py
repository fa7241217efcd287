"""`make check-batch`: a real export on two Ray nodes, of which one is killed."""

import subprocess
import sys

import psutil
import pytest
import yaml

from fewsight import Classifier
from fewsight_client import Offline
from tests.batch.archives import decisions, rows_in
from tests.deploy.files import ROOT, pods
from tests.drawing import SHAPES, write_classes
from tests.servers import PATIENCE, wait_until

_TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
nodes = [cluster.add_node(num_cpus=1, object_store_memory=300 << 20, include_dashboard=False) for _ in range(2)]
print(cluster.address, nodes[1].all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def two_nodes(machine):
    """Their address, and the process of the one that isn't the head. They are as quiet as the KubeRay job's."""
    head, _ = pods(yaml.safe_load((ROOT / "k8s/batch/rayjob.yaml").read_text()))
    machine.environment |= {each["name"]: each["value"] for each in head["spec"]["containers"][0]["env"]}
    machine.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # each node's address is loopback
    (machine.home / "ray_bootstrap_config.yaml").write_text("{}")
    command = machine.network.command(sys.executable, "-c", _TWO_NODES)
    with subprocess.Popen(
        command, env=machine.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as cluster:
        address, pid = cluster.stdout.readline().split()
        yield address, psutil.Process(int(pid))


def test_a_lost_nodes_files_are_done_by_the_other_and_each_has_one_row(machine, two_nodes, tmp_path):
    address, node = two_nodes
    model, output = tmp_path / "model.onnx", tmp_path / "answers"
    Classifier.from_folder(write_classes(tmp_path / "support"), checkpoint="fast", device="cpu").save(model)
    files = sorted(write_classes(tmp_path / "archive", SHAPES[:4], 50).rglob("*.png"))

    def is_working():
        return any("_classify" in " ".join(child.cmdline()) for child in node.children(recursive=True))

    with machine.start_batch(
        model, tmp_path / "archive", output, "--address", address, "--save-every=0"
    ) as run:
        wait_until(lambda: run.poll() is not None or (rows_in(output) and is_working()))
        assert run.poll() is None, run.stdout.read()
        for process in (node, *node.children(recursive=True)):
            process.kill()
        assert len(rows_in(output)) < len(files)
        said, _ = run.communicate(timeout=PATIENCE)
    assert run.returncode == 0, said
    assert "Added 200 rows to 0. Of their files, 0 could not be read." in said.splitlines()

    rows = {row["path"]: row for row in rows_in(output)}
    expected = list(Offline(model).classify_many(files))
    assert decisions(rows_in(output)) == {each.name: each.decision for each in expected}
    assert [rows[each.name]["confidence"] for each in expected] == pytest.approx(
        [each.confidence for each in expected]
    )
    assert {each.decision for each in expected} == {*SHAPES[:3], None}
