import os
import re
import shlex
from pathlib import PurePosixPath

import kubernetes_validate
import pytest
import typer
import yaml

from fewsight_service.cli import app as service
from fewsight_service.settings import Settings
from fewsight_training.cli import app as training
from fewsight_training.recipe import load_recipe
from tests.deploy.files import ROOT, compose, image_environment, instructions, kustomize, pods

OVERLAYS = ["k8s/overlays/cpu", "k8s/overlays/gpu"]
JOBS = ["k8s/training/cpu", "k8s/training/gpu"]
VOLUME = "k8s/training/volume"
SERVICE, JOB = ("Deployment", "fewsight"), ("CronJob", "train")


def pod_and_container(folder, workload):
    (pod,) = pods(kustomize(folder)[workload])
    (container,) = pod["spec"]["containers"]
    return pod["spec"], container


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained").resolve()
    overlay, component = (os.path.relpath(ROOT / p, folder) for p in (OVERLAYS[1], "k8s/components/trained"))
    (folder / "kustomization.yaml").write_text(
        yaml.safe_dump({"resources": [overlay], "components": [component]})
    )
    return folder


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_resource_passes_strict_validation(version, trained):
    resources = [
        found for folder in [*OVERLAYS, *JOBS, VOLUME, trained] for found in kustomize(folder).values()
    ]
    for resource in {str(resource): resource for resource in resources}.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_strict_validation_finds_a_misspelt_field():
    misspelt = yaml.safe_dump(kustomize(OVERLAYS[0])[SERVICE]).replace("livenessProbe", "lifenessProbe")
    with pytest.raises(kubernetes_validate.ValidationError, match="lifenessProbe"):
        kubernetes_validate.validate(yaml.safe_load(misspelt), "1.30", strict=True)


@pytest.mark.parametrize("folder", OVERLAYS + JOBS)
def test_every_pod_is_restricted_and_has_a_network_policy(folder):
    resources = kustomize(folder)
    policies = [found["spec"] for (kind, _), found in resources.items() if kind == "NetworkPolicy"]
    for pod in pods(resources):
        assert pod["metadata"]["labels"] in [policy["podSelector"]["matchLabels"] for policy in policies]
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        for container in pod["spec"]["containers"]:
            assert container["resources"]["limits"]["memory"]
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            }


@pytest.mark.parametrize("folder", OVERLAYS)
def test_services_and_mounts_refer_to_what_exists(folder):
    resources = kustomize(folder)
    for pod in pods(resources):
        (container,) = pod["spec"]["containers"]
        service = resources["Service", container["name"]]["spec"]
        assert service["selector"] == pod["metadata"]["labels"]
        assert [(port["targetPort"], port["port"]) for port in service["ports"]] == [
            (port["name"], port["containerPort"]) for port in container["ports"]
        ]
        files = {
            volume["name"]: resources["ConfigMap", volume["configMap"]["name"]]["data"]
            for volume in pod["spec"]["volumes"]
            if "configMap" in volume
        }
        for mount in container["volumeMounts"]:
            assert "subPath" not in mount or mount["subPath"] in files[mount["name"]]


@pytest.mark.parametrize("folder", OVERLAYS)
def test_the_deployment_uses_the_services_own_settings_port_and_probes(folder, replicas):
    pod, container = pod_and_container(folder, SERVICE)
    assert set(variables(container)) <= {f"FEWSIGHT_{name.upper()}" for name in Settings.model_fields}
    assert pod["enableServiceLinks"] is False
    assert instructions("USER") == ["{runAsUser}:{runAsGroup}".format(**pod["securityContext"])]
    (port,) = container["ports"]
    assert str(port["containerPort"]) == image_environment()["FEWSIGHT_PORT"]
    for name in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = container[name]["httpGet"]
        assert probe["port"] == port["name"]
        assert replicas[0].client.get(probe["path"], headers={"Host": "10.1.2.3:8000"}).status_code == 200


@pytest.mark.parametrize("folder", OVERLAYS)
def test_a_rolling_update_keeps_every_replica_and_lets_the_old_one_drain(folder):
    pod, container = pod_and_container(folder, SERVICE)
    _, pause = container["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["terminationGracePeriodSeconds"] > int(pause) + Settings.model_fields["drain_seconds"].default
    assert kustomize(folder)[SERVICE]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0


@pytest.mark.parametrize(("folders", "workload"), [(OVERLAYS, SERVICE), (JOBS, JOB)])
def test_only_the_gpu_variant_asks_for_a_gpu_and_the_cuda_image(folders, workload):
    containers = [pod_and_container(folder, workload)[1] for folder in folders]
    assert [(c["image"], c["resources"]["limits"].get("nvidia.com/gpu")) for c in containers] == [
        ("fewsight:cpu", None),
        ("fewsight:cuda", 1),
    ]


def test_kubernetes_and_compose_run_the_same_images():
    images = {pod["spec"]["containers"][0]["image"] for pod in pods(kustomize(OVERLAYS[0]))}
    assert images == {service["image"] for service in compose()["services"].values()}


def test_the_job_trains_the_checkpoint_that_the_service_then_loads(trained, tmp_path, monkeypatch):
    job, trainer = pod_and_container(JOBS[1], JOB)
    given = variables(trainer) | {"RUN": "v1"}  # the Job's name
    script = re.sub(r"\$(\w+)", lambda name: given[name[1]], trainer["command"][-1])
    commands = [shlex.split(line) for line in re.findall(r"fewsight-train (.*)", script)]
    assert [command[0] for command in commands] == ["icrl", "ipn", "lone"]
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    for stage, *arguments in commands:
        given = typer.main.get_command(training).commands[stage].make_context(stage, arguments).params
        assert getattr(load_recipe(given["recipe"], ()), stage)

    pod, server = pod_and_container(trained, SERVICE)
    made = PurePosixPath(trainer["workingDir"], given["out"], "lone.safetensors")
    assert variables(server)["FEWSIGHT_CHECKPOINT"] == str(made)
    for spec, container in ((job, trainer), (pod, server)):
        (volume,) = [volume for volume in spec["volumes"] if "persistentVolumeClaim" in volume]
        (mount,) = [mount for mount in container["volumeMounts"] if mount["name"] == volume["name"]]
        assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in kustomize(VOLUME)
        assert made.is_relative_to(mount["mountPath"])


@pytest.mark.parametrize("folder", OVERLAYS + JOBS)
def test_what_is_applied_again_or_deleted_holds_no_job_and_no_volume(folder):
    assert not {"Job", "PersistentVolumeClaim"} & {kind for kind, _ in kustomize(folder)}


def test_the_ray_job_runs_a_command_and_a_ray_that_the_image_has():
    job = kustomize("k8s/batch")["RayJob", "batch"]["spec"]
    _, name, *arguments = shlex.split(job["entrypoint"])
    assert typer.main.get_command(service).commands[name].make_context(name, arguments).params["output"]
    assert f"ray=={job['rayClusterSpec']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert {pod["spec"]["containers"][0]["image"] for pod in pods(job)} == {"fewsight:batch"}
