"""A recipe that runs in seconds, and the command line in this process."""

import json

from typer.testing import CliRunner

from fewsight_training.cli import app

RECIPE = """
extends = "conv4-cifar-fs"

[model]
backbone = { image_size = 16 }
airn = { shots = 3 }

[pretrain]
steps = 30
batch = 16
rate = 0.03
episodes = [{ way = 3, shot = 1, queries = 3 }]
validate_every = 10
validation_episodes = 4

[icrl]
steps = 4
episodes = [{ way = 3, shot = 3, queries = 2 }]
validate_every = 2
validation_episodes = 2

[ipn]
steps = 4
episodes = [{ way = 3, shot = 3, queries = 2 }]
validate_every = 2
validation_episodes = 2
"""


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def stage_arguments(stage, data, out, *overrides, recipe=None):
    settings = [word for line in overrides for word in ("--set", line)]
    return [stage, recipe or data / "tiny.toml", "--data", data, "--out", out, "--device", "cpu", *settings]


def train(stage, data, out, *overrides, recipe=None, init=None):
    run(*stage_arguments(stage, data, out, *overrides, recipe=recipe), *(["--init", init] if init else []))
    return out / f"{stage}.safetensors"


def history(checkpoint):
    return [json.loads(line) for line in checkpoint.with_suffix(".jsonl").read_text().splitlines()]
