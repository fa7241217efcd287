"""`make check-cluster`: the manifests on a real API server with its controllers. It has no node, so no pod runs."""

import json
import os
import shutil

import pytest
import yaml

from tests.deploy.files import ROOT, kustomize, pods
from tests.deploy.test_kubernetes import JOBS, OVERLAYS, VOLUME
from tests.loopback import Loopback
from tests.programs import program
from tests.servers import wait_until

KUBECONFIG = """
clusters: [{name: it, cluster: {server: "https://127.0.0.1:6443", certificate-authority: api/apiserver.crt}}]
users: [{name: it, user: {token: test}}]
contexts: [{name: it, context: {cluster: it, user: it, namespace: fewsight}}]
current-context: it
"""
STRICTLY = ("--validate=strict", "--warnings-as-errors")


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (config := folder / "kubeconfig").write_text(KUBECONFIG)
    (folder / "tokens").write_text("test,admin,admin,system:masters\n")
    key = folder / "api/apiserver.key"  # which the server makes, and here signs tokens with too
    etcd = [
        program("etcd"),
        "--listen-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ]
    etcd += ["--advertise-client-urls=http://127.0.0.1:2379"]
    api = [
        program("kube-apiserver"),
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=127.1.0.0/24",
        "--authorization-mode=RBAC",
        "--cert-dir=.",
        f"--token-auth-file={folder / 'tokens'}",
        "--service-account-issuer=https://127.0.0.1:6443",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    controllers = [program("kube-controller-manager"), f"--kubeconfig={config}", "--secure-port=10257"]
    controllers += ["--bind-address=127.0.0.1", "--leader-elect=false"]

    def kubectl(*words, **keywords):
        options = (f"--kubeconfig={config}", f"--cache-dir={folder / 'cache'}")
        return network.run(program("kubectl"), *options, *words, cwd=ROOT, **keywords)

    with (
        Loopback() as network,
        network.server(folder / "etcd", etcd, 2379),
        network.server(folder / "api", api, 6443),
    ):
        wait_until(lambda: kubectl("get", "--raw=/readyz", status=None).returncode == 0)
        with network.server(folder / "controllers", controllers, 10257):
            kubectl("create", "namespace", "fewsight")
            modes = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
            kubectl("label", "namespace", "fewsight", *modes)
            wait_until(lambda: names(kubectl, "serviceaccounts"))
            yield kubectl


def get(kubectl, *what):
    return json.loads(kubectl("get", *what, "--output=json").stdout)["items"]


def names(kubectl, kind):
    return [
        item["metadata"]["name"] for item in get(kubectl, kind) if "deletionTimestamp" not in item["metadata"]
    ]


def pods_of(kubectl, name):
    return get(kubectl, "pods", f"--selector=app.kubernetes.io/name={name}")


def test_the_server_refuses_a_misspelt_field_and_a_privileged_pod(kubectl):
    built = kubectl("kustomize", OVERLAYS[0]).stdout
    for old, new, cause in [
        ("livenessProbe", "lifenessProbe", "unknown field"),
        ("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", "PodSecurity"),
    ]:
        done = kubectl("apply", *STRICTLY, "--dry-run=server", "-f-", input=built.replace(old, new), status=1)
        assert cause in done.stderr


def test_each_overlay_is_applied_over_the_last_and_its_pods_are_admitted(kubectl, tmp_path):
    overlay, component = (
        os.path.relpath(ROOT / p, tmp_path) for p in (OVERLAYS[1], "k8s/components/trained")
    )
    (tmp_path / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": [overlay], "components": [component]})
    )
    for folder, mark in zip(
        [*OVERLAYS, tmp_path], ["fewsight:cpu", "fewsight:cuda", "/training"], strict=True
    ):
        kubectl("apply", *STRICTLY, "-k", folder)
        wait_until(lambda mark=mark: mark in str(pods_of(kubectl, "fewsight")))
    for name in ("redis", "prometheus", "grafana"):
        wait_until(lambda name=name: pods_of(kubectl, name))
    assert not get(kubectl, "events", "--field-selector=reason=FailedCreate")

    kubectl("delete", "-k", OVERLAYS[0])
    wait_until(lambda: not pods_of(kubectl, "redis"))
    assert "data-redis-0" in names(kubectl, "pvc")


def test_the_training_can_be_changed_and_deleted_and_its_volume_stays(kubectl, tmp_path):
    shutil.copytree(ROOT / "k8s/training", changed := tmp_path / "training")
    (changed / "base/job.yaml").write_text((changed / "base/job.yaml").read_text().replace("16Gi", "8Gi"))
    kubectl("apply", *STRICTLY, "-k", VOLUME)
    for run, folder in (("v1", JOBS[0]), ("v2", changed / "gpu")):
        kubectl("apply", *STRICTLY, "-k", folder)
        kubectl("create", "job", run, "--from=cronjob/train", "--warnings-as-errors")
    wait_until(lambda: len(pods_of(kubectl, "train")) == 2)
    assert {
        pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]: (
            it["image"],
            it["resources"]["limits"]["memory"],
        )
        for pod in pods_of(kubectl, "train")
        for it in pod["spec"]["containers"]
    } == {"v1": ("fewsight:cpu", "16Gi"), "v2": ("fewsight:cuda", "8Gi")}

    kubectl("delete", "-k", JOBS[1])
    wait_until(lambda: not names(kubectl, "jobs"))
    assert "training" in names(kubectl, "pvc")


def test_the_ray_jobs_pods_are_admitted(kubectl):
    """With KUBERAY_CRD, the path of KubeRay's definition of a RayJob, the job itself is applied too."""
    templates = pods(kustomize("k8s/batch"))
    assert len(templates) == 2
    for template in templates:
        pod = template | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}}
        kubectl("create", *STRICTLY, "--dry-run=server", "-f-", input=json.dumps(pod))
    if definition := os.environ.get("KUBERAY_CRD"):
        kubectl("create", "-f", definition)
        wait_until(lambda: kubectl("get", "rayjobs", status=None).returncode == 0)
        kubectl("apply", *STRICTLY, "-k", "k8s/batch")
