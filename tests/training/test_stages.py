import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch

from fewsight.errors import FewsightError
from fewsight.model import Model
from fewsight.model.checkpoint import load_checkpoint
from fewsight_training.recipe import SHIPPED, load_recipe
from tests.drawing import png
from tests.servers import Service, free_port, wait_until
from tests.training.tiny import history, run, stage_arguments, train

PAPER_RECIPES = [
    f"{paper}-{name}"
    for paper in ("icrl", "ipn")
    for name in ("cifar-fs", "fc100", "mini-imagenet", "tiered-imagenet")
]


@pytest.fixture(scope="module")
def pretrained(data, tmp_path_factory):
    return train("pretrain", data, tmp_path_factory.mktemp("run"))


def changed(before, after):
    """The parts whose weights differ."""
    old, new = (load_checkpoint(path).learned() for path in (before, after))
    names = [name for name in new if name not in old or not torch.equal(old[name], new[name])]
    return {name.removeprefix("heads.").split(".")[0] for name in names}


def command(arguments, *launcher):
    return [sys.executable, *launcher, "-m", "fewsight_training", *map(str, arguments)]


def test_pretraining_learns_and_logs_its_curves(pretrained):
    records = history(pretrained)
    assert [record["step"] for record in records] == [10, 20, 30]
    assert records[-1]["train"]["loss"] < 0.7 * records[0]["train"]["loss"]
    assert len(ElementTree.parse(pretrained.with_suffix(".svg")).findall(".//{*}polyline")) == 4


def test_the_stages_chain_and_the_service_serves_the_result(data, pretrained, tmp_path):
    icrl = train("icrl", data, tmp_path, init=pretrained)
    ipn = train("ipn", data, tmp_path)
    assert changed(pretrained, icrl) >= {"backbone", "extractor", "airn", "calibrator"}
    assert changed(icrl, ipn) == {"ccmnet"}

    files = [(shape, png(shape, seed)) for shape in ("circle", "stripes") for seed in range(3)]
    with Service(tmp_path / "service", checkpoint=ipn) as service:
        assert service.client.get("/model").json()["methods"] == ["icrl", "ipn"]
        service.client.put("/episodes/e", files=files).raise_for_status()
        answer = service.client.post("/episodes/e/classify", content=png("stripes", 9)).json()
    assert answer["predictions"][0]["label"] == "stripes"


def test_the_best_validation_decides_which_checkpoint_stays(data, tmp_path, monkeypatch):
    accuracies, fingerprints = iter([0.5, 0.9, 0.7]), []

    def validate(objective):
        fingerprints.append(objective.network.fingerprint())
        return {"loss": torch.tensor(1.0), "accuracy": torch.tensor(next(accuracies))}

    monkeypatch.setattr("fewsight_training.stages.objective.Objective.validate", validate)
    assert load_checkpoint(train("pretrain", data, tmp_path)).fingerprint() == fingerprints[1]


def test_a_killed_run_resumes_to_the_same_result(data, tmp_path):
    settings = ("pretrain.steps=150", "pretrain.batch=4")
    arguments = stage_arguments("pretrain", data, tmp_path / "killed", *settings)
    with subprocess.Popen(command(arguments), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: (tmp_path / "killed" / "pretrain.resume").exists() or process.poll() is not None)
        process.kill()
    assert len(history(tmp_path / "killed" / "pretrain.safetensors")) < 15
    assert "Resuming pretrain" in run(*arguments).stderr

    whole = train("pretrain", data, tmp_path / "whole", *settings)
    assert history(tmp_path / "killed" / "pretrain.safetensors") == history(whole)
    assert not changed(tmp_path / "killed" / "pretrain.safetensors", whole)


def test_a_run_with_other_settings_does_not_overwrite_an_earlier_one(data, pretrained):
    with pytest.raises(FewsightError, match="other settings"):
        train("pretrain", data, pretrained.parent, "seed=1")


def test_two_processes_train_one_model_under_torchrun(data, pretrained, tmp_path):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    arguments = [*stage_arguments("icrl", data, tmp_path / "two"), "--init", pretrained]
    result = subprocess.run(command(arguments, *launcher), capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == [str(tmp_path / "two" / "icrl.safetensors")], result.stderr

    # The leader draws the episodes that a lone process does, so only the other's gradients can move its weights.
    two, one = (
        history(tmp_path / "two" / "icrl.safetensors"),
        history(train("icrl", data, tmp_path, init=pretrained)),
    )
    assert [record["step"] for record in two] == [2, 4]
    assert two[-1]["val"]["loss"] != pytest.approx(one[-1]["val"]["loss"], abs=1e-5)


@pytest.mark.parametrize(
    ("stage", "switch"),
    [
        ("icrl", 'model.airn.variant="mean"'),
        ("icrl", 'model.airn.variant="similarity"'),
        ("icrl", 'model.airn.variant="attention"'),
        ("icrl", "model.extractor.attention=false"),
        ("icrl", "model.extractor.bilinear=false"),
        ("icrl", "icrl={intra=0, inter=0}"),
        ("icrl", 'precision="bfloat16"'),
        ("ipn", "model.ccmnet.context=false"),
        ("ipn", "model.ccmnet.skip_link=false"),
    ],
)
def test_each_switch_changes_what_is_learned(data, pretrained, tmp_path, stage, switch):
    plain, switched = (
        history(train(stage, data, tmp_path / str(len(lines)), *lines, init=pretrained))
        for lines in ([], [switch])
    )
    assert switched[0]["train"]["loss"] != plain[0]["train"]["loss"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("recipe", "stage"), [("icrl-cifar-fs", "icrl"), ("ipn-cifar-fs", "ipn")])
def test_the_resnet_and_wrn_recipes_run(data, tmp_path, recipe, stage, device):
    short = "steps=2, validation_episodes=1, episodes=[{way=2, shot=5, queries=1}]"
    settings = [
        "model.backbone.image_size=16",
        f"pretrain={{batch=4, {short}}}",
        f"{stage}={{episodes_per_step=1, {short}}}",
    ]
    for name in ("pretrain", stage):
        run(*stage_arguments(name, data, tmp_path, *settings, recipe=recipe), "--device", device)
    assert stage in Model.load(tmp_path / f"{stage}.safetensors", device="cpu").methods


def test_general_heads_train_over_a_pretrained_backbone_that_embeds_each_image_once(
    data, tmp_path, monkeypatch
):
    from fewsight.encoder.cpu import CpuEncoder

    embedded, activate = [], CpuEncoder.activate
    monkeypatch.setattr(
        CpuEncoder, "activate", lambda self, pixels: embedded.extend(pixels) or activate(self, pixels)
    )
    short = "{steps=12, validation_episodes=2}"
    settings = ("model.backbone.image_size=56", f"icrl={short}", f"ipn={short}", f"lone={short}")
    icrl, ipn, lone = (
        train(stage, data, tmp_path, *settings, recipe="general") for stage in ("icrl", "ipn", "lone")
    )
    assert len(embedded) == 64
    assert (changed(icrl, ipn), changed(ipn, lone)) == ({"ccmnet"}, {"lone"})
    assert lone.stat().st_size < 5_000_000


@pytest.mark.parametrize(
    ("stage", "switch", "message"),
    [
        ("pretrain", "pretrain.episodes=[{way=5}]", "it has 4 classes, and these episodes need 5"),
        ("pretrain", "pretrain.episodes=[{way=2, shot=8}]", "has 8 images, and 8-shot episodes need 9"),
        ("pretrain", "pretrain.step=3", "pretrain.step: Extra inputs"),
        ("pretrain", "precision=auto", "text needs quotes"),
        ("pretrain", 'model.backbone.name="facebook/dinov2-small"', "embedded once"),
        ("lone", "lone={steps=1, rate=0.1, episodes=[{shot=2}]}", "each needs shot = 1"),
        ("icrl", "seed=0", "run `fewsight-train pretrain` first"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(data, tmp_path, stage, switch, message):
    with pytest.raises(FewsightError, match=message):
        train(stage, data, tmp_path / "run", switch)
    assert not (tmp_path / "run").exists()


def test_an_unreadable_image_is_named_in_one_line(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "data" / "train" / "cross" / "3.png").write_text("no picture")
    arguments = stage_arguments("pretrain", tmp_path / "data", tmp_path)
    result = subprocess.run(command(arguments), capture_output=True, text=True)
    assert result.returncode == 1
    assert [line.split(": The")[0] for line in result.stderr.splitlines()] == [
        "fewsight-train: data/train: cross/3.png"
    ]


def test_every_shipped_recipe_is_valid_and_the_papers_have_their_settings():
    recipes = {path.stem: load_recipe(path.stem) for path in SHIPPED.glob("*.toml")}
    assert recipes.keys() >= {*PAPER_RECIPES, "general", "fast", "default", "accurate"}
    icrl, ipn = recipes["icrl-fc100"].icrl, recipes["ipn-tiered-imagenet"].ipn
    assert (icrl.steps, icrl.backbone_rate, icrl.rate, icrl.intra, icrl.inter) == (
        20_000,
        0.001,
        0.01,
        0.1,
        0.1,
    )
    assert (ipn.steps, ipn.decay_every, ipn.decay, ipn.episodes_per_step) == (200_000, 30_000, 0.5, 20)


def test_a_recipe_saved_on_windows_reads_the_same(data, tmp_path):
    (tmp_path / "r.toml").write_text((data / "tiny.toml").read_text(), "utf-8-sig", newline="\r\n")
    assert load_recipe(str(tmp_path / "r.toml")) == load_recipe(str(data / "tiny.toml"))
